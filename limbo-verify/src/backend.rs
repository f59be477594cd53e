//! For those who write a store or a queue. A service needs nothing here.

pub use crate::run::background::spawn;
