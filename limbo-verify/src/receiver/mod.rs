//! Receiving: from a request to an [`Outcome`], as `pipeline.rs` shows from top to bottom.
//!
//! An [`InboxReceiver`] stores each event for a [worker](crate::inbox). A [`Receiver`] runs a
//! handler during the request instead, once for each event. Neither knows a framework.

pub(crate) mod admitted;
mod body;
mod builder;
mod claim;
pub(crate) mod detach;
mod gate;
pub(crate) mod head;
mod in_request;
mod inbox;
mod key_file;
mod key_ring;
mod lease;
mod memory;
mod outcome;
mod pipeline;
mod raw_event;
mod report;
mod store;
mod tenant;

/// For implementing [`Store`] and [`Inbox`].
pub use async_trait::async_trait;

pub use self::admitted::Claimed;
pub use self::builder::Builder;
pub use self::in_request::Receiver;
pub use self::inbox::{Inbox, InboxReceiver, Put};
pub use self::memory::MemoryStore;
pub use self::outcome::{ChallengeReply, Outcome};
pub use self::raw_event::RawEvent;
pub use self::store::{Claim, EventKey, Store, StoreError, Token};
pub use self::tenant::{Tenant, TenantFrom};
