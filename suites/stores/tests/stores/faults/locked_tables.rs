//! Our tables are locked for longer than any lease or time limit.

use std::cell::{Cell, RefCell};
use std::time::Instant;

use futures_util::future::join_all;

use super::operator::{BACKENDS, Lock};
use super::service::{ROUTES, Runs, Service, Way};
use super::{ids, scaled};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, ms, put, settled, until};

on!(sql:
    connections_stay_bounded_and_all_recovers,
    a_lease_that_a_lock_outlasted_is_left_to_its_holder,
);

/// Has a vendor deliver to each route of two replicas while `fault` runs, and retry what is refused.
/// Checks that each event ran once, and that PostgreSQL's backends never doubled.
pub(super) async fn under_load(db: &Db, fault: impl AsyncFnOnce(&Cell<usize>)) {
    let (runs, mut replicas) = (Runs::default(), Vec::new());
    for _ in 0..2 {
        let handle = SqlStore::replica(db).await;
        let worker = handle.try_work(Way::Plain, &runs, scaled(6, 30), HOUR);
        worker.await.unwrap();
        let service = Service::with(&handle, &runs, |defaults| defaults).await;
        replicas.push((service, handle));
    }
    let (sent, acknowledged) = (RefCell::new(ids("slow", 4)), Cell::new(0));
    for id in ids("slow", 4) {
        replicas[0].0.insist("/inbox", &id).await;
    }
    runs.reach(4).await;

    let (is_over, peak) = (Cell::new(false), Cell::new(0));
    let backends = async || match db.is_sqlite() {
        true => 0,
        false => db.count(BACKENDS).await,
    };
    let vendor = (0..12).map(async |lane| {
        let (route, (service, handle)) = (ROUTES[lane % 3], &replicas[lane % 2]);
        while !is_over.get() {
            let id = format!("event{}", sent.borrow().len());
            sent.borrow_mut().push(id.clone());
            while service.deliver(route, &id).await != 200 {
                handle.inbox().is_healthy().await;
                tokio::time::sleep(ms(100)).await;
            }
            acknowledged.update(|count| count + 1);
            handle.inbox().is_healthy().await;
            tokio::time::sleep(ms(100)).await;
        }
    });
    let count = async {
        while !is_over.get() {
            peak.set(peak.get().max(backends().await));
            tokio::time::sleep(ms(100)).await;
        }
    };
    tokio::join!(join_all(vendor), count, async {
        until("200s", async || acknowledged.get() > 60).await;
        let before = backends().await;
        fault(&acknowledged).await;
        let (ended, enough) = (Instant::now(), acknowledged.get() + 24);
        until("200s", async || acknowledged.get() > enough).await;
        let (took, peak) = (ended.elapsed(), peak.get());
        println!("{before} backends before, {peak} at most; flowing again after {took:.2?}");
        assert!(peak <= 2 * before, "{before} backends became {peak}");
        is_over.set(true);
    });

    runs.release();
    settled(replicas[0].1.inbox()).await;
    let mut sent = sent.take();
    sent.sort();
    assert_eq!(runs.begun(), sent);
    println!("{} events ran once each", sent.len());
}

async fn connections_stay_bounded_and_all_recovers(db: Db) {
    let db = db.apart().await;
    under_load(&db, async |_| {
        let inbox = Lock::tables(&db, &["inbox"]).await;
        tokio::time::sleep(scaled(4, 150)).await;
        let rest = match db.is_sqlite() {
            true => None,
            false => Some(Lock::tables(&db, &["ids", "effects", "leases"]).await),
        };
        tokio::time::sleep(scaled(8, 150)).await;
        join_all(rest.into_iter().chain([inbox]).map(Lock::end)).await;
    })
    .await;
}

/// The other worker sees the lease run out, and may be first to the database when the lock ends.
async fn a_lease_that_a_lock_outlasted_is_left_to_its_holder(db: Db) {
    let (runs, lease) = (Runs::default(), ms(4000));
    put(&db.inbox().await, "slow").await;
    for _ in 0..6 {
        let handle = SqlStore::replica(&db).await;
        let worker = handle.try_work(Way::Plain, &runs, lease, HOUR);
        worker.await.unwrap();
        runs.reach(1).await;
    }
    let lock = Lock::tables(&db, &["leases"]).await;
    tokio::time::sleep(lease + ms(200)).await;
    lock.end().await;
    tokio::time::sleep(ms(500)).await;

    runs.release();
    settled(&db.inbox().await).await;
    assert_eq!(runs.begun(), ["slow"]);
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts = 1").await, 1);
}
