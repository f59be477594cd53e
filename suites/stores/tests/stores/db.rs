//! A database of its own for each test.

use std::path::{Path, PathBuf};
use std::time::Duration;

use limbo_verify::{Event, Labyrinthe};
use limbo_verify_store::sqlx::{self, AssertSqlSafe, PgConnection, SqliteConnection};
use limbo_verify_store::{AnyStore, PostgresStore, SqlInbox, SqliteStore, TxError};
use redis::AsyncTypedCommands;
use tempfile::TempDir;

pub(crate) struct Db {
    pub(crate) url: String,
    /// The endpoint's name. On Redis it is all that keeps tests apart.
    pub(crate) name: String,
    pub(crate) pool: Pool,
    pub(crate) dir: TempDir,
}

#[derive(Clone)]
pub(crate) enum Pool {
    Sqlite(sqlx::SqlitePool),
    Postgres(sqlx::PgPool),
    Redis(Box<redis::Client>),
}

pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

pub(crate) fn authority() -> PathBuf {
    Path::new(&variable("TEST_SERVERS")).join("ca.pem")
}

/// Runs the same code on either kind of SQL pool.
macro_rules! either {
    ($db:expr, $pool:ident => $body:expr) => {
        match &$db.pool {
            Pool::Sqlite($pool) => $body,
            Pool::Postgres($pool) => $body,
            Pool::Redis(_) => unreachable!("Redis has no SQL"),
        }
    };
}

impl Db {
    pub(crate) async fn sqlite() -> Self {
        let dir = TempDir::new().unwrap();
        let url = format!("sqlite:{}", dir.path().join("test.db").display());
        let pool = sqlx::SqlitePool::connect(&format!("{url}?mode=rwc")).await;
        let db = Self::new(url, Pool::Sqlite(pool.unwrap()), dir);
        db.execute("PRAGMA journal_mode = WAL").await;
        db.with_activity().await
    }

    pub(crate) async fn postgres() -> Self {
        Self::postgres_at(&variable("TEST_POSTGRES_URL")).await
    }

    pub(crate) async fn postgres_at(url: &str) -> Self {
        let schema = format!("test_{}", fastrand::u64(..));
        let url = format!("{url}&options[search_path]={schema}");
        let pool = sqlx::PgPool::connect(&url).await.unwrap();
        let db = Self::new(url, Pool::Postgres(pool), TempDir::new().unwrap());
        db.execute(&format!("CREATE SCHEMA {schema}")).await;
        db.with_activity().await
    }

    /// A whole new database beside this schema, to count its backends or change its defaults. A
    /// file is one already.
    pub(crate) async fn apart(self) -> Self {
        let Some((server, _)) = self.url.split_once("/postgres?") else {
            return self;
        };
        let name = format!("test_{}", fastrand::u64(..));
        self.execute(&format!("CREATE DATABASE {name}")).await;
        let url = format!("{server}/{name}?sslmode=disable");
        let pool = sqlx::PgPool::connect(&url).await.unwrap();
        let db = Self::new(url, Pool::Postgres(pool), self.dir);
        db.with_activity().await
    }

    pub(crate) async fn redis() -> Self {
        Self::redis_at(&variable("TEST_REDIS_URL"))
    }

    pub(crate) fn redis_at(url: &str) -> Self {
        let client = Pool::Redis(redis::Client::open(url).unwrap().into());
        Self::new(url.into(), client, TempDir::new().unwrap())
    }

    fn new(url: String, pool: Pool, dir: TempDir) -> Self {
        let name = format!("test-{}", fastrand::u64(..));
        Self {
            url,
            name,
            pool,
            dir,
        }
    }

    /// The table has no unique key, so that an effect that is repeated shows.
    async fn with_activity(self) -> Self {
        let table = "CREATE TABLE activity (event_id text NOT NULL, kind text NOT NULL)";
        self.execute(table).await;
        self
    }

    pub(crate) fn is_sqlite(&self) -> bool {
        matches!(self.pool, Pool::Sqlite(_))
    }

    pub(crate) async fn store(&self) -> AnyStore {
        AnyStore::connect(&self.url, &self.name).await.unwrap()
    }

    pub(crate) async fn inbox(&self) -> SqlInbox {
        SqlInbox::connect(&self.url, &self.name).await.unwrap()
    }

    pub(crate) fn sql_store(&self) -> SqlStore {
        match self.pool.clone() {
            Pool::Sqlite(pool) => SqlStore::Sqlite(SqliteStore::new(pool, &self.name)),
            Pool::Postgres(pool) => SqlStore::Postgres(PostgresStore::new(pool, &self.name)),
            Pool::Redis(_) => unreachable!("Redis has no SQL"),
        }
    }

