#![doc = include_str!("../README.md")]

mod clock;
mod decode;
#[cfg(feature = "diagnose")]
mod diagnose;
mod error;
mod event;
mod keys;
mod provider;
mod secret;
mod signature;
mod text_enum;
mod verifier;

pub mod labyrinthe;
pub mod limai;
pub mod limbo;
#[cfg(feature = "receiver")]
pub mod receiver;

pub use bytes::Bytes;
pub use jiff::Timestamp;

pub use crate::clock::Clock;
#[cfg(feature = "diagnose")]
pub use crate::diagnose::{Cause, Diagnosis, Hint, MacCheck};
pub use crate::error::{DecodeError, Refusal, SecretProblem, SetupError};
pub use crate::event::{Event, RawJson};
pub use crate::keys::Keys;
pub use crate::labyrinthe::Labyrinthe;
pub use crate::limai::LimAi;
pub use crate::limbo::Limbo;
pub use crate::provider::{Envelope, Provider, TimeFormat};
#[cfg(feature = "receiver")]
pub use crate::receiver::{InboxReceiver, MemoryStore, Outcome, RawEvent, Receiver};
pub use crate::secret::Secret;
pub use crate::signature::{Scheme, sign};
pub use crate::verifier::{Verified, Verifier};
