//! What the inbox says of an event, and how events are chosen.

use std::fmt;
use std::str::FromStr;

use limbo_verify::Timestamp;
use serde::Serialize;

use crate::Error;

/// Where an event stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// It waits for a worker, or for the time of its next attempt.
    Waiting,
    /// A worker has taken it.
    Running,
    /// It stays until someone requeues or drops it.
    Parked,
    /// Its handler succeeded.
    Done,
    /// Someone dropped it unhandled.
    Dropped,
}

impl State {
    pub(super) const ALL: [Self; 5] = [
        Self::Waiting,
        Self::Running,
        Self::Parked,
        Self::Done,
        Self::Dropped,
    ];

    /// `waiting`, `running`, `parked`, `done` or `dropped`.
    pub fn as_str(self) -> &'static str {
        ["waiting", "running", "parked", "done", "dropped"][self as usize]
    }

    /// Whether it is done or dropped.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Dropped)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let is_named = |state: &Self| text.trim().eq_ignore_ascii_case(state.as_str());
        let unknown =
            || Error::Setup("a state is waiting, running, parked, done or dropped".into());
        Self::ALL.into_iter().find(is_named).ok_or_else(unknown)
    }
}

/// Whether an event's body is there, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BodyState {
    /// It can be shown and replayed.
    Kept,
    /// The event finished while [no bodies were kept](crate::SqlInbox::keep_bodies).
    NotKept,
    /// It was kept, and its time ran out.
    Expired,
    /// Someone erased it.
    Erased,
}

/// An event, without its body.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Entry {
    /// What the inbox calls it. Numbers rise with arrival, and no two events share one.
    pub number: u64,
    /// The provider's name.
    pub provider: String,
    /// Whose event it is, if the receiver had tenants.
    pub tenant: Option<String>,
    /// The signed id.
    pub id: String,
    /// The type, as the vendor names it.
    #[serde(rename = "type")]
    pub kind: String,
    /// Where it stands.
    pub state: State,
    /// The attempts begun since it was stored, requeued or replayed.
    pub attempts: u32,
    /// When it was stored.
    pub received_at: Timestamp,
    /// When a waiting event may next be tried.
    pub next_attempt_at: Option<Timestamp>,
    /// When it was done or dropped.
    pub finished_at: Option<Timestamp>,
    /// The record that it is about, such as `album:123`.
    pub record: Option<String>,
    /// The status that it reports for that record, which need not be the current one.
    pub status: Option<String>,
    /// How often it has been replayed.
    pub replays: u32,
    /// Whether its body is there.
    pub body_state: BodyState,
    /// Why the last attempt that failed did so.
    pub last_error: Option<String>,
    #[serde(skip)]
    pub(super) bytes: u64,
}

/// Which events to list or change. All that is set must match. The default is every unfinished one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Filter {
    /// Only those in this state.
    pub state: Option<State>,
    /// With no `state`, finished events as well as unfinished ones.
    pub any_state: bool,
    /// Only the one with this number.
    pub number: Option<u64>,
    /// Only this provider's.
    pub provider: Option<String>,
    /// Only those of this type.
    pub kind: Option<String>,
    /// Only this tenant's.
    pub tenant: Option<String>,
    /// Only those with this signed id, of which each provider and tenant can have one.
    pub id: Option<String>,
    /// Only this record's.
    pub record: Option<String>,
    /// Only those that arrived at or after this.
    pub since: Option<Timestamp>,
    /// Only those that arrived before this.
    pub until: Option<Timestamp>,
    /// Only those whose body holds this text, as it is or with the usual JSON escapes.
    pub containing: Option<String>,
}

impl Filter {
    /// Every event, in any state.
    pub fn all() -> Self {
        Self {
            any_state: true,
            ..Self::default()
        }
    }

    pub(super) fn numbered(number: u64) -> Self {
        Self {
            number: Some(number),
            ..Self::all()
        }
    }

    pub(super) fn has_finished(&self) -> bool {
        self.state.map_or(self.any_state, State::is_finished)
    }
}

impl From<State> for Filter {
    fn from(state: State) -> Self {
        Self {
            state: Some(state),
            ..Self::default()
        }
    }
}
