use std::fmt;
use std::sync::Arc;

use limbo_verify::SetupError;

/// Why a store or inbox cannot be used. Its message never holds a URL, a password or a payload.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A URL, name or setting is wrong, and the text says how.
    #[error("{0}")]
    Setup(String),
    /// The data was written by a later version of this crate.
    #[error(
        "the store has format {found}, and this version of limbo-verify-store knows only format \
         {known}: upgrade the crate"
    )]
    #[non_exhaustive]
    Format {
        /// The format that the store records.
        found: i64,
        /// The format that this version reads and writes.
        known: i64,
    },
    /// The database is down or silent, or refused a statement.
    #[error(transparent)]
    Database(DatabaseError),
}

impl Error {
    /// PostgreSQL's SQLSTATE, or SQLite's extended result code, if the database gave one.
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Database(error) => error.code.as_deref(),
            _ => None,
        }
    }

    #[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
    pub(crate) fn database(message: impl Into<String>) -> Self {
        Self::Database(DatabaseError {
            message: message.into(),
            code: None,
            source: None,
        })
    }

    #[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
    pub(crate) fn caused(
        message: String,
        code: Option<String>,
        source: impl std::error::Error + Send + Sync + 'static,
    ) -> Self {
        Self::Database(DatabaseError {
            message,
            code,
            source: Some(Arc::new(source)),
        })
    }
}

/// The message, since this is what a `main` that returns the error prints.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<SetupError> for Error {
    fn from(error: SetupError) -> Self {
        match error {
            SetupError::Store(cause) => match cause.downcast() {
                Ok(ours) => *ours,
                Err(other) => Self::Setup(other.to_string()),
            },
            error => Self::Setup(error.to_string()),
        }
    }
}

/// A database's failure. Its `source` is the driver's own error, where there was one.
#[derive(Clone)]
pub struct DatabaseError {
    message: String,
    code: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl std::error::Error for DatabaseError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

impl fmt::Display for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for DatabaseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for DatabaseError {
    fn eq(&self, other: &Self) -> bool {
        (&self.message, &self.code) == (&other.message, &other.code)
    }
}

impl Eq for DatabaseError {}

/// Why `once_in_tx` did not succeed. The event should be tried again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TxError<E> {
    /// The handler failed, and its work was rolled back.
    #[error("{0:#}")]
    Handler(E),
    /// The transaction could not begin, or its commit was not confirmed.
    #[error("the transaction failed: {0}")]
    Store(#[from] Error),
}
