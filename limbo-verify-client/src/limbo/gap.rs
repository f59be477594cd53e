//! The parts of a catch-up's window that Limbo's history does not cover.

use std::fmt;
use std::time::Duration;

use limbo_verify::Timestamp;
use serde::Serialize;

use super::{DeliveryStatus, Endpoint, SentEvent};

const HISTORY: Duration = Duration::from_secs(30 * 86_400);
const FAILURES_TO_DISABLE: u64 = 5;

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
    /// The window starts before the endpoint was registered.
    #[non_exhaustive]
    NotRegistered {
        /// When it was.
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
    /// The endpoint was changed within the window, and Limbo does not say how. There is a gap if
    /// it was enabled or given more types of event.
    #[non_exhaustive]
    Changed {
        /// Its last change. The gap ends no later.
        at: Timestamp,
    },
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expired { before } => write!(
                f,
                "Limbo keeps 30 days of history, so events from before {before:.0} are gone"
            )?,
            Self::NotRegistered { before } => write!(
                f,
                "the endpoint was registered at {before:.0}, and earlier events were not \
                 addressed to it"
            )?,
            Self::Changed { at } => write!(
                f,
                "the endpoint was changed at {at:.0}, and if it was disabled or had fewer types \
                 of event before then, what it did not get is in no history"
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

pub(super) fn find(
    endpoint: &Endpoint,
    failures: Failures,
    since: Timestamp,
    now: Timestamp,
) -> Vec<Gap> {
    let before = now.checked_sub(HISTORY).unwrap_or(Timestamp::MIN);
    let expired = (since < before).then_some(Gap::Expired { before });
    let created = endpoint.created_at.filter(|created| *created > since);
    let not_registered = created.map(|before| Gap::NotRegistered { before });
    let disabled = if endpoint.is_active {
        let changed = endpoint.updated_at;
        let changed = changed.filter(|at| *at > since && Some(*at) != endpoint.created_at);
        failures.gap.or(changed.map(|at| Gap::Changed { at }))
    } else {
        let since = endpoint.disabled_at;
        Some(Gap::Disabled { since })
    };
    [expired, not_registered, disabled]
        .into_iter()
        .flatten()
        .collect()
}

/// Finds the oldest run of failures that is long enough to disable an endpoint, newest event first.
#[derive(Default)]
pub(super) struct Failures {
    in_a_row: u64,
    newest: Option<Timestamp>,
    gap: Option<Gap>,
}

impl Failures {
    pub(super) fn note(&mut self, event: &SentEvent, endpoint_id: &str) {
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
