//! Empty databases, on the servers that `scripts/with-servers` starts.

use std::str::FromStr;

use futures_util::future::try_join_all;
use limbo_verify_store::sqlx::pool::PoolOptions;
use limbo_verify_store::sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous,
};
use limbo_verify_store::sqlx::{self, AssertSqlSafe, PgPool, SqlitePool};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use tempfile::TempDir;

pub const CALLERS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Postgres,
    Sqlite,
}

impl Engine {
    pub const BOTH: [Self; 2] = [Self::Postgres, Self::Sqlite];

    pub fn name(self) -> &'static str {
        ["PostgreSQL", "SQLite"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub enum Pool {
    Postgres(PgPool),
    Sqlite(SqlitePool),
}

/// `$body`, on whichever kind of pool it is.
macro_rules! either {
    ($any:expr, $pool:ident => $body:expr) => {
        match $any {
            $crate::databases::Pool::Postgres($pool) => $body,
            $crate::databases::Pool::Sqlite($pool) => $body,
        }
    };
}
pub(crate) use either;

impl Pool {
    pub async fn open(url: &str, size: u32) -> Self {
        match url.starts_with("sqlite:") {
            true => Self::Sqlite(sqlite(url, size).await),
            false => Self::Postgres(postgres(url, size).await),
        }
    }

    pub async fn close(&self) {
        either!(self, pool => pool.close().await);
    }

    async fn run(&self, sql: &str) {
        either!(self, pool => _ = sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.unwrap());
    }
}

pub async fn postgres(url: &str, size: u32) -> PgPool {
    filled(url.parse().unwrap(), size).await
}

/// Every commit is synced, as ours are.
pub async fn sqlite(url: &str, size: u32) -> SqlitePool {
    let options = SqliteConnectOptions::from_str(url)
        .unwrap()
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full);
    filled(options, size).await
}

/// A pool at its best: every connection is open, and none is tested when it is acquired.
async fn filled<D: sqlx::Database>(
    options: <D::Connection as sqlx::Connection>::Options,
    size: u32,
) -> sqlx::Pool<D> {
    let pool = PoolOptions::new()
        .max_connections(size)
        .test_before_acquire(false);
    let pool = pool.connect_with(options).await.unwrap();
    try_join_all((0..size).map(|_| pool.acquire()))
        .await
        .unwrap();
    pool
}

/// A new database, with one connection for setting up and watching.
pub struct Database {
    pub engine: Engine,
    pub url: String,
    watcher: Pool,
    name: String,
    _folder: TempDir,
}

impl Database {
    pub async fn new(engine: Engine) -> Self {
        let (name, folder) = (
            format!("bench_{:x}", fastrand::u64(..)),
            TempDir::new().unwrap(),
        );
        let url = match engine {
            Engine::Sqlite => format!("sqlite:{}", folder.path().join(&name).display()),
            Engine::Postgres => {
                on_server(&format!("CREATE DATABASE {name}")).await;
                url("TEST_POSTGRES_URL").replace("/postgres?", &format!("/{name}?"))
            }
        };
        let watcher = Pool::open(&url, 1).await;
        Self {
            engine,
            url,
            watcher,
            name,
            _folder: folder,
        }
    }

    pub async fn run(&self, sql: &str) {
        self.watcher.run(sql).await;
    }

    /// The one 64-bit integer that `sql` selects.
    pub async fn number(&self, sql: &str) -> usize {
        let sql = AssertSqlSafe(sql);
        let number: i64 =
            either!(&self.watcher, pool => sqlx::query_scalar(sql).fetch_one(pool).await.unwrap());
        number.try_into().unwrap()
    }

    /// The upkeep that follows a bulk load. Left to the server, it would run in a measurement.
    pub async fn settle(&self) {
        if self.engine == Engine::Postgres {
            self.run("VACUUM ANALYZE").await;
            self.run("CHECKPOINT").await;
        }
    }

    /// Leaves no vacuum or unwritten page to slow the next round.
    pub async fn remove(self) {
        self.watcher.close().await;
        if self.engine == Engine::Postgres {
            on_server(&format!("DROP DATABASE {} WITH (FORCE)", self.name)).await;
        }
    }
}

async fn on_server(sql: &str) {
    let pool = Pool::open(&url("TEST_POSTGRES_URL"), 1).await;
    pool.run(sql).await;
    pool.close().await;
}

fn url(variable: &str) -> String {
    std::env::var(variable).expect("run this under scripts/with-servers")
}

/// Also gives the server one setting.
pub async fn redis(database: u8, setting: [&str; 2]) -> (Client, MultiplexedConnection) {
    let client = Client::open(format!("{}/{database}", url("TEST_REDIS_URL"))).unwrap();
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&patient);
    let mut connection = connection.await.unwrap();
    let mut config = redis::cmd("CONFIG");
    let config = config.arg("SET").arg(&setting);
    config.exec_async(&mut connection).await.unwrap();
    (client, connection)
}
