//! The first half of catch-up: finding what an endpoint missed.

use std::fmt;

use futures_util::TryStreamExt;
use limbo_verify::Timestamp;

use super::gap::{self, Failures, Gap};
use super::spool::Spool;
use super::{Client, Endpoint, EventFilter, SentEvent};
use crate::Error;

/// The events that an endpoint missed, as a list that later changes at Limbo do not touch.
///
/// Give them to a receiver with [`handle`](Self::handle), [`put`](Self::put) or
/// [`deliver`](Self::deliver), or iterate over them, oldest first, for a dry run.
///
/// Limbo never learns that an event was caught up on, so the next run lists it again, and only the
/// receiver's store keeps it from being handled twice. A memory store does that until its process
/// ends.
#[must_use = "nothing is handled until `handle`, `put` or `deliver` is called"]
pub struct Missed {
    endpoint: Endpoint,
    pub(super) gaps: Vec<Gap>,
    spool: Spool,
    pub(super) progress: Box<dyn FnMut(usize) + Send>,
}

impl Client {
    /// Lists the events since `since` that were addressed to an endpoint and have not succeeded
    /// there. That includes those which Limbo is still retrying.
    ///
    /// The whole list is read before any event is handled, so that none expires while it waits
    /// its turn. Past 16 MiB the events are kept in a temporary file.
    pub async fn missed(&self, endpoint_id: &str, since: Timestamp) -> Result<Missed, Error> {
        if since > self.clock.now() {
            let what = format!("the start of the window, {since},");
            return Err(Error::invalid(what, "is in the future"));
        }
        let endpoint = self.endpoint(endpoint_id).await?;
        let (mut spool, mut failures) = (Spool::new(), Failures::default());
        let mut events = self.events(EventFilter::new().since(since));
        while let Some(event) = events.try_next().await? {
            failures.note(&event, &endpoint.id);
            if event.is_missed_by(&endpoint.id) {
                spool.push(&event).map_err(Error::Spool)?;
            }
        }
        spool.sort();

        Ok(Missed {
            // The time is taken now, since the oldest page was read last.
            gaps: gap::find(&endpoint, failures, since, self.clock.now()),
            endpoint,
            spool,
            progress: Box::new(|_| {}),
        })
    }
}

impl Missed {
    /// The endpoint, as it was when the listing began.
    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The parts of the window that the history does not cover.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Calls `progress` after each event, with the number tried so far.
    pub fn on_progress(mut self, progress: impl FnMut(usize) + Send + 'static) -> Self {
        self.progress = Box::new(progress);
        self
    }
}

impl Iterator for Missed {
    type Item = Result<SentEvent, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.spool.pop_oldest()?.map_err(Error::Spool))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.spool.len(), Some(self.spool.len()))
    }
}

impl ExactSizeIterator for Missed {}

impl fmt::Debug for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Missed")
            .field("endpoint", &self.endpoint.id)
            .field("events", &self.len())
            .field("gaps", &self.gaps)
            .finish_non_exhaustive()
    }
}
