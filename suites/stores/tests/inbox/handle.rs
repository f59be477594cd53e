//! The handle as a whole: its queue, opening, idling, draining and gauges.

use std::sync::Arc;

use limbo_verify::receiver::Inbox;
use limbo_verify::{Event, Labyrinthe, Limbo, Provider, RawEvent, Receiver};
use limbo_verify_sender::Sample;
use limbo_verify_store::{SqlInbox, State, conformance};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::db::{Db, SqlStore};
use crate::events::{ms, put, raw, sample, secret, until, verifier};
use crate::service::{entry, fill, idle};

on!(sql:
    the_queue_conforms,
    opening_creates_nothing,
    one_drain_waits_for_all_that_was_started,
);

async fn the_queue_conforms(db: Db) {
    conformance::check_queue(&db.inbox().await, &db.inbox().await).await;
}

async fn opening_creates_nothing(db: Db) {
    let tables = match db.is_sqlite() {
        true => "sqlite_schema",
        false => "pg_tables WHERE schemaname = current_schema()",
    };
    let error = SqlInbox::open(&db.url, "billing").await.unwrap_err();
    assert!(error.to_string().contains("no tables"), "{error}");
    assert_eq!(db.count(tables).await, 1);
    if db.is_sqlite() {
        let url = db.url.replace("test.db", "typo.db?mode=rwc");
        let error = SqlInbox::open(&url, "billing").await.unwrap_err();
        assert!(error.to_string().contains("no file"), "{error}");
        assert!(!db.dir.path().join("typo.db").exists());
    }

    put(&db.inbox().await, "a").await;
    let used = SqlInbox::open(&db.url, &db.name).await.unwrap();
    assert_eq!(used.providers().await.unwrap(), ["labyrinthe"]);
    let unused = SqlInbox::open(&db.url, "typo").await.unwrap();
    assert_eq!(unused.status().await.unwrap(), []);
    idle(&unused).await;
    assert_eq!(db.count("limbo_verify_sources").await, 1);
}

async fn gated<P: Provider>(gate: Arc<Semaphore>, _: Event<P>) -> Result<(), String> {
    gate.acquire().await.map(drop).map_err(|e| e.to_string())
}

async fn one_drain_waits_for_all_that_was_started(db: Db) {
    let gates = [(); 2].map(|()| Arc::new(Semaphore::new(0)));
    macro_rules! start {
        ($store:expr) => {{
            let labyrinthe = $store.with_state(gates[0].clone()).receive(verifier());
            let limbo = $store.inbox().worker::<Limbo>().state(gates[1].clone());
            drop(limbo.handle(gated).await.unwrap());
            let direct = Receiver::start(verifier(), $store.clone()).await.unwrap();
            (
                $store.inbox().clone(),
                labyrinthe.handle(gated).await.unwrap(),
                direct,
            )
        }};
    }
    let (inbox, receiver, direct) = match db.sql_store() {
        SqlStore::Sqlite(store) => start!(store),
        SqlStore::Postgres(store) => start!(store),
    };
    let limbo = Sample::<Limbo>::new("webhook.test").with_id("b").unwrap();
    fill(&inbox, [raw("a"), RawEvent::from(&limbo.event().unwrap())]).await;
    for id in ["a", "b"] {
        until("it runs", async || entry(&inbox, id).await.attempts == 1).await;
    }
    assert!(timeout(ms(100), inbox.idle()).await.is_err());
    for gate in &gates {
        assert!(timeout(ms(100), inbox.drain()).await.is_err());
        gate.add_permits(1);
    }
    inbox.drain().await;
    for id in ["a", "b"] {
        assert_eq!(entry(&inbox, id).await.state, State::Done);
    }
    assert_eq!(db.count("limbo_verify_leases").await, 0);
    assert!(!inbox.is_healthy().await);

    let late = sample("late").sign(&secret());
    let handler = async |_: Event<Labyrinthe>| Ok::<_, String>(());
    let refused = direct.receive(late.body(), late.signature(), handler).await;
    assert_eq!(refused.status(), 503);
    assert_eq!(
        receiver
            .receive(late.body(), late.signature())
            .await
            .status(),
        503
    );
}

#[tokio::test]
async fn gauges_give_the_oldest_waiting_event_and_the_last_arrival() {
    let recorder = DebuggingRecorder::new();
    // The runtime has one thread, so its tasks see this recorder too.
    let _local = metrics::set_default_local_recorder(&recorder);
    let db = Db::sqlite().await;
    let inbox = db.inbox().await;
    put(&inbox, "old").await;
    put(&inbox, "new").await;
    db.execute(
        "UPDATE limbo_verify_inbox SET received_at = received_at - 3600000 WHERE number = 1",
    )
    .await;
    let last = entry(&inbox, "new").await.received_at.as_second() as f64;
    inbox.prepare().await.unwrap();

    until("the gauges are right", async || {
        let gauges = recorder.snapshotter().snapshot().into_vec();
        let read = |name| match gauges.iter().find(|gauge| gauge.0.key().name() == name) {
            Some((.., DebugValue::Gauge(value))) => value.0,
            _ => 0.0,
        };
        (3600.0..4200.0).contains(&read("limbo_verify_inbox_oldest_waiting_seconds"))
            && read("limbo_verify_inbox_last_received_timestamp_seconds") == last
    })
    .await;
}
