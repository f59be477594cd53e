//! `is_healthy` is false within 5 s of a fault, and true again after it.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use limbo_verify::inbox::WorkerBuilder;
use limbo_verify_store::SqlInbox;

use super::operator::Lock;
use super::panics::{Faulty, Mishap};
use super::proxy::Proxy;
use super::service::Runs;
use crate::db::Db;
use crate::events::{ms, until};

on!(sql: it_follows_a_lock, it_follows_a_stalled_worker);
on!(postgres: it_follows_a_database_that_goes_away);

/// Nothing here needs to be quick: it is an answer to a late question that must not be `true`.
async fn follows<T>(inbox: &SqlInbox, begin: impl Future<Output = T>, end: impl AsyncFnOnce(T)) {
    until("health", async || inbox.is_healthy().await).await;
    let fault = begin.await;
    let began = Instant::now();
    until("ill health", async || {
        let asked = began.elapsed();
        let is_healthy = inbox.is_healthy().await;
        assert!(!is_healthy || asked < Duration::from_secs(5), "too late");
        !is_healthy
    })
    .await;
    println!("unhealthy after {:.1?}", began.elapsed());
    tokio::time::sleep(ms(100)).await;
    end(fault).await;
    until("health again", async || inbox.is_healthy().await).await;
}

async fn it_follows_a_lock(db: Db) {
    let tables = ["inbox", "ids", "leases", "records", "effects"];
    join_all(tables.map(async |table| {
        let db = match db.is_sqlite() {
            true => Db::sqlite().await,
            false => Db::postgres().await,
        };
        follows(&db.inbox().await, Lock::tables(&db, &[table]), Lock::end).await;
    }))
    .await;
}

async fn it_follows_a_stalled_worker(db: Db) {
    let inbox = db.inbox().await;
    let queue = Faulty::new(inbox.clone(), Mishap::Stall, 0);
    let worker = WorkerBuilder::new(queue.clone()).state(Runs::default());
    worker.handle(Runs::handle).await.unwrap();
    let stall = async { queue.left.store(100_000, SeqCst) };
    follows(&inbox, stall, async |()| queue.left.store(0, SeqCst)).await;
}

async fn it_follows_a_database_that_goes_away(db: Db) {
    let proxy = Proxy::to(&db.url).await;
    let inbox = SqlInbox::connect(&proxy.url, &db.name).await.unwrap();
    let down = async { proxy.is_down.store(true, SeqCst) };
    follows(&inbox, down, async |()| proxy.is_down.store(false, SeqCst)).await;
    follows(&inbox, async { proxy.silence_connections() }, async |()| {}).await;
}
