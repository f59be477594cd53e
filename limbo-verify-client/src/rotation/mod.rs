//! The steps of a rotation that take place on the receiver's side.

mod key_file;
mod replicas;

pub use self::key_file::KeyFile;
pub use self::replicas::Replicas;
