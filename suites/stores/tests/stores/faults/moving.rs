//! A service moves between the inbox and a store of the same name, with old workers still running.

use futures_util::future::join_all;
use limbo_verify::{Event, Labyrinthe};
use limbo_verify_store::State;

use super::ids;
use super::service::{Runs, Service, Way};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, ms, put, settled, until};

on!(sql:
    an_event_that_a_store_finished_is_not_retried,
    an_event_never_runs_in_both_at_once,
    a_claim_and_a_take_that_race_have_one_winner,
);

async fn an_event_that_a_store_finished_is_not_retried(db: Db) {
    let (old, runs) = (SqlStore::replica(&db).await, Runs::default());
    for id in ["retrying", "parked"] {
        put(old.inbox(), id).await;
    }
    let failing = old.inbox().worker().backoff(HOUR, HOUR);
    let failing = failing.start(async |event: Event<Labyrinthe>| match &*event.id {
        "parked" => Ok(limbo_verify_store::Verdict::GiveUp("no".into())),
        _ => Err("not yet"),
    });
    let failing = failing.await.unwrap();
    until("both fail", async || {
        db.count("limbo_verify_inbox WHERE attempts = 1").await == 2
    })
    .await;
    failing.drain().await;
    put(old.inbox(), "waiting").await;

    let new = Service::patient(&SqlStore::replica(&db).await, &runs).await;
    for id in ["parked", "retrying", "waiting"] {
        assert_eq!(new.deliver("/store", id).await, 200);
    }
    db.jump(3 * HOUR).await;
    old.work(Way::Plain, &runs).await;
    settled(old.inbox()).await;
    assert_eq!(runs.begun(), ["parked", "retrying", "waiting"]);
    assert!(old.entries().await.iter().all(|e| e.state == State::Done));
}

async fn an_event_never_runs_in_both_at_once(db: Db) {
    let (old, runs) = (SqlStore::replica(&db).await, Runs::default());
    let new = Service::patient(&SqlStore::replica(&db).await, &runs).await;
    // The store has the first when the worker comes to it, and the worker has the second.
    put(old.inbox(), "slow1").await;
    let in_the_store = tokio::spawn(new.deliver("/store", "slow1"));
    runs.reach(1).await;
    put(old.inbox(), "slow2").await;
    old.work(Way::Plain, &runs).await;
    runs.reach(2).await;
    assert_eq!(new.deliver("/store", "slow2").await, 503);
    tokio::time::sleep(ms(300)).await;

    runs.release();
    assert_eq!(in_the_store.await.unwrap(), 200);
    settled(old.inbox()).await;
    for route in ["/store", "/inbox"] {
        assert_eq!(new.deliver(route, "slow1").await, 200);
        assert_eq!(new.deliver(route, "slow2").await, 200);
    }
    settled(old.inbox()).await;
    assert_eq!(runs.begun(), ["slow1", "slow2"]);
}

async fn a_claim_and_a_take_that_race_have_one_winner(db: Db) {
    let (old, runs) = (SqlStore::replica(&db).await, Runs::default());
    let new = Service::patient(&SqlStore::replica(&db).await, &runs).await;
    if !db.is_sqlite() {
        // As on a slow disk, a claim is decided well before it is visible.
        db.execute(
            "CREATE FUNCTION pause() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(0.1); RETURN NULL; END';
             CREATE TRIGGER pause AFTER INSERT ON limbo_verify_ids EXECUTE FUNCTION pause()",
        )
        .await;
    }
    let ids = ids("event", 5);
    for id in &ids {
        put(old.inbox(), id).await;
        let (_, worker) = tokio::join!(new.insist("/store", id), old.work(Way::Plain, &runs));
        settled(old.inbox()).await;
        worker.drain().await;
    }
    let copies = join_all(ids.iter().map(|id| new.deliver("/store", id))).await;
    assert_eq!(copies, [200; 5]);
    assert_eq!(runs.begun(), ids);
}
