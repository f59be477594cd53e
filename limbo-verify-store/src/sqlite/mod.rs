//! SQLite: one file, shared by any number of processes on one machine.

mod connection;
mod file;
mod transaction;

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::receiver::async_trait;
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tokio::sync::{Mutex, OnceCell};

use self::connection::{Session, Turns};
use self::file::File;
use self::transaction::Batch;
use crate::Error;
use crate::driver::Backend;
use crate::sql::{
    Connection, Database, Dialect, Fault, Migration, Mode, SqlStore, check_format, no_tables,
    pending,
};

/// The longest that start-up waits for another process's write, which may be a migration.
const PATIENCE: Duration = Duration::from_secs(600);
/// Longer than SQLite's own waiting goes between tries for the lock.
const TURN: Duration = Duration::from_millis(150);

/// One endpoint in an SQLite file, which the processes of one machine can share. [`SqlStore`] has
/// its methods.
///
/// ```no_run
/// use limbo_verify::{Limbo, Receiver, Verifier};
/// use limbo_verify_store::SqliteStore;
///
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let store = SqliteStore::connect("sqlite:webhooks.db", "billing").await?;
/// let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, store).await?;
/// # Ok(()) }
/// ```
pub type SqliteStore<S = ()> = SqlStore<Sqlite, S>;

impl SqliteStore {
    /// The SQL that creates the tables, for those who apply it themselves.
    pub const MIGRATIONS: &[Migration] = &[
        Migration {
            file: "sql/sqlite/0001_ids_and_inbox.sql",
            sql: Self::SCHEMA,
        },
        Migration {
            file: "sql/sqlite/0002_history_and_records.sql",
            sql: include_str!("../../sql/sqlite/0002_history_and_records.sql"),
        },
    ];

    /// The first [migration](Self::MIGRATIONS), which is the only one that is safe to run again.
    /// The store applies any that are missing.
    pub const SCHEMA: &str = include_str!("../../sql/sqlite/0001_ids_and_inbox.sql");

    /// A store in the file that `pool` opens. `name` is the endpoint's.
    ///
    /// Its commits are durable whatever the pool's settings say. It leaves the file's journal mode
    /// alone; WAL suits it best. A handler's transaction holds the file's only write lock: keep it
    /// short, and write through the connection given and no other.
    pub fn new(pool: SqlitePool, name: &str) -> Self {
        let database = Sqlite {
            pool,
            file: OnceCell::new(),
            turns: Arc::default(),
            batch: Arc::default(),
        };
        Self::on(database, name)
    }

    /// Opens `sqlite:PATH` in WAL mode, and creates the file and tables if they are missing.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let store = Self::new(pool(url, true)?, name);
        store.prepare_tables().await?;
        Ok(store)
    }
}

/// The database of a [`SqliteStore`].
#[derive(Debug)]
pub struct Sqlite {
    pool: SqlitePool,
    /// The first connection stays open, so that SQLite never has cause to replace the file's log.
    file: OnceCell<(File, Mutex<Session>)>,
    turns: Arc<Mutex<Turns>>,
    /// SQLite has one writer at a time, so one connection serves every handler's transaction.
    batch: Arc<Mutex<Batch>>,
}

pub(crate) fn pool(url: &str, may_create: bool) -> Result<SqlitePool, Error> {
    let options = SqliteConnectOptions::from_str(&Backend::Sqlite.url(url)?);
    let options = options.map_err(|cause| Backend::Sqlite.bad_url(cause))?;
    Ok(SqlitePool::connect_lazy_with(match may_create {
        true => options
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal),
        false => options.create_if_missing(false),
    }))
}

impl Sqlite {
    async fn file(&self, may_create: bool) -> Result<&File, Error> {
        let settle = async {
            let options = (*self.pool.connect_options()).clone();
            let is_new = is_new(&options, may_create)?;
            let mut session = Session::open(self, options).await?;
            if is_new {
                session.file.make_private()?;
            }
            migrate(&mut session, may_create).await?;
            session.file.check()?;
            Ok::<_, Fault>((File::at(session.file.path.clone()), Mutex::new(session)))
        };
        let locked = |_| Error::database(format!("the file stayed locked for {PATIENCE:?}"));
        let settle = async {
            Ok::<_, Error>(
                tokio::time::timeout(PATIENCE, settle)
                    .await
                    .map_err(locked)??,
            )
        };
        Ok(&self.file.get_or_try_init(|| settle).await?.0)
    }

    /// A connection to the file that was there at the start, or none.
    async fn session(&self) -> Result<Session, Fault> {
        let file = self.file(true).await?;
        file.check()?;
        let options = (*self.pool.connect_options())
            .clone()
            .create_if_missing(false);
        let mut session = Session::open(self, options.filename(&file.path)).await?;
        file.check()?;
        check_format(
            SqliteStore::MIGRATIONS,
            format(&mut session, Mode::Read).await?,
        )?;
        Ok(session)
    }
}

fn is_new(options: &SqliteConnectOptions, may_create: bool) -> Result<bool, Error> {
    let path = options.get_filename();
    match path.exists() {
        false if !may_create => Err(Error::Setup(format!("there is no file {path:?}"))),
        exists => Ok(!exists),
    }
}

/// Each migration is one transaction, so a kill leaves all of it or none.
async fn migrate(session: &mut Session, may_create: bool) -> Result<(), Fault> {
    let found = format(session, Mode::Read).await?;
    if found == 0 && !may_create {
        return Err(no_tables().into());
    }
    for migration in pending(SqliteStore::MIGRATIONS, found)? {
        // Building an index locks the file. Running replicas get a turn after each that can go ahead.
        let is_index = |line: &&str| line.starts_with("CREATE INDEX IF NOT EXISTS");
        for index in migration.sql.lines().filter(is_index).filter(|_| found > 0) {
            session.run(index.into(), None, Mode::Commit).await?;
            tokio::time::sleep(TURN).await;
        }
        // Another process may have been first to the lock.
        let next = pending(SqliteStore::MIGRATIONS, format(session, Mode::Write).await?)?.first();
        session
            .run(next.map_or("", |next| next.sql).into(), None, Mode::Commit)
            .await?;
    }
    Ok(())
}

async fn format(session: &mut Session, mode: Mode) -> Result<i64, Fault> {
    let exists = "SELECT 1 FROM sqlite_schema WHERE name = 'limbo_verify_format'";
    if session.run(exists.into(), None, mode).await?.is_empty() {
        return Ok(0);
    }
    let format = "SELECT max(version) FROM limbo_verify_format";
    session
        .run(format.into(), None, mode)
        .await?
        .remove(0)
        .next()
}

#[async_trait]
impl Database for Sqlite {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    async fn settle(&self, may_create: bool) -> Result<&str, Error> {
        Ok(&self.file(may_create).await?.path)
    }

    async fn connect(&self, _: u64, _: bool) -> Result<Box<dyn Connection>, Fault> {
        Ok(Box::new(self.session().await?))
    }

    async fn connect_as_found(&self) -> Result<(Box<dyn Connection>, i64), Fault> {
        let options = (*self.pool.connect_options()).clone();
        is_new(&options, false)?;
        let mut session = Session::open(self, options).await?;
        let found = format(&mut session, Mode::Read).await?;
        if found == 0 {
            return Err(no_tables().into());
        }
        pending(SqliteStore::MIGRATIONS, found)?;
        Ok((Box::new(session), found))
    }

    async fn listen(&self, _: &(dyn for<'a> Fn(&'a str) + Sync)) {}
}
