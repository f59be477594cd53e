//! A claim and a done mark for each event, from 64 callers.

use std::sync::Arc;

use bench_report::Report;
use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use limbo_verify_store::sqlx::{self, PgPool};
use limbo_verify_store::{PostgresStore, RedisStore};
use redis::aio::MultiplexedConnection;

use crate::databases;
use crate::load::{CALLERS, DAY, compare, new_id, repeat};

pub(crate) async fn run(report: &mut Report) {
    let pool = databases::postgres("ids").await;
    let table = "CREATE TABLE plain (id text PRIMARY KEY, token bigint, expires_at timestamptz);
                 CREATE INDEX ON plain (expires_at)";
    sqlx::raw_sql(table).execute(&pool).await.unwrap();
    let store: Arc<dyn Store> = Arc::new(PostgresStore::new(pool.clone(), "bench"));
    let found = compare(
        || repeat(vec![store.clone(); CALLERS], ours),
        || repeat(vec![pool.clone(); CALLERS], plain_postgres),
    )
    .await;
    let work = "PostgreSQL store: claim and complete, x plain";
    report.at_least(work, found.ratio, 2.0, &found.beside_plain());
    pool.close().await;

    // The first is Redis's default, once its log is on.
    for sync in ["everysec", "always"] {
        let (client, connection) = databases::redis(0, ["appendfsync", sync]).await;
        let store: Arc<dyn Store> = Arc::new(RedisStore::new(client, "bench"));
        let found = compare(
            || repeat(vec![store.clone(); CALLERS], ours),
            || repeat(vec![connection.clone(); CALLERS], plain_redis),
        )
        .await;
        let work = format!("Redis store, fsync {sync}: claim and complete, x plain");
        report.at_least(&work, found.ratio, 2.0, &found.beside_plain());
    }
}

async fn ours(store: Arc<dyn Store>) -> Arc<dyn Store> {
    let id = new_id();
    let key = EventKey::new("limbo", None, &id);
    let claim = store.claim(key, Token::random(), DAY).await;
    assert_eq!(claim.unwrap(), Claim::Acquired);
    store.complete(key, DAY).await.unwrap();
    store
}

async fn plain_postgres(pool: PgPool) -> PgPool {
    const CLAIM: &str = "
        INSERT INTO plain VALUES ($1, $2, now() + interval '1 day') ON CONFLICT (id)
        DO UPDATE SET token = $2, expires_at = excluded.expires_at WHERE plain.expires_at <= now()";
    const COMPLETE: &str = "
        INSERT INTO plain VALUES ($1, NULL, now() + interval '1 day') ON CONFLICT (id)
        DO UPDATE SET token = NULL, expires_at = excluded.expires_at";
    let (id, token) = (new_id(), Token::random().get().cast_signed());
    let claim = sqlx::query(CLAIM).bind(&id).bind(token).execute(&pool);
    assert_eq!(claim.await.unwrap().rows_affected(), 1);
    sqlx::query(COMPLETE).bind(id).execute(&pool).await.unwrap();
    pool
}

/// On a multiplexed connection, which already pipelines the callers' commands.
async fn plain_redis(mut connection: MultiplexedConnection) -> MultiplexedConnection {
    let (key, day) = (format!("bench:limbo:{}", new_id()), DAY.as_secs());
    let mut claim = redis::cmd("SET");
    claim.arg(&key).arg(Token::random().get()).arg("NX");
    let claim = claim.arg("EX").arg(day).query_async(&mut connection).await;
    assert_eq!(claim, Ok(true));
    let mut complete = redis::cmd("SET");
    complete.arg(key).arg("done").arg("EX").arg(day);
    complete.exec_async(&mut connection).await.unwrap();
    connection
}
