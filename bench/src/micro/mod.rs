//! The rows that need no socket.

#[cfg(feature = "peers")]
pub mod decode;
pub mod memory;
#[cfg(feature = "peers")]
mod peer;
#[cfg(feature = "peers")]
pub mod verify;
