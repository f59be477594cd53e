//! PgBouncer, which in transaction mode gives each transaction to any of four backends.

use futures_util::future::join_all;
use limbo_verify_store::{Action, Error, Filter, State};

use super::ids;
use super::operator::{Lock, address, through};
use super::service::{ROUTES, Runs, Service, Way};
use crate::db::{Db, SqlStore, variable};
use crate::events::{HOUR, event, settled};

on!(postgres:
    all_works_in_session_mode,
    all_works_in_transaction_mode_without_a_statement_cache,
    with_a_cache_only_transactions_are_refused_there,
);

const UNCACHED: &str = "&statement-cache-capacity=0";

async fn behind(db: &Db, mode: &str, more: &str) -> SqlStore {
    let pooler = variable(&format!("TEST_PGBOUNCER_{mode}_URL"));
    SqlStore::at(&(through(&db.url, address(&pooler)) + more), &db.name).await
}

/// Two replicas get a copy each of every event, while others are running.
async fn exercise(db: &Db, mode: &str, more: &str, way: Way) {
    db.execute("DELETE FROM activity").await;
    let (runs, mut replicas) = (Runs::default(), Vec::new());
    for _ in 0..2 {
        let handle = behind(db, mode, more).await;
        handle.work(way, &runs).await;
        replicas.push((Service::patient(&handle, &runs).await, handle));
    }
    let (handle, round) = (&replicas[0].1, fastrand::u64(..));
    let routes = &ROUTES[..if way == Way::Plain { 2 } else { 3 }];
    let mut all = Vec::new();
    for route in routes {
        all.extend(ids(&format!("{route} {round} "), 30));
    }
    let copies = all.iter().flat_map(|id| {
        let route = id.split(' ').next().unwrap();
        replicas.iter().map(move |r| r.0.insist(route, id))
    });
    join_all(copies).await;
    settled(handle.inbox()).await;
    assert_eq!(runs.begun(), all);
    let effects = if way == Way::Plain { 0 } else { 60 };
    assert_eq!(db.count("activity").await, effects);
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);

    let (inbox, last) = (handle.inbox(), handle.entries().await.pop().unwrap());
    assert_eq!(inbox.show(last.number).await.unwrap().unwrap().0, last);
    assert_eq!(inbox.providers().await.unwrap(), ["labyrinthe"]);
    assert_eq!(inbox.status().await.unwrap().len(), 1);
    let mut only = Filter::from(State::Done);
    only.number = Some(last.number);
    for action in [Action::Replay, Action::Erase] {
        let bulk = inbox.apply(action, &only).unwrap();
        assert_eq!(bulk.finish().await.unwrap(), (1, 0));
        settled(inbox).await;
    }
    assert_eq!(runs.begun().len(), all.len() + 1);
    for (_, handle) in replicas {
        handle.inbox().drain().await;
    }
}

async fn all_works_in_session_mode(db: Db) {
    // A database each, since a pool has 30 backends and an idle client keeps its own.
    exercise(&db.apart().await, "SESSION", "", Way::InTx).await;
    let db = Db::postgres().await.apart().await;
    exercise(&db, "SESSION", UNCACHED, Way::OnceInTx).await;
}

async fn all_works_in_transaction_mode_without_a_statement_cache(db: Db) {
    let db = db.apart().await;
    for way in [Way::Plain, Way::InTx, Way::OnceInTx] {
        exercise(&db, "TRANSACTION", UNCACHED, way).await;
    }
}

async fn with_a_cache_only_transactions_are_refused_there(db: Db) {
    let (db, runs) = (db.apart().await, Runs::default());
    let names_the_cure = |error: String| {
        assert!(error.contains("PgBouncer"), "{error}");
        assert!(error.contains("statement-cache-capacity=0"), "{error}");
    };
    // However many backends the pooler has opened by then.
    for backends in 1..=4 {
        let db = Db::postgres().await.apart().await;
        let url = through(
            &db.url,
            address(&variable("TEST_PGBOUNCER_TRANSACTION_URL")),
        );
        let mut open = Vec::new();
        for _ in 0..backends {
            open.push(Lock::at(&url, "SELECT 1").await);
        }
        join_all(open.into_iter().map(Lock::end)).await;

        let handle = behind(&db, "TRANSACTION", "").await;
        let refusal = handle.try_work(Way::InTx, &runs, HOUR, HOUR).await;
        assert!(matches!(refusal, Err(Error::Setup(_))), "{backends}");
        names_the_cure(refusal.unwrap_err().to_string());
        let refusal = handle.once(runs.clone(), event("a")).await;
        names_the_cure(refusal.unwrap_err().to_string());
    }
    assert!(runs.begun().is_empty());
    exercise(&db, "TRANSACTION", "", Way::Plain).await;
}
