//! What SQLite and PostgreSQL share. Each statement is written once, through a [`Dialect`], and
//! sent over a [`Link`] on the core's background thread.

mod batches;
mod dialect;
mod handle;
mod ids;
mod link;
mod many;
mod read_only;
mod row;
mod transaction;

use limbo_verify::receiver::async_trait;
use sqlx::Pool;

pub(crate) use self::batches::{Batches, Request};
pub(crate) use self::dialect::{Column, Dialect, Table, separated};
pub use self::handle::SqlStore;
pub(crate) use self::ids::IdRequest;
pub(crate) use self::link::{Call, Link, SILENCE, on_background};
pub(crate) use self::many::Selected;
pub(crate) use self::read_only::ReadOnly;
pub(crate) use self::row::Row;
pub(crate) use self::transaction::{CommitError, Finish, Transactions};
use crate::Error;

/// The first half of the SHA-256 of a [`StoredKey`](crate::driver::StoredKey).
pub(crate) type Digest = [u8; 16];

/// One file of SQL that takes the tables to the next format.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Migration {
    /// Its path in this crate, which begins its name with the number of that format.
    pub file: &'static str,
    /// Its text.
    pub sql: &'static str,
}

/// The migrations that tables in format `found` still need.
pub(crate) fn pending(all: &[Migration], found: i64) -> Result<&[Migration], Error> {
    let known = all.len() as i64;
    let pending = usize::try_from(found)
        .ok()
        .and_then(|found| all.get(found..));
    pending.ok_or(Error::Format { found, known })
}

/// Fails unless tables that were in today's format still are.
pub(crate) fn check_format(all: &[Migration], found: i64) -> Result<(), Error> {
    match pending(all, found)?.first() {
        None => Ok(()),
        Some(_) => Err(Error::database(
            "the tables were replaced by older ones: restart",
        )),
    }
}

/// The place where the tables are.
#[async_trait]
pub(crate) trait Database: Send + Sync + 'static {
    fn dialect(&self) -> Dialect;

    /// Finds the tables, and creates or migrates them. The first success settles their place for
    /// good. Gives a text that tells that place from others.
    async fn settle(&self, may_create: bool) -> Result<&str, Error>;

    /// Opens a connection to the settled tables. If it `replaces` one with the same `tag`, whatever
    /// that one is still doing at the server is ended.
    async fn connect(&self, tag: u64, replaces: bool) -> Result<Box<dyn Connection>, Fault>;

    /// Opens a connection to tables that it neither creates nor migrates, and gives their format.
    async fn connect_as_found(&self) -> Result<(Box<dyn Connection>, i64), Fault>;

    /// Names this process's handlers' transactions at the server, in 31 bits. Workers' tokens begin
    /// with it, so that the transactions of one that is gone can be found and ended.
    fn owner(&self) -> u32 {
        0
    }

    /// Passes on what other processes [announce](Dialect::announce), for as long as it is polled.
    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str) + Sync));
}

#[async_trait]
pub(crate) trait Connection: Send {
    /// Runs any number of statements, or one that reads a [`bound`](Dialect::bound) table, and
    /// gives the rows of them all.
    async fn run(
        &mut self,
        sql: String,
        bound: Option<&Table<'_>>,
        mode: Mode,
    ) -> Result<Vec<Row>, Fault>;

    /// Ends the transaction that an error has left open, if any.
    async fn roll_back(&mut self) -> Result<(), Fault>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    /// Begins a transaction unless one is open.
    Write,
    /// The same, and then commits it durably.
    Commit,
}

impl dyn Connection + '_ {
    pub(crate) async fn read(&mut self, sql: String) -> Result<Vec<Row>, Fault> {
        self.run(sql, None, Mode::Read).await
    }

    pub(crate) async fn write(&mut self, sql: String) -> Result<Vec<Row>, Fault> {
        self.run(sql, None, Mode::Write).await
    }

    pub(crate) async fn commit(&mut self, sql: String) -> Result<Vec<Row>, Fault> {
        self.run(sql, None, Mode::Commit).await
    }
}

/// A failed call, by what might help.
#[derive(Debug)]
pub(crate) enum Fault {
    /// One request of the batch was refused, and the others may pass without it.
    Refused(Error),
    /// It met a lock, and may pass if it is sent again.
    Locked(Error),
    /// Nothing but a new connection might.
    Broken(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let (Fault::Refused(error) | Fault::Locked(error) | Fault::Broken(error)) = fault;
        error
    }
}

impl From<sqlx::Error> for Fault {
    fn from(error: sqlx::Error) -> Self {
        Self::Broken(failure(error))
    }
}

pub(crate) fn failure(error: sqlx::Error) -> Error {
    let refusal = error.as_database_error();
    let code = refusal.and_then(|refusal| refusal.code());
    // The driver's own text ends in a line number of the server's source code.
    let message = refusal.map_or_else(
        || error.to_string(),
        |refusal| format!("error returned from database: {}", refusal.message()),
    );
    Error::caused(message, code.map(Into::into), error)
}

/// A pool with the settings of `pool`, its `after_connect` included, but outside its limit.
pub(crate) fn beside<DB: sqlx::Database>(
    pool: &Pool<DB>,
    options: <DB::Connection as sqlx::Connection>::Options,
) -> Pool<DB> {
    // Our statements hold ids and errors, which sqlx would log.
    let options = sqlx::ConnectOptions::disable_statement_logging(options);
    let settings = pool.options().clone().min_connections(0);
    settings.connect_lazy_with(options)
}

pub(crate) fn no_tables() -> Error {
    Error::Setup("this database has no tables of limbo-verify".into())
}
