//! The way to PostgreSQL is slow, loses a reply, or falls silent.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use futures_util::future::join_all;
use limbo_verify::receiver::Inbox;
use limbo_verify::{Provider, RawEvent};

use super::ids;
use super::proxy::Proxy;
use super::service::{ROUTES, Runs, Service, Way};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, ms, put, sample, settled};

on!(postgres:
    large_bodies_get_through_a_slow_link,
    a_take_that_outlasts_the_lease_still_starts,
    a_take_whose_reply_is_lost_spends_no_attempt,
    connections_that_fall_silent_are_replaced,
);

async fn put_large(db: &Db, ids: &[String]) {
    let inbox = db.inbox().await;
    for id in ids {
        let mut body = sample(id).body().to_vec();
        body.resize(1_900_000, b' ');
        let (provider, kind) = (limbo_verify::Labyrinthe::NAME, "balance.low".to_owned());
        let event = RawEvent::new(provider, None, id.clone(), kind, body.into());
        inbox.put(&event, HOUR).await.unwrap();
    }
}

async fn large_bodies_get_through_a_slow_link(db: Db) {
    let (proxy, runs) = (Proxy::to(&db.url).await, Runs::default());
    proxy.rate.store(20_000_000 / 8, SeqCst);
    // Together they take longer than a silent call is given.
    let (large, small) = (ids("large", 16), ids("small", 16));
    put_large(&db, &large).await;
    let inbox = db.inbox().await;
    join_all(small.iter().map(|id| put(&inbox, id))).await;

    let (handle, began) = (SqlStore::at(&proxy.url, &db.name).await, Instant::now());
    handle.work(Way::Plain, &runs).await;
    settled(&inbox).await;
    println!("handled in {:.1?}", began.elapsed());
    assert_eq!(runs.begun(), [large, small].concat());
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);
}

async fn a_take_that_outlasts_the_lease_still_starts(db: Db) {
    let (proxy, runs) = (Proxy::to(&db.url).await, Runs::default());
    proxy.rate.store(1_000_000, SeqCst);
    put_large(&db, &ids("large", 2)).await;
    let handle = SqlStore::at(&proxy.url, &db.name).await;
    let worker = handle.try_work(Way::Plain, &runs, ms(1500), HOUR);
    worker.await.unwrap();
    settled(&db.inbox().await).await;
    assert_eq!(runs.begun(), ids("large", 2));
}

async fn a_take_whose_reply_is_lost_spends_no_attempt(db: Db) {
    let (proxy, runs) = (Proxy::to(&db.url).await, Runs::default());
    let (inbox, ids) = (db.inbox().await, ids("event", 40));
    join_all(ids.iter().map(|id| put(&inbox, id))).await;
    proxy.takes_to_cut.store(3, SeqCst);
    let handle = SqlStore::at(&proxy.url, &db.name).await;
    handle.work(Way::Plain, &runs).await;
    settled(&inbox).await;

    assert_eq!(proxy.takes_to_cut.load(SeqCst), 0);
    assert_eq!(runs.begun(), ids);
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);
}

/// The old connections never answer or close, so only replacing them can bring a 200.
async fn connections_that_fall_silent_are_replaced(db: Db) {
    let (proxy, runs) = (Proxy::to(&db.url).await, Runs::default());
    let handle = SqlStore::at(&proxy.url, &db.name).await;
    let service = Service::with(&handle, &runs, |defaults| defaults).await;
    handle.work(Way::Plain, &runs).await;
    service.insist("/inbox", "slow").await;
    service.insist("/store", "before").await;
    runs.reach(2).await;

    proxy.silence_connections();
    runs.release();
    join_all(ROUTES[..2].iter().map(async |route| {
        assert_eq!(service.deliver(route, route).await, 503);
        service.insist(route, route).await;
    }))
    .await;
    settled(&db.inbox().await).await;
    assert_eq!(runs.begun(), ["/inbox", "/store", "before", "slow"]);
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);
}
