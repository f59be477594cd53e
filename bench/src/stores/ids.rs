//! A claim and a done mark for each event, from 64 callers.

use std::sync::Arc;

use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use limbo_verify_store::sqlx::{self, PgPool};
use limbo_verify_store::{PostgresStore, RedisStore};
use redis::aio::MultiplexedConnection;

use super::{DAY, ROUNDS, new_id, repeat};
use crate::databases::{self, CALLERS, Database, Engine};
use crate::report::Report;
use crate::rounds::Rounds;

pub async fn rows(report: &mut Report) {
    let work = "PostgreSQL store: claim and complete / plain";
    if report.wants(work) {
        let database = Database::new(Engine::Postgres).await;
        let table =
            "CREATE TABLE plain (id text PRIMARY KEY, token bigint, expires_at timestamptz);
                     CREATE INDEX ON plain (expires_at)";
        database.run(table).await;
        let pool = databases::postgres(&database.url, 32).await;
        let store = PostgresStore::new(pool.clone(), "bench");
        let found = beside(store, pool, plain_postgres).await;
        report.at_least(
            work,
            found.ratio(0, 1),
            2.0,
            &found.rates(&["ours", "plain"]),
        );
        database.remove().await;
    }

    // The first is Redis's default, once its log is on.
    for sync in ["everysec", "always"] {
        let work = format!("Redis store, fsync {sync}: claim and complete / plain");
        if report.wants(&work) {
            let (client, connection) = databases::redis(0, ["appendfsync", sync]).await;
            let found = beside(RedisStore::new(client, "bench"), connection, plain_redis).await;
            report.figure(&work, found.ratio(0, 1), &found.rates(&["ours", "plain"]));
        }
    }
}

async fn beside<S, F>(store: impl Store, server: S, plain: fn(S) -> F) -> Rounds
where
    S: Clone + Send + 'static,
    F: Future<Output = S> + Send + 'static,
{
    store.prepare().await.unwrap();
    let store: Arc<dyn Store> = Arc::new(store);
    Rounds::of(ROUNDS, &[true, false], async |is_ours| match is_ours {
        true => repeat(vec![store.clone(); CALLERS], ours).await,
        false => repeat(vec![server.clone(); CALLERS], plain).await,
    })
    .await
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
