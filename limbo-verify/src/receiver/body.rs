//! Reads a body that nothing has vouched for yet, bounded in size, time and total memory.

use std::error::Error;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};

use crate::Refusal;
use crate::run::bounds::{NoResult, within};

/// What each body may hold outside the budget, so that a flood never shuts out ordinary events.
const ALLOWANCE: usize = 64 * 1024;
const BUDGET: usize = 128 * 1024 * 1024;

#[derive(Debug)]
pub(super) struct BodyReader {
    pub(super) limit: usize,
    timeout: Duration,
    /// Bytes that unverified bodies hold beyond their allowance.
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

    /// The body counts against the budget until its charge is dropped.
    pub(super) async fn read<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Result<(Bytes, Charge<'_>), Refusal> {
        let collect = pin!(async {
            let mut chunks = pin!(chunks);
            let mut buffer = Buffer::new(self);
            while let Some(chunk) = chunks.next().await {
                buffer.push(chunk.map_err(|error| unreadable(&*error.into()))?)?;
            }
            buffer.finish()
        });
        within(self.timeout, collect)
            .await
            .map_err(|cut| match cut {
                NoResult::TimedOut(limit) => Refusal::BodyTimeout { limit },
                NoResult::Panicked => Refusal::BodyUnreadable(format!("its stream {cut}")),
            })?
    }
}

/// Frameworks wrap the cause, and some repeat its words.
#[cold]
fn unreadable(error: &(dyn Error + 'static)) -> Refusal {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    let mut causes: Vec<_> = chain.map(ToString::to_string).collect();
    causes.dedup_by(|inner, outer| outer.ends_with(&**inner));
    Refusal::BodyUnreadable(causes.join(": "))
}

/// One body's part of [`BodyReader::held`].
pub(super) struct Charge<'a> {
    reader: &'a BodyReader,
    bytes: usize,
}

impl Charge<'_> {
    /// Whether the budget has room for this body to hold `bytes`.
    fn raise_to(&mut self, bytes: usize) -> bool {
        let more = bytes - std::mem::replace(&mut self.bytes, bytes);
        let held = self.reader.held.fetch_add(more, Relaxed) + more;
        held <= BUDGET.max(self.reader.limit.saturating_mul(4))
    }

    #[inline]
    fn refund(&mut self) {
        if self.bytes > 0 {
            let bytes = std::mem::take(&mut self.bytes);
            self.reader.held.fetch_sub(bytes, Relaxed);
        }
    }
}

impl Drop for Charge<'_> {
    #[inline]
    fn drop(&mut self) {
        self.refund();
    }
}

struct Buffer<'a> {
    content: Content,
    length: usize,
    charge: Charge<'a>,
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
            content: Content::One(Bytes::new()),
            length: 0,
            charge: Charge { reader, bytes: 0 },
        }
    }

    #[inline]
    fn push(&mut self, chunk: Bytes) -> Result<(), Refusal> {
        self.length = self.length.saturating_add(chunk.len());
        self.charge.reader.check_length(self.length as u64)?;
        if self.length > ALLOWANCE
            && !matches!(self.content, Content::Dropped)
            && !self.charge.raise_to(self.length - ALLOWANCE)
        {
            self.content = Content::Dropped;
            self.charge.refund();
        }
        match &mut self.content {
            Content::One(first) if first.is_empty() => *first = chunk,
            Content::One(first) => self.content = Content::Many([&first[..], &chunk].concat()),
            Content::Many(all) => all.extend_from_slice(&chunk),
            Content::Dropped => {}
        }
        Ok(())
    }

    #[inline]
    fn finish(self) -> Result<(Bytes, Charge<'a>), Refusal> {
        match self.content {
            Content::One(body) => Ok((body, self.charge)),
            Content::Many(body) => Ok((body.into(), self.charge)),
            Content::Dropped => Err(Refusal::Unavailable(
                "too many large bodies are arriving at once to hold this one".into(),
            )),
        }
    }
}
