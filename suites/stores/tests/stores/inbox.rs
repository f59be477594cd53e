//! What the inbox stores.

use futures_util::future::join_all;
use limbo_verify::receiver::{Claim, Inbox, Put, Store, Token};
use limbo_verify::{Labyrinthe, Outcome, RawEvent, Receiver};
use limbo_verify_store::{AnyStore, SqlInbox, State};
use tokio::sync::mpsc::unbounded_channel;

use crate::db::Db;
use crate::events::{HOUR, ms, put, raw, sample, secret, settled, verifier};

on!(sql:
    racing_copies_are_stored_once,
    an_event_stays_finished_when_a_service_moves_to_or_from_the_inbox,
    any_text_reaches_the_worker_exactly,
    an_event_that_does_not_decode_is_stored_and_parked,
    with_no_history_a_finished_event_loses_its_body_and_keeps_its_id,
);

async fn racing_copies_are_stored_once(db: Db) {
    let replicas = [db.inbox().await, db.inbox().await];
    let ids: Vec<_> = (0..100).map(|n| n.to_string()).collect();
    // Each twice in a row, and the replicas in opposite orders.
    let twice = || ids.iter().flat_map(|id| [id, id]);
    let (ours, theirs) = tokio::join!(
        join_all(twice().map(|id| put(&replicas[0], id))),
        join_all(twice().rev().map(|id| put(&replicas[1], id))),
    );
    let stored = ours.iter().chain(&theirs).filter(|&&p| p == Put::Stored);
    assert_eq!(stored.count(), 100);
    assert_eq!(db.count("limbo_verify_inbox").await, 100);

    let other = SqlInbox::connect(&db.url, "another service").await.unwrap();
    assert_eq!(put(&other, "0").await, Put::Stored);
}

async fn an_event_stays_finished_when_a_service_moves_to_or_from_the_inbox(db: Db) {
    let store = AnyStore::connect(&db.url, "moving").await.unwrap();
    let inbox = SqlInbox::connect(&db.url, "moving").await.unwrap();
    let claim = async |id| {
        store
            .claim(raw(id).event_key(), Token::random(), HOUR)
            .await
            .unwrap()
    };

    store.complete(raw("done").event_key(), HOUR).await.unwrap();
    assert_eq!(claim("running").await, Claim::Acquired);
    assert_eq!(put(&inbox, "done").await, Put::Duplicate);
    assert_eq!(put(&inbox, "running").await, Put::Stored);
    store
        .complete(raw("running").event_key(), HOUR)
        .await
        .unwrap();
    assert!(inbox.counts().await.unwrap().is_empty());

    assert_eq!(put(&inbox, "finished").await, Put::Stored);
    let worker = inbox
        .worker::<Labyrinthe>()
        .start(async |_| Ok::<_, String>(()));
    let worker = worker.await.unwrap();
    settled(&inbox).await;
    worker.drain().await;
    assert_eq!(put(&inbox, "waiting").await, Put::Stored);
    assert_eq!(claim("finished").await, Claim::Done);
    assert_eq!(claim("waiting").await, Claim::Acquired);
}

async fn any_text_reaches_the_worker_exactly(db: Db) {
    let inbox = db.inbox().await;
    let long: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(10_000)
        .collect();
    let (seen, mut received) = unbounded_channel();
    let worker = inbox.worker::<Labyrinthe>();
    let _worker = worker
        .start_raw(move |raw| std::future::ready(seen.send(raw)))
        .await
        .unwrap();

    for text in ["", "'\"\\;--", "\0", "a\0b", "é日本🎵", "007", &long] {
        let mut sent = raw("a");
        (sent.id, sent.kind, sent.tenant) =
            (text.into(), text.to_owned().into(), Some(text.into()));
        sent.body = match text {
            "" => Vec::new().into(),
            "007" => vec![0xff; 2 << 20].into(),
            _ => [text.as_bytes(), b"\0\xff\r\n"].concat().into(),
        };
        assert_eq!(inbox.put(&sent, HOUR).await.unwrap(), Put::Stored);
        let got: RawEvent = received.recv().await.unwrap();
        assert!(
            (got.event_key(), &got.kind, &got.body) == (sent.event_key(), &sent.kind, &sent.body),
            "{text:.20}"
        );
    }
}

async fn an_event_that_does_not_decode_is_stored_and_parked(db: Db) {
    let inbox = db.inbox().await;
    let settings = Receiver::builder(verifier()).store_timeout(HOUR);
    let receiver = settings.start_inbox(inbox.clone()).await.unwrap();
    let signed = sample("a")
        .set("data.balance", "lots")
        .unwrap()
        .sign(&secret());
    let outcome = receiver.receive(signed.body(), signed.signature()).await;
    assert_eq!(outcome, Outcome::Stored);

    let typed = inbox.worker::<Labyrinthe>();
    let typed = typed.start(async |_| Ok::<_, String>(())).await.unwrap();
    settled(&inbox).await;
    typed.drain().await;
    let parked = inbox
        .list(&State::Parked.into(), 0, 9)
        .await
        .unwrap()
        .remove(0);
    assert!(parked.last_error.unwrap().contains("data.balance"));

    assert!(inbox.requeue(parked.number).await.unwrap());
    let raw = inbox.worker::<Labyrinthe>();
    let _raw = raw.start_raw(async |_| Ok::<_, String>(())).await.unwrap();
    settled(&inbox).await;
    assert!(inbox.counts().await.unwrap().is_empty());
}

async fn with_no_history_a_finished_event_loses_its_body_and_keeps_its_id(db: Db) {
    let (inbox, mut event) = (db.inbox().await.keep_bodies(ms(0)), raw("a"));
    event.body = "+15550100199 ".repeat(1000).into();
    inbox.put(&event, HOUR).await.unwrap();
    let worker = inbox.worker::<Labyrinthe>();
    let worker = worker
        .start_raw(async |_| Ok::<_, String>(()))
        .await
        .unwrap();
    settled(&inbox).await;
    worker.drain().await;

    assert_eq!(put(&inbox, "a").await, Put::Duplicate);
    assert_eq!(db.count("limbo_verify_inbox WHERE body IS NULL").await, 1);
    if db.is_sqlite() {
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)").await;
        let file = std::fs::read(db.dir.path().join("test.db")).unwrap();
        assert!(!String::from_utf8_lossy(&file).contains("+15550100199"));
    }
}
