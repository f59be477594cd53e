//! The first half of catch-up: finding what an endpoint missed.

use std::fmt;
use std::time::Duration;

use futures_util::TryStreamExt;
use limbo_verify::Timestamp;
use serde::Serialize;

use super::spool::Spool;
use super::{Client, DeliveryStatus, Endpoint, EventFilter, SentEvent};
use crate::Error;

const HISTORY: Duration = Duration::from_secs(30 * 86_400);
const FAILURES_TO_DISABLE: u64 = 5;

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

/// A part of the window whose events are in no history, so that no catch-up can bring them back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "gap", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Gap {
    /// The window starts more than 30 days ago.
    #[non_exhaustive]
    Expired {
        /// Where the history now starts.
        before: Timestamp,
    },
    /// The endpoint is disabled. Enable it with [`active`](super::EndpointUpdate::active).
    #[non_exhaustive]
    Disabled {
        /// Since when, if Limbo says.
        since: Option<Timestamp>,
    },
    /// The endpoint is active, but its history has five failures in a row, which is what disables
    /// one. Limbo keeps no record of an endpoint that was disabled and then enabled.
    #[non_exhaustive]
    ProbablyDisabled {
        /// The time of the last event among those failures. The gap starts no earlier.
        after: Timestamp,
    },
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expired { before } => write!(
                f,
                "Limbo keeps 30 days of history, so events from before {before:.0} are gone"
            )?,
            Self::Disabled { since } => {
                f.write_str("the endpoint was disabled")?;
                if let Some(since) = since {
                    write!(f, " at {since:.0}")?;
                }
                f.write_str(", and events from then until it is enabled are in no history")?;
            }
            Self::ProbablyDisabled { after } => write!(
                f,
                "five deliveries in a row failed, so the endpoint was probably disabled for a time \
                 after {after:.0}, and events from that time are in no history"
            )?,
        }
        f.write_str(": read the current state of your albums, requests, deliveries and reports")
    }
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

        // Taken now, since the oldest page was read last.
        let before = self.clock.now().checked_sub(HISTORY);
        let before = before.unwrap_or(Timestamp::MIN);
        let expired = (since < before).then_some(Gap::Expired { before });
        let disabled = if endpoint.is_active {
            failures.gap
        } else {
            let since = endpoint.disabled_at;
            Some(Gap::Disabled { since })
        };
        Ok(Missed {
            endpoint,
            gaps: expired.into_iter().chain(disabled).collect(),
            spool,
            progress: Box::new(|_| {}),
        })
    }
}

/// Finds the oldest run of failures that is long enough to disable an endpoint, newest event first.
#[derive(Default)]
struct Failures {
    in_a_row: u64,
    newest: Option<Timestamp>,
    gap: Option<Gap>,
}

impl Failures {
    fn note(&mut self, event: &SentEvent, endpoint_id: &str) {
        let mut deliveries = event.deliveries.iter();
        let delivery = deliveries.find(|delivery| delivery.endpoint_id == endpoint_id);
        match delivery.map(|delivery| &delivery.status) {
            Some(DeliveryStatus::Succeeded) => (self.in_a_row, self.newest) = (0, None),
            Some(DeliveryStatus::Failed) => {
                let after = *self.newest.get_or_insert(event.created_at);
                self.in_a_row += 1;
                if self.in_a_row == FAILURES_TO_DISABLE {
                    self.gap = Some(Gap::ProbablyDisabled { after });
                }
            }
            _ => {}
        }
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
