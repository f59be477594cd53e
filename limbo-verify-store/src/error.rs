/// Why a store or inbox cannot be used. It never holds a URL, a password or a payload.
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
    #[error("{0}")]
    Database(String),
}

/// The message, since this is what a `main` that returns the error prints.
impl std::fmt::Debug for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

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
