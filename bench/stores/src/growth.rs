//! What a claim costs with ten million ids stored, beside a hundred thousand.

use std::sync::Arc;

use bench_report::Report;
use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use limbo_verify_store::sqlx::{self, AssertSqlSafe};
use limbo_verify_store::{PostgresStore, RedisStore, SqliteStore};
use tempfile::TempDir;

use crate::databases;
use crate::load::{DAY, compare, new_id, repeat};

const FEW: u64 = 100_000;
const MANY: u64 = 10_000_000;

pub(crate) async fn run(report: &mut Report) {
    let dir = tempfile::tempdir().unwrap();
    let (sqlite, postgres, redis) = tokio::join!(
        async { (sqlite(&dir, FEW).await, sqlite(&dir, MANY).await) },
        async { (postgres(FEW).await, postgres(MANY).await) },
        async { (redis(1, FEW).await, redis(2, MANY).await) },
    );
    for (name, (few, many)) in [
        ("SQLite", sqlite),
        ("PostgreSQL", postgres),
        ("Redis", redis),
    ] {
        let found = compare(
            || repeat(vec![few.clone()], claim),
            || repeat(vec![many.clone()], claim),
        )
        .await;
        let (few, many) = (1e6 / found.rates.0, 1e6 / found.rates.1);
        let work = format!("{name} store: a claim among 10M ids, x among 100k");
        report.at_most(
            &work,
            found.ratio,
            2.0,
            &format!("{many:.0} us, {few:.0} us"),
        );
    }
}

async fn claim(store: Arc<dyn Store>) -> Arc<dyn Store> {
    let id = new_id();
    let claim = store.claim(EventKey::new("limbo", None, &id), Token::random(), DAY);
    assert_eq!(claim.await.unwrap(), Claim::Acquired);
    store
}

/// The keys go in in order, which is quick, and spread over the whole range, as hashes are.
async fn sqlite(dir: &TempDir, ids: u64) -> Arc<dyn Store> {
    let pool = databases::sqlite(dir, &ids.to_string()).await;
    let fill = format!(
        "PRAGMA journal_mode = OFF;
         WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n LIMIT {ids})
         INSERT INTO limbo_verify_ids (key, event, expires_at)
         SELECT unhex(printf('%08x%024x', i * 4294967296 / {ids}, i)), zeroblob(54), 4e12 + i FROM n;
         PRAGMA journal_mode = WAL"
    );
    let fill = sqlx::raw_sql(AssertSqlSafe(fill));
    fill.execute(&pool).await.unwrap();
    Arc::new(SqliteStore::new(pool, "bench"))
}

async fn postgres(ids: u64) -> Arc<dyn Store> {
    let pool = databases::postgres(&format!("growth_{ids}")).await;
    let fill = format!(
        "INSERT INTO limbo_verify_ids (key, event, expires_at)
         SELECT int8send(i * 4294967296 / {ids} << 32) || int8send(i), repeat('x', 54)::bytea,
                to_timestamp(4e9::float8 + i)
         FROM (SELECT generate_series(0::bigint, {ids} - 1)) AS n (i)"
    );
    // Left to the server, the last two would run during the measurement.
    for step in [&fill, "VACUUM ANALYZE limbo_verify_ids", "CHECKPOINT"] {
        let step = sqlx::raw_sql(AssertSqlSafe(step));
        step.execute(&pool).await.unwrap();
    }
    Arc::new(PostgresStore::new(pool, "bench"))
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
