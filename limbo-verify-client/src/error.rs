//! Errors. Text from a server is quoted and escaped, and none holds a token or a secret.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, token or id cannot be used. Nothing was sent.
    #[error("{what} {problem}")]
    #[non_exhaustive]
    Invalid {
        /// Which argument.
        what: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The API answered with a status other than 2xx.
    #[error(transparent)]
    Api(ApiError),
    /// The [`TokenSource`](crate::TokenSource) failed, so the call was not carried out.
    #[error("cannot get an API token: {0}")]
    NoToken(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// No whole answer came.
    #[error("{}: {cause}", if *connected { "no whole answer came" } else { "cannot connect" })]
    #[non_exhaustive]
    Transport {
        /// Whether the request may have reached the server.
        connected: bool,
        /// What went wrong, from the outermost cause inwards.
        cause: String,
        /// The HTTP client's error, less the URL.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The API answered 2xx with a body that is not what it documents.
    #[error("the API's answer cannot be read: {0}")]
    Decode(String),
    /// LimAI is up, but your endpoint refused its challenge, timed out or echoed it wrongly.
    #[error("your endpoint failed LimAI's challenge: {0:?}")]
    EndpointFailed(String),
    /// The webhook's URL or secret changed while LimAI's challenge was in flight.
    #[error("LimAI asks you to verify again: {0:?}")]
    VerifyAgain(String),
    /// A replica of the receiver did not accept a secret in time.
    #[error("{replica} has not accepted the secret in {waited:.0?}: {last}")]
    #[non_exhaustive]
    NotAccepted {
        /// The replica's URL, less any password or query.
        replica: String,
        /// How long it was asked for.
        waited: Duration,
        /// What it said last.
        last: String,
    },
    /// A secret that was added to the key file did not reach a replica, so a new one would not.
    #[error(
        "a change to the key file {path:?} does not reach the receiver: {source}; the receiver \
         must reread that file, and a container must mount its folder, not the file alone"
    )]
    #[non_exhaustive]
    KeyFileNotFollowed {
        /// The file.
        path: PathBuf,
        /// The replica's [`NotAccepted`](Self::NotAccepted).
        source: Box<Error>,
    },
    /// A key file cannot be read or replaced. It has lost no secret.
    #[error("cannot add a secret to the key file {path:?}: {cause}")]
    #[non_exhaustive]
    KeyFile {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        #[source]
        cause: std::io::Error,
    },
    /// The temporary file that holds a long list of missed events failed.
    #[error("cannot keep the missed events in a temporary file: {0}")]
    Spool(#[source] std::io::Error),
}

impl Error {
    /// The API's status, if it refused the call.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Api(error) => Some(error.status),
            _ => None,
        }
    }

    /// Whether a write that ended in this error may have been carried out all the same.
    ///
    /// After a create, list the endpoints to find out. After a rotation, rotate again: the
    /// vendor may be signing with a secret that nobody has seen.
    pub fn may_have_taken_effect(&self) -> bool {
        match self {
            Self::Api(error) => !error.had_no_effect,
            Self::Transport { connected, .. } => *connected,
            Self::Decode(_) => true,
            _ => false,
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        let error = self.or_login_error();
        matches!(error, Self::Transport { .. }) || matches!(error.status(), Some(408 | 429 | 500..))
    }

    /// What the log-in failed with, if that is why there was no token.
    pub(crate) fn or_login_error(&self) -> &Self {
        match self {
            Self::NoToken(cause) => cause.downcast_ref().unwrap_or(self),
            _ => self,
        }
    }

    pub(crate) fn invalid(what: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Invalid {
            what: what.into(),
            problem: problem.into(),
        }
    }

    pub(crate) fn transport(error: reqwest::Error) -> Self {
        // The origin alone, since the rest of a receiver's URL can hold a credential.
        let origin = error.url().map(|url| url.origin().ascii_serialization());
        let error = error.without_url();
        let outermost: &dyn std::error::Error = &error;
        let causes = std::iter::successors(Some(outermost), |cause| cause.source());
        let causes: Vec<_> = origin
            .into_iter()
            .chain(causes.map(ToString::to_string))
            .collect();
        Self::Transport {
            connected: !error.is_connect() && !error.is_builder(),
            cause: causes.join(": "),
            source: error.into(),
        }
    }
}

/// A refusal by the API.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct ApiError {
    /// The HTTP status.
    pub status: u16,
    /// What the vendor said. Empty if the body was something else, such as a gateway's page.
    pub problems: Vec<Problem>,
    /// The wait that `Retry-After` asked for.
    pub retry_after: Option<Duration>,
    /// Replaces what is usually said of this status.
    pub(crate) advice: Option<&'static str>,
    pub(crate) had_no_effect: bool,
}

impl ApiError {
    pub(crate) fn advising(self, advice: Option<&'static str>) -> Self {
        Self { advice, ..self }
    }
}

/// One thing that a vendor found wrong. LimAI gives only a `detail`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Problem {
    /// A stable name, such as `webhook-endpoint-limit`.
    pub code: Option<String>,
    /// A short summary.
    pub title: Option<String>,
    /// The explanation.
    pub detail: Option<String>,
    /// A JSON pointer into the request, such as `/data/attributes/url`.
    pub pointer: Option<String>,
    /// The query parameter at fault.
    pub parameter: Option<String>,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the API answered {}", self.status)?;
        for problem in &self.problems {
            if let Some(words) = problem.detail.as_ref().or(problem.title.as_ref()) {
                write!(f, ": {words:?}")?;
            }
            if let Some(code) = &problem.code {
                write!(f, " [{}]", code.escape_debug())?;
            }
            if let Some(place) = problem.pointer.as_ref().or(problem.parameter.as_ref()) {
                write!(f, " at {}", place.escape_debug())?;
            }
        }
        if self.problems.is_empty() {
            f.write_str(" with no error in the vendor's form")?;
        }
        if let Some(advice) = self.advice {
            return write!(f, "; {advice}");
        }
        match self.status {
            300..=399 => f.write_str("; redirects are not followed, so give the final base URL"),
            401 => f.write_str("; check the API token, which may have expired"),
            403 => f.write_str("; the token's role or scope does not allow this"),
            404 => f.write_str("; check the ids, and that the base URL ends in /api/v1"),
            _ => self.retry_after.map_or(Ok(()), |wait| {
                write!(f, "; it asks for a wait of {} s", wait.as_secs())
            }),
        }
    }
}
