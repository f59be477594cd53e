//! Listing, showing, requeueing and dropping, and the gauges.

use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Labyrinthe, Limbo, RawEvent, Timestamp};
use limbo_verify_sender::Sample;
use limbo_verify_store::{Filter, SqlInbox, State, Verdict};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::db::Db;
use crate::events::{HOUR, put, raw, settled, until};

on!(sql:
    a_list_pages_and_filters_across_providers,
    a_dropped_event_stays_a_duplicate,
    a_running_event_and_anothers_are_left_alone,
);

async fn a_list_pages_and_filters_across_providers(db: Db) {
    let inbox = db.inbox().await;
    for id in ["a", "b", "c", "d"] {
        put(&inbox, id).await;
    }
    let limbo = Sample::<Limbo>::new("delivery.created")
        .with_id("b")
        .unwrap();
    let mut limbo = RawEvent::from(&limbo.event().unwrap());
    limbo.tenant = Some("acme".into());
    inbox.put(&limbo, HOUR).await.unwrap();

    let (mut pages, mut after) = (Vec::new(), 0);
    while let page @ [.., last] = &inbox.list(&Filter::default(), after, 2).await.unwrap()[..] {
        pages.push(page.iter().map(|entry| &*entry.id).collect::<String>());
        after = last.number;
    }
    assert_eq!(pages, ["ab", "cd", "b"]);

    let mut filter = Filter::from(State::Waiting);
    filter.id = Some("b".into());
    assert_eq!(inbox.list(&filter, 0, 9).await.unwrap().len(), 2);
    filter.provider = Some("limbo".into());
    let listed = inbox.list(&filter, 0, 9).await.unwrap();
    let (entry, body) = inbox.show(after).await.unwrap().unwrap();
    assert_eq!(
        (entry.tenant.as_deref(), &*entry.kind),
        (Some("acme"), "delivery.created")
    );
    assert!((Timestamp::now().as_second() - entry.received_at.as_second()).abs() < 600);
    assert_eq!((listed, body), (vec![entry], limbo.body));

    assert_eq!(inbox.list(&State::Parked.into(), 0, 9).await.unwrap(), []);
    assert_eq!(inbox.show(u64::MAX).await.unwrap(), None);
    let counts = inbox.counts().await.unwrap();
    assert_eq!(
        (counts["labyrinthe"].waiting, counts["limbo"].waiting),
        (4, 1)
    );
}

async fn only_number(inbox: &SqlInbox) -> u64 {
    inbox.list(&Filter::default(), 0, 9).await.unwrap()[0].number
}

async fn a_dropped_event_stays_a_duplicate(db: Db) {
    let (inbox, event) = (db.inbox().await, raw("a"));
    inbox.put(&event, HOUR).await.unwrap();
    let number = only_number(&inbox).await;
    assert!(inbox.drop_event(number).await.unwrap());
    assert!(!inbox.drop_event(number).await.unwrap());
    assert!(!inbox.requeue(number).await.unwrap());
    let (entry, body) = inbox.show(number).await.unwrap().unwrap();
    assert_eq!((entry.state, body), (State::Dropped, event.body));
    assert_eq!(put(&inbox, "a").await, Put::Duplicate);
}

async fn a_running_event_and_anothers_are_left_alone(db: Db) {
    let inbox = db.inbox().await;
    put(&inbox, "a").await;
    let number = only_number(&inbox).await;
    let stranger = SqlInbox::connect(&db.url, "another service").await.unwrap();
    assert_eq!(stranger.show(number).await.unwrap(), None);
    assert!(!stranger.drop_event(number).await.unwrap());

    let hang = |_| std::future::pending::<Result<(), String>>();
    let _worker = inbox
        .worker::<Labyrinthe>()
        .lease(HOUR)
        .start(hang)
        .await
        .unwrap();
    until("it runs", async || {
        inbox.counts().await.unwrap()["labyrinthe"].running == 1
    })
    .await;
    assert!(!inbox.requeue(number).await.unwrap());
    assert!(!inbox.drop_event(number).await.unwrap());
}

#[tokio::test]
async fn gauges_follow_the_depth_and_the_parked() {
    crate::in_time(async {
        let recorder = DebuggingRecorder::new();
        // The runtime has one thread, so its tasks see this recorder too.
        let _local = metrics::set_default_local_recorder(&recorder);
        let reads = async |depth: f64, parked: f64| {
            until("the gauges are right", async || {
                let gauges = recorder.snapshotter().snapshot().into_vec();
                [("depth", depth), ("parked", parked)]
                    .iter()
                    .all(|&(name, expected)| {
                        let labels = [("endpoint", "billing"), ("provider", "labyrinthe")];
                        let key =
                            metrics::Key::from_parts(format!("limbo_verify_inbox_{name}"), &labels);
                        let expected = DebugValue::Gauge(expected.into());
                        gauges
                            .iter()
                            .any(|gauge| *gauge.0.key() == key && gauge.3 == expected)
                    })
            })
            .await;
        };
        let db = Db::sqlite().await;
        let inbox = SqlInbox::connect(&db.url, "billing").await.unwrap();
        inbox.put(&raw("a"), HOUR).await.unwrap();
        inbox.prepare().await.unwrap();
        reads(1.0, 0.0).await;

        let give_up = async |_| Ok::<_, String>(Verdict::GiveUp("no".into()));
        let _worker = inbox.worker::<Labyrinthe>().start(give_up).await.unwrap();
        settled(&inbox).await;
        reads(0.0, 1.0).await;
        inbox.drop_event(only_number(&inbox).await).await.unwrap();
        reads(0.0, 0.0).await;
    })
    .await;
}
