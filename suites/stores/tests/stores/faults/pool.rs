//! Handlers' transactions and the app share one pool. SQLite's take nothing from it.

use futures_util::future::join_all;
use limbo_verify_store::PostgresStore;
use limbo_verify_store::sqlx::postgres::PgPoolOptions;

use super::ids;
use super::service::{Runs, Way};
use crate::db::{Db, Pool, SqlStore};
use crate::events::{HOUR, ms, put, settled};

on!(sql: workers_leave_the_app_a_share);
on!(postgres: waiting_for_a_connection_spends_no_attempt);

async fn workers_leave_the_app_a_share(db: Db) {
    for (way, prefix) in [(Way::InTx, "slow1"), (Way::OnceInTx, "slow2")] {
        let (handles, runs) = ([db.sql_store(), db.sql_store()], Runs::default());
        let (inbox, ids) = (handles[0].inbox(), ids(prefix, 40));
        join_all(ids.iter().map(|id| put(inbox, id))).await;
        let workers = join_all(handles.iter().map(|handle| handle.work(way, &runs))).await;
        let share = if db.is_sqlite() { 1 } else { 7 };
        runs.reach(share).await;
        tokio::time::sleep(ms(300)).await;
        assert_eq!(runs.begun().len(), share);

        match &db.pool {
            Pool::Postgres(pool) => {
                let free = join_all([(); 3].map(|()| pool.acquire())).await;
                assert!(free.iter().all(Result::is_ok));
            }
            _ => db.execute("SELECT 1").await,
        }
        runs.release();
        settled(inbox).await;
        join_all(workers.iter().map(|worker| worker.drain())).await;
        assert_eq!(runs.begun(), ids);
    }
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts = 1").await, 80);
}

/// The app holds the whole pool for longer than the pool waits, and than a handler may run.
async fn waiting_for_a_connection_spends_no_attempt(db: Db) {
    let rounds = [
        (Way::InTx, 1000),
        (Way::OnceInTx, 1000),
        (Way::InTx, 30_000),
    ];
    join_all(rounds.map(async |(way, patience)| {
        let pool = PgPoolOptions::new().max_connections(1);
        let pool = pool.acquire_timeout(ms(patience)).connect_lazy(&db.url);
        let (pool, runs) = (pool.unwrap(), Runs::default());
        let mut held = None;
        crate::events::until("a connection", async || {
            held = pool.acquire().await.ok();
            held.is_some()
        })
        .await;
        let name = format!("{way:?}-{patience}");
        let handle = SqlStore::Postgres(PostgresStore::new(pool, &name));
        put(handle.inbox(), &name).await;
        handle.try_work(way, &runs, HOUR, ms(2000)).await.unwrap();
        tokio::time::sleep(ms(3000)).await;
        assert!(runs.begun().is_empty());
        drop(held);
        settled(handle.inbox()).await;
    }))
    .await;
    assert_eq!(db.count("activity").await, 3);
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts = 1").await, 3);
}
