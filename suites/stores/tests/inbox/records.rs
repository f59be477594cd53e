//! A handler that only upserts the current status ends right, whatever happens.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Event, Labyrinthe};
use limbo_verify_store::{Action, SqlInbox, State, Verdict};

use crate::db::Db;
use crate::events::{HOUR, until};
use crate::fleet::Balancer;
use crate::model::{self, Record};
use crate::service::{DAY, apply, entry, fill, idle, message, raw_message};
use crate::sized;

on!(sql:
    statuses_follow_the_model_in_a_transaction,
    statuses_follow_the_model_outside_one,
    statuses_follow_the_model_through_kills,
    a_campaign_over_http_ends_at_its_final_statuses,
    a_parked_or_retrying_event_holds_up_nothing,
    a_stuck_record_holds_up_no_other,
);

/// Delivers each record's events up to this many tenths, with duplicates, through either handle.
/// The ids of every other event are kept for only an hour.
async fn deliver(handles: [&SqlInbox; 2], records: &mut [Record], tenths: usize, rng: &mut Rng) {
    let one = async |(record, mut rng): (&mut Record, Rng)| {
        while record.arrived < (record.changes.len() * tenths).div_ceil(10) {
            let inbox = handles[rng.usize(..2)];
            let retention = [30 * DAY, HOUR][record.arrived % 2];
            let put = inbox.put(&record.changes[record.arrived].event, retention);
            assert_eq!(put.await.unwrap(), Put::Stored);
            record.arrived += 1;
            if rng.u8(..4) == 0 {
                let old = &record.changes[rng.usize(..record.arrived) / 2 * 2].event;
                assert_eq!(inbox.put(old, HOUR).await.unwrap(), Put::Duplicate);
            }
        }
    };
    join_all(records.iter_mut().map(|r| (r, rng.fork())).map(one)).await;
}

async fn statuses_follow_the_model_in_a_transaction(db: Db) {
    let events = statuses_follow_the_model(&db, "in_tx", 1).await;
    assert_eq!(db.count("activity WHERE kind = '0'").await, events);
}

async fn statuses_follow_the_model_outside_one(db: Db) {
    statuses_follow_the_model(&db, "handle", 2).await;
}

/// Gives the number of events.
async fn statuses_follow_the_model(db: &Db, mode: &str, seed: u64) -> i64 {
    let rng = &mut Rng::with_seed(seed);
    let mut records = model::records(rng, sized(48, 1200));
    let handles = [&db.workers(mode).await, &db.workers(mode).await];
    let inbox = handles[0];
    let check = async |records: &[Record], when: &str| {
        idle(inbox).await;
        assert_eq!(db.statuses().await, model::statuses(records), "{when}");
        db.assert_no_record_overlapped();
    };
    let arrived = |records: &[Record], of: fn(usize) -> usize| -> usize {
        records.iter().map(|record| of(record.arrived)).sum()
    };

    deliver(handles, &mut records, 5, rng).await;
    check(&records, "at first").await;
    deliver(handles, &mut records, 7, rng).await;
    check(&records, "after a catch-up").await;

    db.execute("DELETE FROM statuses").await;
    for record in &records {
        let id = &record.changes[rng.usize(..record.arrived)].event.id;
        let replayed = apply(inbox, Action::Replay, |f| f.id = Some(id.clone())).await;
        assert_eq!(replayed, (1, 0));
    }
    check(&records, "after a partial replay").await;

    let erased = apply(inbox, Action::Erase, |f| f.state = Some(State::Done)).await;
    assert_eq!(erased, (arrived(&records, |all| all), 0));
    deliver(handles, &mut records, 8, rng).await;
    check(&records, "after erasing").await;

    db.jump(8 * DAY).await;
    let kept = arrived(&records, |all| all.div_ceil(2));
    db.swept_until("limbo_verify_inbox", kept).await;
    deliver(handles, &mut records, 10, rng).await;
    check(&records, "after half has expired").await;
    join_all(handles.map(SqlInbox::drain)).await;
    arrived(&records, |all| all) as i64
}

