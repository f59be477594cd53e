//! Reads a body that nothing has vouched for yet, bounded in size, time and total memory.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};

use super::guard::within;
use crate::Refusal;

/// What each body may hold outside the budget, so that a flood never shuts out ordinary events.
const ALLOWANCE: usize = 64 * 1024;
const BUDGET: usize = 128 * 1024 * 1024;

#[derive(Debug)]
pub(super) struct BodyReader {
    pub(super) limit: usize,
    timeout: Duration,
    /// Bytes that unfinished bodies hold beyond their allowance.
    held: AtomicUsize,
}

impl BodyReader {
    pub(super) fn new(limit: usize, timeout: Duration) -> Self {
        Self {
            limit,
            timeout,
            held: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(super) fn check_length(&self, length: u64) -> Result<(), Refusal> {
        if length > self.limit as u64 {
            return Err(Refusal::BodyTooLarge { limit: self.limit });
        }
        Ok(())
    }

    pub(super) async fn read<E>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<Bytes, Refusal> {
        let incomplete = || Refusal::BodyTimeout {
            limit: self.timeout,
        };
        let collect = pin!(async {
            let mut chunks = pin!(chunks);
            let mut buffer = Buffer::new(self);
            while let Some(chunk) = chunks.next().await {
                buffer.push(chunk.map_err(|_| incomplete())?)?;
            }
            buffer.finish()
        });
        within(self.timeout, collect)
            .await
            .unwrap_or_else(|_| Err(incomplete()))
    }
}

struct Buffer<'a> {
    reader: &'a BodyReader,
    content: Content,
    length: usize,
    /// This body's part of [`BodyReader::held`].
    charged: usize,
}

enum Content {
    /// Most bodies come as one chunk, which needs no copy.
    One(Bytes),
    Many(Vec<u8>),
    /// The budget ran out. Counting goes on, so an endless or slow body still gets its own answer.
    Dropped,
}

impl<'a> Buffer<'a> {
    #[inline]
    fn new(reader: &'a BodyReader) -> Self {
        Self {
            reader,
            content: Content::One(Bytes::new()),
            length: 0,
            charged: 0,
        }
    }

    #[inline]
    fn push(&mut self, chunk: Bytes) -> Result<(), Refusal> {
        self.length = self.length.saturating_add(chunk.len());
        self.reader.check_length(self.length as u64)?;
        if self.length > ALLOWANCE && !matches!(self.content, Content::Dropped) {
            self.charge();
        }
        match &mut self.content {
            Content::One(first) if first.is_empty() => *first = chunk,
            Content::One(first) => self.content = Content::Many([&first[..], &chunk].concat()),
            Content::Many(all) => all.extend_from_slice(&chunk),
            Content::Dropped => {}
        }
        Ok(())
    }

    fn charge(&mut self) {
        let more = self.length - ALLOWANCE - self.charged;
        self.charged += more;
        let held = self.reader.held.fetch_add(more, Relaxed) + more;
        if held > BUDGET.max(self.reader.limit.saturating_mul(4)) {
            self.content = Content::Dropped;
            self.refund();
        }
    }

    #[inline]
    fn refund(&mut self) {
        if self.charged > 0 {
            let charged = std::mem::take(&mut self.charged);
            self.reader.held.fetch_sub(charged, Relaxed);
        }
    }

    #[inline]
    fn finish(mut self) -> Result<Bytes, Refusal> {
        match std::mem::replace(&mut self.content, Content::Dropped) {
            Content::One(body) => Ok(body),
            Content::Many(body) => Ok(body.into()),
            Content::Dropped => Err(Refusal::Unavailable(
                "too many large bodies are arriving at once to hold this one".into(),
            )),
        }
    }
}

impl Drop for Buffer<'_> {
    #[inline]
    fn drop(&mut self) {
        self.refund();
    }
}
