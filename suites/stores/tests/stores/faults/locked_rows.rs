//! An operator's open transaction holds one row. SQLite locks only whole files.

use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::Labyrinthe;
use limbo_verify_sender::Sample;

use super::ids;
use super::operator::Lock;
use super::service::{Runs, Service, Way};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, put, settled, until};

on!(postgres:
    an_events_row_holds_up_no_other,
    an_events_row_holds_up_no_others_transaction,
    an_ids_row_holds_up_no_other,
    a_records_row_holds_up_no_other,
    a_sources_row_holds_up_nothing,
    a_dead_workers_lease_holds_up_no_other,
);

const LEASE: Duration = Duration::from_secs(3);

async fn until_there_are(db: &Db, count: i64, rows: &str) {
    until(rows, async || db.count(rows).await == count).await;
}

async fn an_events_row_holds_up_no_other(db: Db) {
    with_a_locked_event(db, Way::Plain).await;
}

async fn an_events_row_holds_up_no_others_transaction(db: Db) {
    with_a_locked_event(db, Way::InTx).await;
}

async fn with_a_locked_event(db: Db, way: Way) {
    let (inbox, runs) = (db.inbox().await, Runs::default());
    let ids = ids("slow", 17);
    join_all(ids.iter().map(|id| put(&inbox, id))).await;
    for _ in 0..2 {
        let replica = SqlStore::replica(&db).await;
        let worker = replica.try_work(way, &runs, LEASE, HOUR);
        worker.await.unwrap();
    }
    until_there_are(
        &db,
        17,
        "limbo_verify_leases, unnest(numbers) WHERE part = 0",
    )
    .await;
    // Of transactions, some still wait for a connection.
    if way == Way::Plain {
        until_there_are(&db, 17, "limbo_verify_leases, unnest(begun)").await;
    }

    let lock = Lock::by(
        &db,
        "UPDATE limbo_verify_inbox SET kind = kind WHERE id = 'slow0'",
    )
    .await;
    runs.release();
    until_there_are(&db, 16, "limbo_verify_inbox WHERE state = 'done'").await;
    // Its own ending waits for longer than a lease, while copies and new events pass.
    tokio::time::sleep(LEASE * 3 / 2).await;
    put(&inbox, "slow0").await;
    put(&inbox, "then").await;
    until_there_are(&db, 17, "limbo_verify_inbox WHERE state = 'done'").await;

    lock.end().await;
    settled(&inbox).await;
    assert_eq!(runs.begun(), [ids, vec!["then".into()]].concat());
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);
}

async fn an_ids_row_holds_up_no_other(db: Db) {
    let (runs, ids) = (Runs::default(), ids("slow", 17));
    let replica = async || {
        let handle = SqlStore::replica(&db).await;
        Service::with(&handle, &runs, |s| s.lease(LEASE).store_timeout(HOUR)).await
    };
    let (first, second) = (replica().await, replica().await);
    let deliver = |id: &String| tokio::spawn(first.deliver("/store", id));
    let mut answers: Vec<_> = ids.iter().map(deliver).collect();
    runs.reach(17).await;

    let one = "SELECT FROM limbo_verify_ids WHERE position('slow0' IN event) > 0 FOR UPDATE";
    let lock = Lock::by(&db, one).await;
    tokio::time::sleep(LEASE * 3 / 2).await;
    for id in &ids[1..] {
        assert_eq!(second.deliver("/store", id).await, 503, "still held");
    }
    runs.release();
    for answer in answers.split_off(1) {
        assert_eq!(answer.await.unwrap(), 200);
    }
    assert_eq!(db.count("limbo_verify_ids WHERE token IS NULL").await, 16);

    lock.end().await;
    assert_eq!(answers.remove(0).await.unwrap(), 200);
    for id in &ids {
        assert_eq!(second.deliver("/store", id).await, 200);
    }
    assert_eq!(runs.begun(), ids);
}

async fn a_records_row_holds_up_no_other(db: Db) {
    let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
    let service = Service::patient(&handle, &runs).await;
    handle.work(Way::Plain, &runs).await;
    let about = |message: &str, id: &str| {
        let sample = Sample::<Labyrinthe>::new("message.status_changed").with_id(id);
        let sample = sample.unwrap().set("data.message_id", message).unwrap();
        service.send("/inbox", &sample)
    };
    assert_eq!(about("locked", "slow").await, 200);
    assert_eq!(db.count("limbo_verify_records").await, 1);
    runs.reach(1).await;

    let lock = Lock::by(&db, "SELECT FROM limbo_verify_records FOR UPDATE").await;
    let (held_up, others) = (tokio::spawn(about("locked", "next")), ids("other", 16));
    let answers = join_all(others.iter().map(|id| about(id, id))).await;
    assert_eq!(answers, [200; 16]);
    runs.release();
    until_there_are(&db, 17, "limbo_verify_inbox WHERE state = 'done'").await;

    lock.end().await;
    assert_eq!(held_up.await.unwrap(), 200);
    settled(handle.inbox()).await;
    assert_eq!(runs.begun().len(), 18);
}

/// Every delivery would write this one row, for the time of the last arrival.
async fn a_sources_row_holds_up_nothing(db: Db) {
    let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
    Service::patient(&handle, &runs).await;
    let _lock = Lock::by(&db, "UPDATE limbo_verify_sources SET provider = provider").await;
    let starting = SqlStore::replica(&db).await;
    let service = Service::patient(&starting, &runs).await;
    assert_eq!(service.deliver("/inbox", "a").await, 200);
    until("health", async || starting.inbox().is_healthy().await).await;
}

async fn a_dead_workers_lease_holds_up_no_other(db: Db) {
    let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
    put(handle.inbox(), "held").await;
    db.execute(
        "INSERT INTO limbo_verify_leases (queue, worker, part, expires_at, numbers)
         SELECT queue, 1, 0, now(), ARRAY[number] FROM limbo_verify_inbox",
    )
    .await;
    let lock = Lock::by(&db, "SELECT FROM limbo_verify_leases FOR UPDATE").await;
    let worker = handle.try_work(Way::Plain, &runs, LEASE / 3, HOUR);
    worker.await.unwrap();
    tokio::time::sleep(LEASE / 2).await;
    put(handle.inbox(), "other").await;
    until_there_are(&db, 1, "limbo_verify_inbox WHERE state = 'done'").await;

    lock.end().await;
    settled(handle.inbox()).await;
    assert_eq!(runs.begun(), ["held", "other"]);
}