    pub(crate) async fn execute(&self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        either!(self, pool => drop(sql.execute(pool).await.unwrap()));
    }

    /// The number of rows in `FROM rows`.
    pub(crate) async fn count(&self, rows: &str) -> i64 {
        let sql = AssertSqlSafe(format!("SELECT count(*) FROM {rows}"));
        either!(self, pool => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap())
    }

    /// The ids in `activity`, sorted.
    pub(crate) async fn effects(&self) -> Vec<String> {
        let sql = "SELECT event_id FROM activity";
        let mut ids: Vec<String> =
            either!(self, pool => sqlx::query_scalar(sql).fetch_all(pool).await.unwrap());
        ids.sort();
        ids
    }

    /// Moves every stored time back, which is the same as moving the database's clock on.
    pub(crate) async fn jump(&self, by: Duration) {
        let millis = by.as_millis();
        let span = match &self.pool {
            Pool::Sqlite(_) => millis.to_string(),
            Pool::Postgres(_) => format!("interval '{} seconds'", by.as_secs()),
            Pool::Redis(client) => {
                return jump_keys(connection(client).await, &self.name, by).await;
            }
        };
        self.execute(&format!(
            "UPDATE limbo_verify_ids SET expires_at = expires_at - {span};
             UPDATE limbo_verify_effects SET expires_at = expires_at - {span};
             UPDATE limbo_verify_leases SET expires_at = expires_at - {span};
             UPDATE limbo_verify_inbox SET due_at = due_at - {span}, finished_at = finished_at - {span}"
        ))
        .await;
    }
}

pub(crate) async fn connection(client: &redis::Client) -> redis::aio::MultiplexedConnection {
    let config = redis::AsyncConnectionConfig::new().set_connection_timeout(None);
    let config = config.set_response_timeout(None);
    client
        .get_multiplexed_async_connection_with_config(&config)
        .await
        .unwrap()
}

pub(crate) async fn jump_keys(mut redis: impl AsyncTypedCommands, name: &str, by: Duration) {
    for key in redis.keys(format!("*:{name}:*")).await.unwrap() {
        let left = redis.pttl(&key).await.unwrap().raw() as i64;
        let left = left - by.as_millis() as i64;
        redis.pexpire(&key, left).await.unwrap();
    }
}

#[derive(Clone)]
pub(crate) enum SqlStore {
    Sqlite(SqliteStore),
    Postgres(PostgresStore),
}

impl SqlStore {
    /// Inserts the event's id into `activity` through `once_in_tx`, and then does as `after` says.
    pub(crate) async fn record(
        self,
        event: Event<Labyrinthe>,
        after: After,
    ) -> Result<(), TxError<sqlx::Error>> {
        macro_rules! handler {
            ($connection:ty) => {
                async move |event: Event<Labyrinthe>, tx: &mut $connection| {
                    let insert = "INSERT INTO activity (event_id, kind) VALUES ($1, '')";
                    sqlx::query(insert).bind(event.id).execute(&mut *tx).await?;
                    match after {
                        After::Succeed => {}
                        After::Fail => return Err(sqlx::Error::RowNotFound),
                        After::Hang(begun) => {
                            begun.send(()).unwrap();
                            std::future::pending().await
                        }
                        After::Ignore(sql) => {
                            let _ = sqlx::query(sql).execute(&mut *tx).await;
                            let _ = sqlx::query(insert).bind("after").execute(tx).await;
                        }
                        After::Require(sql) => drop(sqlx::query(sql).fetch_one(tx).await?),
                        After::UndoNested => {
                            let mut nested = sqlx::Connection::begin(tx).await?;
                            sqlx::query(insert).bind("x").execute(&mut *nested).await?;
                            nested.rollback().await?;
                        }
                    }
                    Ok(())
                }
            };
        }
        match self {
            Self::Sqlite(store) => store.once_in_tx(event, handler!(SqliteConnection)).await,
            Self::Postgres(store) => store.once_in_tx(event, handler!(PgConnection)).await,
        }
    }
}

pub(crate) enum After {
    Succeed,
    Fail,
    Hang(tokio::sync::oneshot::Sender<()>),
    /// Runs a statement, and then inserts `after`, ignoring the errors of both.
    Ignore(&'static str),
    /// Fails unless a query gives a row.
    Require(&'static str),
    UndoNested,
}
