//! Our statements on PostgreSQL, sent through sqlx with no worker around them.

use std::hint::black_box;
use std::time::Instant;

use futures_util::future::join_all;
use limbo_verify::{Event, Labyrinthe};
use limbo_verify_store::sqlx::{self, AssertSqlSafe, Executor, PgPool, Row};

use super::campaign::Campaign;
use super::work::{GUARDED_UPSERT, Tally};
use super::{POOL, Role, Trial, deliver};
use crate::databases::{CALLERS, postgres};
use crate::rounds::per_second;

/// The handlers' share of the pool.
const TRANSACTIONS: usize = POOL as usize * 3 / 4;
const DRAINERS: usize = 2;

impl Trial<'_> {
    /// Accepts one campaign, while the two messages of `in_tx` are sent for each event of another.
    /// Those are not leased, read, decoded or logged. With no status to go by, the upsert is the
    /// rival's.
    pub async fn bare_accept_and_upsert(self) -> f64 {
        let (events, arriving) = (self.campaign.len(), Campaign::of(self.campaign.len()));
        let receiver = self.open(&Tally::of(0)).await;
        receiver.start(Role::Receiver).await;
        deliver(&receiver, &self.campaign, 1 << 10).await;
        let pool = postgres(&self.database.url, POOL).await;
        let handler = |first: usize| {
            let (pool, all) = (pool.clone(), self.campaign.deliveries.clone());
            tokio::spawn(async move {
                let mut tx = pool.begin().await.unwrap();
                for place in (first..events).step_by(TRANSACTIONS) {
                    let upsert = sqlx::query(GUARDED_UPSERT).bind(&all[place].message);
                    tx.execute(upsert.bind(all[place].status)).await.unwrap();
                    let finish = format!(
                        "CALL limbo_verify_finish('public', {place} + 1, 0, '', 1000000); COMMIT; BEGIN"
                    );
                    let finish = sqlx::raw_sql(AssertSqlSafe(finish));
                    tx.execute(finish).await.unwrap();
                }
            })
        };
        let began = Instant::now();
        let handlers = join_all((0..TRANSACTIONS).map(handler));
        tokio::join!(handlers, deliver(&receiver, &arriving, CALLERS));
        let rate = per_second(events, began);
        receiver.stop().await;
        self.work.check(self.database, &self.campaign).await;
        self.end_bare(&pool).await;
        rate
    }

    /// Each connection finishes a batch, leases the next, and reads it. Bodies are decoded. No
    /// history is, no handler is run, and nothing is logged.
    pub async fn bare_drain(self) -> f64 {
        self.store_backlog().await;
        let pool = postgres(&self.database.url, DRAINERS as u32).await;
        let began = Instant::now();
        join_all((0..DRAINERS).map(|worker| tokio::spawn(drain(pool.clone(), worker)))).await;
        let rate = per_second(self.campaign.len(), began);
        self.end_bare(&pool).await;
        rate
    }

    async fn end_bare(&self, pool: &PgPool) {
        pool.close().await;
        let done = "SELECT count(*) FROM limbo_verify_inbox WHERE state = 'done'";
        assert_eq!(self.database.number(done).await, self.campaign.len());
    }
}

async fn drain(pool: PgPool, worker: usize) {
    const READ: &str = "
        SELECT number, body, version, replays, record_lock, events, tenant, id, kind, attempts, crash,
               retention, record, history, (SELECT token FROM limbo_verify_ids WHERE key = event.key)
        FROM limbo_verify_inbox AS event LEFT JOIN limbo_verify_records AS known ON known.key = record_key
        WHERE number = ANY (ARRAY(SELECT unnest(numbers) FROM limbo_verify_leases WHERE worker = $1))";
    const BY_INDEX: &str = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off;
                            SET enable_hashjoin = off; SET enable_mergejoin = off";
    let mut connection = pool.acquire().await.unwrap();
    connection.execute(BY_INDEX).await.unwrap();
    let mut numbers: Vec<i64> = Vec::new();
    loop {
        let list = format!("{numbers:?}").replace('[', "{").replace(']', "}");
        let write = format!(
            "UPDATE limbo_verify_inbox SET state = 'done', version = version + 1, attempts = 1,
                 finished_at = now(), due_at = now() + interval '7 days' WHERE number = ANY ('{list}');
             SELECT pg_advisory_xact_lock(1);
             DELETE FROM limbo_verify_leases WHERE worker = {worker};
             INSERT INTO limbo_verify_leases (queue, worker, part, expires_at, numbers, locks)
             SELECT 0, {worker}, 1, now(), array_agg(number), array_agg(record_lock) FROM (
                 SELECT number, record_lock FROM limbo_verify_inbox
                 WHERE queue = (SELECT queue FROM limbo_verify_inbox WHERE number = 1)
                   AND state = 'queued' AND lane = 0 AND due_at <= now()
                   AND number NOT IN (SELECT unnest(numbers) FROM limbo_verify_leases)
                   AND record_lock NOT IN (SELECT unnest(locks) FROM limbo_verify_leases)
                 ORDER BY due_at, number LIMIT 2048) AS head"
        );
        let write = sqlx::raw_sql(AssertSqlSafe(write));
        connection.execute(write).await.unwrap();
        let rows = connection.fetch_all(sqlx::query(READ).bind(worker as i64));
        let read = rows.await.unwrap().into_iter().map(|row| {
            black_box(Event::<Labyrinthe>::from_trusted(row.get::<Vec<u8>, _>(1)).unwrap());
            row.get::<i64, _>(0)
        });
        numbers = read.collect();
        if numbers.is_empty() {
            return;
        }
    }
}
