//! The delivery pipeline: header, bounded body, MAC, challenge, freshness, claim, handler, settle.
//!
//! A [`Receiver`] runs a handler once for each event. An [`InboxReceiver`] stores each event for a
//! worker instead. Neither knows a framework: an adapter gives them a [`Head`] and a stream of
//! chunks, and writes out the [`Outcome`].

mod body;
mod builder;
mod claim;
mod delivery;
mod detach;
mod drain;
mod gate;
mod guard;
mod handling;
mod head;
mod inbox;
mod key_file;
mod key_ring;
mod lease;
mod memory;
mod outcome;
mod raw_event;
mod report;
mod store;
mod tenant;

/// For implementing [`Store`] and [`Inbox`].
pub use async_trait::async_trait;

pub use self::builder::Builder;
pub use self::delivery::{Claimed, Delivery};
pub use self::detach::FinishOnDrop;
pub use self::handling::Receiver;
pub use self::head::Head;
pub use self::inbox::{Inbox, InboxReceiver, Put};
pub use self::memory::MemoryStore;
pub use self::outcome::{ChallengeReply, Outcome};
pub use self::raw_event::RawEvent;
pub use self::store::{Claim, EventKey, Store, StoreError, Token};
pub use self::tenant::{Tenant, TenantFrom};
