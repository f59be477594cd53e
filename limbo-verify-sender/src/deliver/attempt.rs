use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Bytes, Timestamp};

use crate::{Signed, edit};

/// Every attempt that was made to deliver one event.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeliveryReport {
    /// The event's id.
    pub id: String,
    /// The attempts, in order. There is at least one.
    pub attempts: Vec<Attempt>,
}

impl DeliveryReport {
    /// Whether it ended with a 2xx.
    pub fn is_acknowledged(&self) -> bool {
        self.attempts.last().is_some_and(Attempt::is_acknowledged)
    }
}

/// One request, and what came of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Attempt {
    /// Which URL it went to: 0 for the first, then each replica in the order added.
    pub target: usize,
    /// The vendor's wait before it, with jitter and `Retry-After`, before any speeding up.
    pub waited: Duration,
    /// When it was sent, on the clock that stamped it.
    pub sent_at: Timestamp,
    /// What was sent.
    pub request: Signed,
    /// The real time until the answer or the failure.
    pub elapsed: Duration,
    /// The receiver's answer, or why there is none.
    pub answer: Result<Answer, Failure>,
}

impl Attempt {
    /// The answer's status, if there was an answer.
    pub fn status(&self) -> Option<u16> {
        self.answer.as_ref().ok().map(|answer| answer.status)
    }

    /// Whether the answer was a 2xx.
    pub fn is_acknowledged(&self) -> bool {
        self.answer.as_ref().is_ok_and(Answer::is_acknowledgement)
    }

    /// Whether the answer was a 2xx with a challenge's `value`, bare or as `{"challenge":…}`.
    pub fn echoes(&self, value: &str) -> bool {
        let holds = |body: &[u8]| {
            body.trim_ascii() == value.as_bytes()
                || edit::get::<String>(body, "challenge").as_deref() == Some(value)
        };
        self.is_acknowledged() && self.answer.as_ref().is_ok_and(|answer| holds(&answer.body))
    }

    /// The code in a refusal's body, `{"error":"<code>"}`.
    pub fn error_code(&self) -> Option<String> {
        edit::get(&self.answer.as_ref().ok()?.body, "error")
    }
}

/// A receiver's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// The body: what arrived of its first 64 KiB within the deadline.
    pub body: Bytes,
    pub(super) headers: Vec<(http::HeaderName, String)>,
}

impl Answer {
    /// The first header called `name`, in any letter case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.headers.iter();
        let found = headers.find(|(found, _)| found.as_str().eq_ignore_ascii_case(name));
        found.map(|(_, value)| &**value)
    }

    pub(crate) fn is_acknowledgement(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

/// Why an attempt got no answer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The deadline passed.
    #[error("no answer within the deadline")]
    Timeout,
    /// The sender hung up, as it was asked to.
    #[error("hung up before the answer")]
    HungUp,
    /// The connection could not be made, or broke.
    #[error("connection failed: {0}")]
    Connection(#[source] ConnectionError),
}

impl Failure {
    pub(crate) fn connection(error: impl Error + Send + Sync + 'static) -> Self {
        Self::Connection(ConnectionError(Arc::new(error)))
    }
}

/// What broke a connection. It prints, and is compared by, its innermost cause, since the outer
/// ones say only that a request failed.
#[derive(Clone, Debug)]
pub struct ConnectionError(Arc<dyn Error + Send + Sync>);

impl fmt::Display for ConnectionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let causes = std::iter::successors(self.source(), |&cause| cause.source());
        causes.last().map_or(Ok(()), |cause| write!(f, "{cause}"))
    }
}

impl Error for ConnectionError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

impl PartialEq for ConnectionError {
    fn eq(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }
}

impl Eq for ConnectionError {}

/// A challenge, and what came of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Challenge {
    /// The value that was to be echoed.
    pub value: String,
    /// The request and its answer.
    pub attempt: Attempt,
}

impl Challenge {
    /// Whether the answer [echoes](Attempt::echoes) the value.
    pub fn is_echoed(&self) -> bool {
        self.attempt.echoes(&self.value)
    }
}
