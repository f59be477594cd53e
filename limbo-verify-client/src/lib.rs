#![doc = include_str!("../README.md")]

mod api;
mod error;
mod lenient;
mod paging;
mod receiver_url;
mod rotation;

pub mod limai;
pub mod limbo;

pub use limbo_verify;

pub use crate::api::{Api, ApiToken, Issued, TokenSource};
pub use crate::error::{ApiError, Error, Problem};
pub use crate::receiver_url::ReceiverUrl;
pub use crate::rotation::{KeyFile, Replicas};
