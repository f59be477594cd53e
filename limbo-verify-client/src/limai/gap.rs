//! The parts of a catch-up's window that LimAI's log does not cover.

use std::fmt;

use limbo_verify::Timestamp;
use serde::Serialize;

use super::Webhook;

/// A part of the window whose events were never queued, so that no retry can send them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "gap", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Gap {
    /// The window starts before the webhook was created.
    #[non_exhaustive]
    NotRegistered {
        /// When it was.
        before: Timestamp,
    },
    /// The webhook is paused or unverified. The gap grows until it is neither.
    NotReceiving,
    /// The webhook was changed within the window, and LimAI does not say how. There is a gap if it
    /// was verified, resumed, or given more events or routes.
    #[non_exhaustive]
    Changed {
        /// Its last change. The gap ends no later.
        at: Timestamp,
    },
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotRegistered { before } => write!(
                f,
                "the webhook was created at {before:.0}, and earlier events are not in its log"
            )?,
            Self::NotReceiving => f.write_str(
                "the webhook is paused or unverified, and events from this time are not in its log",
            )?,
            Self::Changed { at } => write!(
                f,
                "the webhook was changed at {at:.0}, and if it was paused, unverified or had fewer \
                 events or routes before then, what it did not get is not in its log"
            )?,
        }
        f.write_str(": read the current state of your documents")
    }
}

pub(super) fn find(webhook: &Webhook, since: Option<Timestamp>) -> Vec<Gap> {
    let within = |time: &Timestamp| since.is_some_and(|since| *time > since);
    let created = webhook.created_at.filter(within);
    let not_registered = created.map(|before| Gap::NotRegistered { before });
    let stopped = match webhook.is_receiving() {
        true => webhook
            .updated_at
            .filter(within)
            .map(|at| Gap::Changed { at }),
        false => Some(Gap::NotReceiving),
    };
    not_registered.into_iter().chain(stopped).collect()
}
