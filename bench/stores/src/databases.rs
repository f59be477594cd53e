//! Empty databases, on the servers that `scripts/with-servers` starts.

use limbo_verify_store::sqlx::postgres::PgPoolOptions;
use limbo_verify_store::sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous,
};
use limbo_verify_store::sqlx::{self, AssertSqlSafe, PgPool, SqlitePool};
use limbo_verify_store::{PostgresStore, SqliteStore};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client};
use tempfile::TempDir;

fn url(variable: &str) -> String {
    std::env::var(variable).expect("run this under scripts/with-servers")
}

/// The pools are set for the plain rows' best speed: no test on acquiring, and for SQLite one
/// connection, so that writers queue instead of sleeping on the lock.
pub(crate) async fn postgres(schema: &str) -> PgPool {
    let url = format!("{}&options[search_path]={schema}", url("TEST_POSTGRES_URL"));
    let pool = PgPoolOptions::new().max_connections(32);
    let pool = pool.test_before_acquire(false).connect(&url).await.unwrap();
    let create = format!("CREATE SCHEMA {schema}; {}", PostgresStore::SCHEMA);
    let create = sqlx::raw_sql(AssertSqlSafe(create));
    create.execute(&pool).await.unwrap();
    pool
}

pub(crate) async fn sqlite(dir: &TempDir, file: &str) -> SqlitePool {
    let options = SqliteConnectOptions::new()
        .filename(dir.path().join(file))
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Full);
    let pool = SqlitePoolOptions::new().max_connections(1);
    let pool = pool.test_before_acquire(false).connect_with(options);
    let pool = pool.await.unwrap();
    let create = sqlx::raw_sql(SqliteStore::SCHEMA);
    create.execute(&pool).await.unwrap();
    pool
}

/// Also gives the server one setting.
pub(crate) async fn redis(database: u8, setting: [&str; 2]) -> (Client, MultiplexedConnection) {
    let client = Client::open(format!("{}/{database}", url("TEST_REDIS_URL"))).unwrap();
    let patient = AsyncConnectionConfig::new().set_response_timeout(None);
    let connection = client.get_multiplexed_async_connection_with_config(&patient);
    let mut connection = connection.await.unwrap();
    let mut config = redis::cmd("CONFIG");
    let config = config.arg("SET").arg(&setting);
    config.exec_async(&mut connection).await.unwrap();
    (client, connection)
}
