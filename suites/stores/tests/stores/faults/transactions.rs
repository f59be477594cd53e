//! A handler's transaction answers for itself, and for no other.

use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::{Event, Labyrinthe, Receiver};
use limbo_verify_axum::Webhook;
use limbo_verify_store::{Error, State, TxError};
use tower::ServiceExt;

use super::ids;
use super::service::{Runs, Way, either};
use crate::db::{After, Db, SqlStore};
use crate::events::{HOUR, event, put, sample, secret, settled, until, verifier};

on!(sql:
    a_second_once_in_tx_is_an_error_and_a_repeat_is_skipped,
    a_bad_transaction_costs_the_others_nothing,
    a_transaction_that_ends_the_shared_one_costs_its_neighbour_nothing,
);

on!(postgres: an_event_that_waits_for_a_connection_has_not_begun);

/// A crash costs an attempt to the events that the lease lists as begun.
async fn an_event_that_waits_for_a_connection_has_not_begun(db: Db) {
    for way in [Way::InTx, Way::OnceInTx] {
        let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
        for id in ids("slow", 16) {
            put(handle.inbox(), &format!("{id}-{}", way as u8)).await;
        }
        let worker = handle.work(way, &runs).await;
        // Handlers have three quarters of a pool of 10.
        runs.reach(7).await;
        until("the lease says so", async || {
            db.count("limbo_verify_leases, unnest(numbers) WHERE part = 0")
                .await
                == 16
                && db.count("limbo_verify_leases, unnest(begun)").await == 7
        })
        .await;
        runs.release();
        settled(handle.inbox()).await;
        worker.drain().await;
    }
    assert_eq!(db.count("activity").await, 32);
}

/// Fails unless the second of two transactions is refused, through any handle on the same tables.
async fn twice(db: [SqlStore; 2], event: Event<Labyrinthe>) -> Result<(), String> {
    // One that was rolled back does not count. In a repeat this is skipped, and so is the first.
    if (db[0].clone().record(event.clone(), After::Fail).await).is_err() {
        let first = db[0].clone().record(event.clone(), After::Succeed).await;
        first.map_err(|error| error.to_string())?;
    }
    for handle in db {
        match handle.record(event.clone(), After::Succeed).await {
            Err(TxError::Store(Error::Setup(text))) if text.contains("already has") => {}
            second => return Err(format!("the second gave {second:?}")),
        }
    }
    Ok(())
}

async fn a_second_once_in_tx_is_an_error_and_a_repeat_is_skipped(db: Db) {
    let handles = [db.sql_store(), db.sql_store()];
    let settings = Receiver::builder(verifier()).store_timeout(HOUR);
    let receiver = settings.start(db.store().await).await.unwrap();
    let pair = handles.clone();
    let route = |webhook: Webhook<_>| webhook.once(|event| twice(pair, event));
    let app = axum::routing::post(route).with_state(receiver);
    for _ in 0..2 {
        let request = sample("a").sign(&secret()).request("/").unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), 200);
        // As if the process had died between the commit and the mark.
        db.execute("DELETE FROM limbo_verify_ids").await;
    }

    let (inbox, pair) = (handles[0].inbox(), handles.clone());
    put(inbox, "b").await;
    let worker = inbox.worker().max_attempts(1);
    let worker = worker.start(move |event| twice(pair.clone(), event));
    let worker = worker.await.unwrap();
    settled(inbox).await;
    worker.drain().await;

    // Inside `in_tx` it would apply the event twice, or wait for its own caller's lock.
    async fn nested<C>(db: SqlStore, event: Event<Labyrinthe>, _: &mut C) -> Result<(), String> {
        match db.record(event, After::Succeed).await {
            Err(TxError::Store(Error::Setup(_))) => Ok(()),
            nested => Err(format!("{nested:?}")),
        }
    }
    put(inbox, "c").await;
    either!(&handles[0], store => {
        let worker = store.worker().state(handles[1].clone()).max_attempts(1);
        worker.in_tx(nested).await.unwrap()
    });
    settled(inbox).await;

    let entries = handles[0].entries().await;
    let endings: Vec<_> = entries.iter().map(|e| (e.state, &e.last_error)).collect();
    assert_eq!(endings, [(State::Done, &None); 2]);
    assert_eq!(db.effects().await, ["a", "b"]);
}

async fn a_bad_transaction_costs_the_others_nothing(db: Db) {
    db.execute(
        "CREATE TABLE parent (id text PRIMARY KEY);
         CREATE TABLE child (id text REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
    )
    .await;
    let mut good = Vec::new();
    for (way, round) in [(Way::InTx, 1), (Way::OnceInTx, 2)] {
        // A handle for each kind, since one whose shared commit has failed stops sharing for a time.
        for bad in ["fail", "panic", "hang", "orphan", "abort"] {
            let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
            let mut batch = ids(&format!("good-{way:?}-{bad}-ok"), 24);
            good.extend(batch.clone());
            batch.insert(1, format!("{bad}{round}"));
            batch.insert(12, format!("{bad}{round}{round}"));
            for id in &batch {
                put(handle.inbox(), id).await;
            }
            let limit = Duration::from_secs(if bad == "hang" { 1 } else { 3600 });
            let worker = handle.try_work(way, &runs, HOUR, limit).await.unwrap();
            settled(handle.inbox()).await;
            worker.drain().await;
        }
    }

    good.sort();
    assert_eq!(db.effects().await, good);
    for entry in db.sql_store().entries().await {
        let expected = match entry.id.starts_with("good") {
            true => (State::Done, 1),
            false => (State::Parked, 2),
        };
        assert_eq!((entry.state, entry.attempts), expected, "{entry:?}");
    }
}

/// With only two in a commit, the one that succeeded is the only one waiting for it.
async fn a_transaction_that_ends_the_shared_one_costs_its_neighbour_nothing(db: Db) {
    for round in 0..5 {
        let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
        handle
            .clone()
            .once(runs.clone(), event("warm"))
            .await
            .unwrap();
        let pair = [format!("good{round}"), format!("abort{round}")];
        join_all(pair.iter().map(|id| put(handle.inbox(), id))).await;
        let worker = handle.work(Way::InTx, &runs).await;
        settled(handle.inbox()).await;
        worker.drain().await;
    }
    for entry in db.sql_store().entries().await {
        let attempts = if entry.id.starts_with("good") { 1 } else { 2 };
        assert_eq!(entry.attempts, attempts, "{entry:?}");
    }
    assert_eq!(db.count("activity WHERE event_id LIKE 'good%'").await, 5);
}
