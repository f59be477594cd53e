//! What a claim costs with ten million ids stored, beside a hundred thousand.

use std::sync::Arc;

use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use limbo_verify_store::{PostgresStore, RedisStore, SqliteStore};

use super::{DAY, ROUNDS, new_id, repeat};
use crate::databases::{self, Database, Engine};
use crate::report::Report;
use crate::rounds::Rounds;

const FEW: u64 = 100_000;
const MANY: u64 = 10_000_000;

pub async fn rows(report: &mut Report) {
    let work = |name| format!("{name} store: a claim among 10M ids / among 100k");
    for engine in Engine::BOTH {
        if report.wants(&work(engine.name())) {
            let (few, many) = (Database::new(engine).await, Database::new(engine).await);
            let stores = match engine {
                Engine::Postgres => [postgres(&few, FEW).await, postgres(&many, MANY).await],
                Engine::Sqlite => [sqlite(&few, FEW).await, sqlite(&many, MANY).await],
            };
            row(report, &work(engine.name()), stores).await;
            few.remove().await;
            many.remove().await;
        }
    }
    if report.wants(&work("Redis")) {
        row(
            report,
            &work("Redis"),
            [redis(1, FEW).await, redis(2, MANY).await],
        )
        .await;
    }
}

async fn row(report: &mut Report, work: &str, stores: [Arc<dyn Store>; 2]) {
    let found = Rounds::of(ROUNDS, &stores, async |store| {
        1e6 / repeat(vec![store.clone()], claim).await
    })
    .await;
    let detail = format!("{:.0} us, {:.0} us", found.median(1), found.median(0));
    report.at_most(work, found.ratio(1, 0), 2.0, &detail);
}

async fn claim(store: Arc<dyn Store>) -> Arc<dyn Store> {
    let id = new_id();
    let claim = store.claim(EventKey::new("limbo", None, &id), Token::random(), DAY);
    assert_eq!(claim.await.unwrap(), Claim::Acquired);
    store
}

/// The keys go in in order, which is quick, and spread over the whole range, as hashes are.
async fn sqlite(database: &Database, ids: u64) -> Arc<dyn Store> {
    database.run(SqliteStore::SCHEMA).await;
    let fill = format!(
        "PRAGMA journal_mode = OFF;
         WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {ids})
         INSERT INTO limbo_verify_ids (key, event, expires_at)
         SELECT unhex(printf('%08x%024x', i * 4294967296 / {ids}, i)), zeroblob(54), 4e12 + i FROM n;
         PRAGMA journal_mode = WAL"
    );
    database.run(&fill).await;
    Arc::new(SqliteStore::connect(&database.url, "bench").await.unwrap())
}

async fn postgres(database: &Database, ids: u64) -> Arc<dyn Store> {
    database.run(PostgresStore::SCHEMA).await;
    let fill = format!(
        "INSERT INTO limbo_verify_ids (key, event, expires_at)
         SELECT int8send(i * 4294967296 / {ids} << 32) || int8send(i), repeat('x', 54)::bytea,
                to_timestamp(4e9::float8 + i)
         FROM (SELECT generate_series(0::bigint, {ids} - 1)) AS n (i)"
    );
    database.run(&fill).await;
    database.settle().await;
    Arc::new(
        PostgresStore::connect(&database.url, "bench")
            .await
            .unwrap(),
    )
}

async fn redis(database: u8, ids: u64) -> Arc<dyn Store> {
    const FILL: &str = "for i = ARGV[1], ARGV[1] + ARGV[2] - 1 do
        redis.call('SET', 'limbo-verify:5:bench:5:limbo:-:' .. i, 'done', 'EX', '86400') end";
    let (client, mut connection) = databases::redis(database, ["appendonly", "no"]).await;
    for first in (0..ids).step_by(FEW as usize) {
        let mut fill = redis::cmd("EVAL");
        let fill = fill.arg(FILL).arg(0).arg(first).arg(FEW);
        fill.exec_async(&mut connection).await.unwrap();
    }
    Arc::new(RedisStore::new(client, "bench"))
}
