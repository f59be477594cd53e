//! A record's current status, whatever order its events arrive in. Needs no runtime.
//!
//! A record is what a series of events is about, such as an album. Keep a [`History`] for each:
//!
//! ```
//! use limbo_verify::labyrinthe::MessageStatus;
//! use limbo_verify::record::History;
//! use limbo_verify::{Event, Labyrinthe};
//!
//! # let event = |status: &str| Event::<Labyrinthe>::from_trusted(format!(
//! #     r#"{{"id":"{status}","event":"message.status_changed","timestamp":1900000000,
//! #     "data":{{"message_id":"m1","recipient":"243000000002","status":"{status}"}}}}"#));
//! # let (sent, delivered) = (event("sent")?, event("delivered")?);
//! let mut history = History::default();
//! history.add_event(&delivered);
//! let current = history.add_event(&sent).unwrap();
//! assert_eq!(current.record, "message:m1");
//! assert_eq!(current.status, MessageStatus::Delivered);
//! assert!(!current.is_this_event);
//! # Ok::<(), limbo_verify::Refusal>(())
//! ```

mod format;
mod history;
mod step;

use serde::{Deserialize, Serialize};

pub use self::history::History;
pub use self::step::{Arrival, Step};
use crate::{Event, Provider};

/// What one event says of its record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The record's kind and id, such as `album:123`.
    pub record: String,
    /// Its place among the record's changes, higher being later: a time, or a stage.
    pub order: i64,
    /// The status that the record enters.
    pub status: String,
    /// The status that it leaves, if the event says.
    pub previous: Option<String>,
}

impl Change {
    /// A change with no previous status.
    pub fn new(record: impl Into<String>, order: i64, status: impl Into<String>) -> Self {
        Self {
            record: record.into(),
            order,
            status: status.into(),
            previous: None,
        }
    }

    /// Sets the status that the record leaves.
    #[must_use]
    pub fn with_previous(mut self, previous: Option<&str>) -> Self {
        self.previous = previous.map(str::to_owned);
        self
    }
}

/// A record's status, as it follows from all of its events so far.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Current<S = String> {
    /// The record's kind and id, such as `album:123`.
    pub record: String,
    /// Its status.
    pub status: S,
    /// Whether the event at hand is the one that gives this status.
    pub is_this_event: bool,
}

impl<S> Current<S> {
    /// Puts one together from its parts.
    pub fn new(record: impl Into<String>, status: S, is_this_event: bool) -> Self {
        Self {
            record: record.into(),
            status,
            is_this_event,
        }
    }
}

impl Current {
    /// Reads the status as `P`'s own type.
    pub fn typed<P: Records>(self) -> Current<P::Status> {
        let status = P::status(&self.record, &self.status);
        Current::new(self.record, status, self.is_this_event)
    }
}

/// A provider whose records' statuses have a type.
pub trait Records: Provider {
    /// The status of any of its records.
    type Status;

    /// Reads the [`Change::status`] of `record`. Unknown text must be kept.
    fn status(record: &str, text: &str) -> Self::Status;
}

impl<P: Provider> Event<P> {
    /// The record that it changes, such as `album:123`, if any.
    pub fn record(&self) -> Option<String> {
        P::change(self).map(|change| change.record)
    }
}
