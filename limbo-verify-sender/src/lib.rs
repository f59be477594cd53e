#![cfg_attr(docsrs, feature(doc_cfg))]
#![doc = include_str!("../README.md")]

#[cfg(feature = "deliver")]
mod deliver;
mod edit;
mod error;
mod near_miss;
mod sample;
#[cfg(feature = "sandbox")]
pub mod sandbox;
mod signed;
mod vendor;

#[cfg(feature = "deliver")]
pub use crate::deliver::{
    Answer, Attempt, Challenge, ConnectionError, DeliveryReport, Failure, HangUp, Sender, TestClock,
};
pub use crate::error::Error;
pub use crate::sample::Sample;
pub use crate::signed::Signed;
pub use crate::vendor::Vendor;
