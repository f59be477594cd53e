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
    /// The sandbox cannot emit an event.
    #[cfg(feature = "sandbox")]
    #[error("event refused: {0}")]
    Event(String),
    /// The sandbox cannot listen.
    #[cfg(feature = "sandbox")]
    #[error("cannot listen on {address}: {cause}")]
    #[non_exhaustive]
    Bind {
        /// Where it was to listen.
        address: std::net::SocketAddr,
        /// What the system said.
        #[source]
        cause: std::io::Error,
    },
}

#[cfg(feature = "sandbox")]
impl Error {
    pub(crate) fn emitted_before(id: &str) -> Self {
        Self::Event(format!("one with the id {id:?} was emitted before"))
    }
}
