//! Workers, which handle the events that an [`InboxReceiver`](crate::InboxReceiver) has stored.
//!
//! Their policy is all here: what to take, in which order to run it, and when to retry or park.
//! `limbo-verify-store` gives them queues in SQLite and PostgreSQL, and is the place to begin.

mod attempt;
mod builder;
mod handler;
mod holding;
pub(crate) mod queue;
mod slots;
mod worker;

pub use self::builder::{Starts, WorkerBuilder};
pub use self::handler::{Handler, HandlerFuture, HandlerResult, TxHandler, Verdict};
pub use self::worker::Worker;

pub(crate) use self::attempt::change_in;