async fn statuses_follow_the_model_through_kills(db: Db) {
    let rng = &mut Rng::with_seed(3);
    let (mut records, inbox) = (model::records(rng, sized(90, 1200)), db.inbox().await);
    for (round, mode) in ["in_tx", "handle", "once_in_tx", "handle"]
        .iter()
        .enumerate()
    {
        let mut processes = [db.process(mode, HOUR).await, db.process(mode, HOUR).await];
        let before = db.count("activity").await;
        let kill = async {
            until("they work", async || {
                db.count("activity").await > before + 20
            })
            .await;
            for process in &mut processes {
                process.child.kill().await.unwrap();
            }
        };
        tokio::join!(kill, deliver([&inbox; 2], &mut records, 4 + 2 * round, rng));
        db.assert_no_record_overlapped();
        db.jump(HOUR).await;
    }
    let last = db.workers("in_tx").await;
    idle(&inbox).await;
    assert_eq!(db.statuses().await, model::statuses(&records));
    last.drain().await;
}

async fn a_campaign_over_http_ends_at_its_final_statuses(db: Db) {
    let (messages, mut rng) = (sized(400, 100_000), Rng::with_seed(4));
    let last = |n: usize| ["delivered", "failed", "expired"][n % 3];
    let mut deliveries: Vec<_> = (0..3 * messages).collect();
    deliveries.extend((0..3 * messages).step_by(10));
    rng.shuffle(&mut deliveries);

    let replicas = [
        db.process("in_tx", HOUR).await,
        db.process("in_tx", HOUR).await,
    ];
    let (balancer, began) = (Balancer::new(2), Instant::now());
    (0..2).for_each(|place| balancer.set(place, Some(replicas[place].sender())));
    let deliver = async |event: usize| {
        let (n, status) = (event / 3, ["queued", "sent", last(event / 3)][event % 3]);
        let sample = message(&event.to_string(), &n.to_string(), status);
        balancer.deliver(&sample).await - 1
    };
    let sent = stream::iter(deliveries).map(deliver).buffer_unordered(128);
    let refused: usize = sent.collect::<Vec<_>>().await.iter().sum();
    let delivered = began.elapsed();
    idle(&db.inbox().await).await;
    let handled = began.elapsed();
    println!(
        "{messages} messages: in by {delivered:.1?}, done by {handled:.1?}, {refused} refused"
    );

    let expected = (0..messages).map(|n| (format!("/message:{n}"), last(n).into()));
    assert!(db.statuses().await == expected.collect());
    assert_eq!(db.count("activity").await, 3 * messages as i64);
    db.assert_no_record_overlapped();
}

async fn a_parked_or_retrying_event_holds_up_nothing(db: Db) {
    let (inbox, seen) = (db.inbox().await, Arc::new(Mutex::new(Vec::new())));
    let handler = async |seen: Arc<Mutex<Vec<_>>>, event: Event<Labyrinthe>| {
        let current = event.current().unwrap();
        let noted = (current.status.to_string(), current.is_this_event);
        seen.lock().unwrap().push(noted);
        match &*event.id {
            "parked" => Ok(Verdict::GiveUp("no".into())),
            "retrying" => Err("not yet"),
            _ => Ok(Verdict::Done),
        }
    };
    let worker = inbox.worker().state(seen.clone()).backoff(HOUR, HOUR);
    worker.handle(handler).await.unwrap();
    for (id, status, state) in [
        ("retrying", "submitted", State::Waiting),
        ("parked", "delivered", State::Parked),
        ("late", "sent", State::Done),
    ] {
        fill(&inbox, [raw_message(id, "m", status)]).await;
        until(id, async || {
            let entry = entry(&inbox, id).await;
            (entry.state, entry.attempts) == (state, 1)
        })
        .await;
    }
    let expected = [
        ("submitted", true),
        ("delivered", true),
        ("delivered", false),
    ];
    assert_eq!(
        *seen.lock().unwrap(),
        expected.map(|(s, is)| (s.into(), is))
    );
}

async fn a_stuck_record_holds_up_no_other(db: Db) {
    let inbox = db.inbox().await;
    fill(
        &inbox,
        (0..300).map(|n| raw_message(&format!("stuck-{n}"), "stuck", "sent")),
    )
    .await;
    // These are long too, and more than one look passes.
    let others = (0..140 * 33).map(|n| raw_message(&n.to_string(), &(n % 140).to_string(), "sent"));
    fill(&inbox, others).await;
    let handler = async |event: Event<Labyrinthe>| {
        if event.id.starts_with("stuck") {
            std::future::pending::<()>().await;
        }
        Ok::<_, String>(())
    };
    let worker = inbox.worker().concurrency(2).drain_timeout(Duration::ZERO);
    worker.start(handler).await.unwrap();
    until("only the stuck record is left", async || {
        let counts = inbox.counts().await.unwrap()["labyrinthe"];
        (counts.waiting, counts.running) == (299, 1)
    })
    .await;
    inbox.drain().await;
}
