//! Errors, split by who must act. None holds a secret, an expected MAC or a payload.

use std::borrow::Cow;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// A mistake in set-up, found before any delivery is accepted.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// A secret cannot be used.
    #[error("{origin} {problem}")]
    #[non_exhaustive]
    Secret {
        /// Where it came from: a variable's name, or a file and line.
        origin: String,
        /// What is wrong with it.
        problem: SecretProblem,
    },
    /// A key file cannot be read.
    #[error("cannot read the key file {path:?}: {cause}")]
    #[non_exhaustive]
    KeyFile {
        /// The file.
        path: PathBuf,
        /// What the system said.
        #[source]
        cause: std::io::Error,
    },
    /// A setting is out of range.
    #[error("{name} is {found}, but must be {expected}")]
    #[non_exhaustive]
    Setting {
        /// The setting's name.
        name: &'static str,
        /// The value given.
        found: String,
        /// The values allowed.
        expected: String,
    },
    /// The store cannot be reached or prepared.
    #[error("the store is not usable: {0}")]
    Store(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for SetupError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Why a secret, or a list of them, cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SecretProblem {
    /// The variable is not set.
    #[error("is not set")]
    Unset,
    /// Empty, blank, all NUL or a bare `whsec_`; or a list with no secret in it.
    #[error("is empty, and anyone can sign with an empty secret")]
    Empty,
    /// Not UTF-8, or holding control characters.
    #[error("is not plain UTF-8 text on one line (if it was saved as UTF-16, save it as UTF-8)")]
    NotText,
    /// White space inside.
    #[error(
        "holds more than one word (earlier secrets go in the _PREVIOUS variable, or on lines of their own in a key file)"
    )]
    SeveralWords,
    /// A comma, comment or end date in a `_PREVIOUS` variable.
    #[error("must hold only secrets, with spaces between them (end dates need a key file)")]
    NotAList,
    /// Quotation marks around it.
    #[error("is in quotes: remove them")]
    Quoted,
    /// `NAME=` before it.
    #[error("is a NAME=value assignment: give the value alone")]
    Assignment,
    /// What a shell, template or program leaves when a value is not filled in.
    #[error("is a placeholder that was never filled in, and anyone could sign with it")]
    Placeholder,
    /// A key file that was read again brings a new key that may be only part of one.
    #[error("is new, and under 16 characters or the start of another: the file looks half-written")]
    CutShort,
    /// An `until` that no time follows.
    #[error("has an end date that cannot be read: write `until 2030-01-31T00:00:00Z`")]
    BadEndDate,
    /// What looks like a secret was given as the name of a file or variable, and so is not shown.
    #[error("looks like a secret itself: give the name of a file or variable that holds it")]
    NotAName,
    /// A key file over 64 KiB.
    #[error("is over 64 KiB, which is too large for a key file")]
    TooLarge,
    /// A receiver was started with keys whose end dates have all passed.
    #[error(
        "holds only keys that have ended, so every delivery would be refused: add a current one"
    )]
    Ended,
}

/// Why a delivery was not acknowledged.
///
/// Answer the sender with [`status`](Self::status) and [`code`](Self::code) alone. The message is
/// for your log.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// No signature header, or an empty one.
    #[error("the signature header is missing or empty")]
    MissingSignature,
    /// The header cannot be read.
    #[error("the signature header {0}")]
    MalformedSignature(&'static str),
    /// No key gives this MAC for these bytes.
    #[error("the signature does not match the body under any key")]
    BadSignature,
    /// Genuine, but older than the window.
    #[error("the delivery is genuine but {age} s old, and the limit is {limit} s")]
    #[non_exhaustive]
    TooOld {
        /// Its age in seconds.
        age: u64,
        /// The greatest age allowed, in seconds.
        limit: u64,
    },
    /// Genuine, but dated further ahead than the window.
    #[error("the delivery is genuine but dated {ahead} s ahead, and the limit is {limit} s")]
    #[non_exhaustive]
    TooNew {
        /// How many seconds it is ahead of our clock.
        ahead: u64,
        /// The most allowed, in seconds.
        limit: u64,
    },
    /// Genuine, but no JSON envelope with an id, a type and a time.
    #[error("the body is not an event: {0}")]
    BadPayload(DecodeError),
    /// Genuine and of a known type, but its `data` does not fit that type.
    #[error("the event does not fit its type: {0}")]
    BadEventData(DecodeError),
    /// The body is, or is declared to be, over the limit.
    #[error("the body is over the limit of {limit} bytes")]
    #[non_exhaustive]
    BodyTooLarge {
        /// The limit in bytes.
        limit: usize,
    },
    /// The body came too slowly.
    #[error("the body did not arrive whole within {limit:?}")]
    #[non_exhaustive]
    BodyTimeout {
        /// The time allowed.
        limit: Duration,
    },
    /// The connection broke, or something in front of the receiver stopped the body.
    #[error("the body could not be read: {0}")]
    BodyUnreadable(String),
    /// Another copy of this event is being handled now.
    #[error("another copy of this event is still being handled")]
    InFlight,
    /// The store or key look-up failed, or the receiver is draining.
    #[error("{0}")]
    Unavailable(String),
    /// The handler failed, panicked or ran out of time.
    #[error("the handler {0}")]
    HandlerFailed(String),
    /// The route lacks a piece of set-up; the text says what to add.
    #[error("{0}")]
    Misconfigured(String),
}

impl Refusal {
    /// The stable error code, such as `bad_signature`.
    pub fn code(&self) -> &'static str {
        self.answer().1
    }

    /// The HTTP status to answer with.
    pub fn status(&self) -> u16 {
        self.answer().0
    }

    fn answer(&self) -> (u16, &'static str) {
        match self {
            Self::MissingSignature => (400, "missing_signature"),
            Self::MalformedSignature(_) => (400, "malformed_signature"),
            Self::BadSignature => (400, "bad_signature"),
            Self::TooOld { .. } => (400, "too_old"),
            Self::TooNew { .. } => (400, "too_new"),
            Self::BadPayload(_) => (400, "bad_payload"),
            Self::BodyUnreadable(_) => (400, "body_unreadable"),
            Self::BodyTimeout { .. } => (408, "body_timeout"),
            Self::BodyTooLarge { .. } => (413, "body_too_large"),
            Self::BadEventData(_) => (500, "bad_event_data"),
            Self::HandlerFailed(_) => (500, "handler_failed"),
            Self::Misconfigured(_) => (500, "misconfigured"),
            Self::InFlight => (503, "in_flight"),
            Self::Unavailable(_) => (503, "unavailable"),
        }
    }
}

/// Where and how a genuine body differs from what its provider documents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at `{}`: {problem}", path.escape_debug())]
pub struct DecodeError {
    path: Cow<'static, str>,
    problem: Cow<'static, str>,
}

impl DecodeError {
    #[inline]
    pub(crate) fn new(
        path: impl Into<Cow<'static, str>>,
        problem: impl Into<Cow<'static, str>>,
    ) -> Self {
        Self {
            path: path.into(),
            problem: problem.into(),
        }
    }

    /// The JSON path, such as `data.balance`; `.` is the whole body.
    pub fn path(&self) -> &str {
        &self.path
    }
}
