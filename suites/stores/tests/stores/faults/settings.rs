//! Settings take effect at any value.

use std::time::Duration;

use futures_util::future::join_all;

use super::operator::Lock;
use super::service::{ROUTES, Runs, Service, Way};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, settled};

on!(sql: a_long_store_timeout_waits_out_a_lock, retention_covers_once_in_tx);

async fn a_long_store_timeout_waits_out_a_lock(db: Db) {
    let (handle, runs) = (SqlStore::replica(&db).await, Runs::default());
    let service = Service::patient(&handle, &runs).await;
    let lock = Lock::tables(&db, &["ids", "inbox"]).await;
    let answers = ROUTES.map(|route| tokio::spawn(service.deliver(route, route)));
    // Longer than a silent connection is otherwise given.
    tokio::time::sleep(Duration::from_secs(11)).await;
    assert!(!answers.iter().any(|answer| answer.is_finished()));
    lock.end().await;
    for answer in join_all(answers).await {
        assert_eq!(answer.unwrap(), 200);
    }
}

async fn retention_covers_once_in_tx(db: Db) {
    let (handle, runs, year) = (db.sql_store(), Runs::default(), 365 * 24 * HOUR);
    let service = Service::with(&handle, &runs, |s| s.retention(year).store_timeout(HOUR)).await;
    handle.work(Way::OnceInTx, &runs).await;
    for route in ["/tx", "/inbox"] {
        assert_eq!(service.deliver(route, route).await, 200);
    }
    settled(handle.inbox()).await;

    let kept = match db.is_sqlite() {
        true => "limbo_verify_effects WHERE expires_at > unixepoch() * 1000",
        false => "limbo_verify_effects WHERE expires_at > now()",
    };
    db.jump(year - HOUR).await;
    assert_eq!(db.count(kept).await, 2);
    db.jump(2 * HOUR).await;
    assert_eq!(db.count(kept).await, 0);
}
