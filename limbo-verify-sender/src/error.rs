/// Something that was asked of the sender and cannot be done. A failed attempt is not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A path names no place in the sample's body.
    #[error("cannot change {path:?}: {problem}")]
    #[non_exhaustive]
    Field {
        /// The path as given.
        path: String,
        /// What was found on the way.
        problem: String,
    },
    /// A URL cannot be delivered to. The URL is left out, since it may hold a password.
    #[error("URL refused: {0}")]
    Url(String),
}
