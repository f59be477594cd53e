#![cfg_attr(docsrs, feature(doc_cfg))]
#![doc = include_str!("../README.md")]

#[cfg(feature = "diagnose")]
mod diagnose;
mod error;
mod event;
mod provider;
#[cfg(feature = "receiver")]
mod run;
mod verify;

#[cfg(feature = "receiver")]
pub mod adapter;
#[cfg(feature = "receiver")]
pub mod backend;
#[cfg(feature = "receiver")]
pub mod inbox;
pub mod labyrinthe;
pub mod limai;
pub mod limbo;
#[cfg(feature = "receiver")]
pub mod receiver;

pub use bytes::Bytes;
pub use jiff::Timestamp;

#[cfg(feature = "diagnose")]
pub use crate::diagnose::{Cause, Diagnosis, Hint, MacCheck};
pub use crate::error::{DecodeError, Refusal, SecretProblem, SetupError};
pub use crate::event::{Event, Queued, RawJson, record};
pub use crate::labyrinthe::Labyrinthe;
pub use crate::limai::LimAi;
pub use crate::limbo::Limbo;
pub use crate::provider::{Envelope, Provider, TimeFormat};
#[cfg(feature = "receiver")]
pub use crate::receiver::{InboxReceiver, MemoryStore, Outcome, RawEvent, Receiver};
pub use crate::verify::clock::Clock;
pub use crate::verify::keys::Keys;
pub use crate::verify::secret::Secret;
pub use crate::verify::signature::{Scheme, sign};
pub use crate::verify::verifier::{Verified, Verifier};
