#![cfg_attr(docsrs, feature(doc_cfg))]
#![cfg_attr(feature = "sqlite", doc = include_str!("../README.md"))]
#![cfg_attr(
    not(feature = "sqlite"),
    doc = "Durable stores and an inbox for `limbo-verify`. Each backend is a feature."
)]

#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
mod driver;
mod error;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod inbox;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;

/// The version of sqlx whose pools and connections this crate takes.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sqlx;

pub use limbo_verify::inbox::{Verdict, Worker};

/// A worker on a [`SqlInbox`], before it starts.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub type WorkerBuilder<P> = limbo_verify::inbox::WorkerBuilder<P, SqlInbox>;

#[cfg(any(feature = "sqlite", feature = "postgres", feature = "redis"))]
pub use crate::driver::AnyStore;
pub use crate::error::{DatabaseError, Error, TxError};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use crate::inbox::{
    Action, BodyState, Bulk, Counts, Entry, Filter, Skipped, SqlInbox, State, Status,
};
#[cfg(feature = "postgres")]
pub use crate::postgres::PostgresStore;
#[cfg(feature = "redis")]
pub use crate::redis::RedisStore;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use crate::sql::{Migration, SqlStore};
#[cfg(feature = "sqlite")]
pub use crate::sqlite::SqliteStore;
