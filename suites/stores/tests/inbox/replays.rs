//! A replay runs once more, and never at the cost of new events.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Event, Labyrinthe, RawEvent, Timestamp};
use limbo_verify_store::{Action, State};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::db::Db;
use crate::events::{HOUR, ms, until};
use crate::fleet::{Balancer, assert_once_each};
use crate::service::{apply, entry, fill, finish_all, idle, message, raw_message};
use crate::sized;

on!(sql:
    in_tx_applies_a_replay_once_through_kills,
    once_in_tx_applies_a_replay_once_through_kills,
    new_events_start_before_a_replay_ends,
    an_event_of_a_type_that_was_unknown_gets_its_record_in_a_replay,
);

async fn in_tx_applies_a_replay_once_through_kills(db: Db) {
    a_replay_is_applied_once(&db, "in_tx").await;
}

async fn once_in_tx_applies_a_replay_once_through_kills(db: Db) {
    a_replay_is_applied_once(&db, "once_in_tx").await;
}

async fn a_replay_is_applied_once(db: &Db, mode: &str) {
    let (count, lease, inbox) = (sized(600, 10_000), ms(1500), db.inbox().await);
    let old = |n: usize| message(&format!("old-{n}"), &(n / 3).to_string(), "sent");
    fill(
        &inbox,
        (0..count).map(|n| RawEvent::from(&old(n).event().unwrap())),
    )
    .await;
    let mut replicas = [db.process(mode, lease).await, db.process(mode, lease).await];
    idle(&inbox).await;

    let (balancer, is_over, began) = (Balancer::new(2), AtomicBool::new(false), Instant::now());
    (0..2).for_each(|place| balancer.set(place, Some(replicas[place].sender())));
    let traffic = async {
        let mut ids = Vec::new();
        for n in (0..100_000).take_while(|&n| n == 0 || !is_over.load(SeqCst)) {
            let new = message(&format!("new-{n}"), &(n % 200).to_string(), "delivered");
            balancer.deliver(&new).await;
            balancer.deliver(&old(n * 7 % count)).await;
            ids.push(new.id().to_owned());
        }
        ids
    };
    let replayed = async || db.count("activity WHERE kind <> '0'").await as usize;
    let replay = apply(&inbox, Action::Replay, |f| {
        f.containing = Some("old-".into())
    });
    let kills = async {
        for (place, replica) in replicas.iter_mut().enumerate() {
            until("it goes on", async || replayed().await > place * count / 3).await;
            replica.child.kill().await.unwrap();
            balancer.set(place, None);
            *replica = db.process(mode, lease).await;
            balancer.set(place, Some(replica.sender()));
        }
        until("all are replayed", async || replayed().await >= count).await;
        is_over.store(true, SeqCst);
    };
    let (mut ids, changed, ()) = tokio::join!(traffic, replay, kills);
    idle(&inbox).await;
    let (took, live) = (began.elapsed(), ids.len());
    println!("{mode}: {count} replayed in {took:.1?}, beside {live} new and as many duplicates");

    assert_eq!(changed, (count, 0));
    let runs = db.pairs("SELECT event_id, kind FROM activity").await;
    let mut runs: Vec<_> = runs.iter().map(|(id, run)| format!("{id} {run}")).collect();
    runs.sort();
    ids.iter_mut().for_each(|id| *id += " 0");
    ids.extend((0..2 * count).map(|n| format!("old-{} {}", n / 2, n % 2)));
    assert_once_each(&ids, &runs);
    assert_eq!(runs.len(), ids.len());
}

#[derive(Clone)]
struct Watch {
    /// How many more replays may end.
    allowed: Arc<Semaphore>,
    started: UnboundedSender<Instant>,
}

async fn watched(watch: Watch, event: Event<Labyrinthe>) -> Result<(), String> {
    if event.replay() == 0 {
        return watch
            .started
            .send(Instant::now())
            .map_err(|e| e.to_string());
    }
    tokio::time::sleep(ms(5)).await;
    watch.allowed.acquire().await.unwrap().forget();
    Ok(())
}

/// Half of the replays are short records' and half long ones', and so it is with the new events.
async fn new_events_start_before_a_replay_ends(db: Db) {
    let (count, inbox) = (sized(1000, 100_000), db.inbox().await);
    let record = |n: usize| format!("{}-{}", n % 2, n / [4, 80][n % 2]);
    let old = |n| raw_message(&format!("old-{n}"), &record(n), "sent");
    let early = |n| raw_message(&format!("early-{n}"), &format!("long-{}", n % 5), "sent");
    fill(&inbox, (0..count).map(old).chain((0..200).map(early))).await;
    finish_all(&inbox).await;

    let (started, mut starts) = unbounded_channel();
    let allowed = Arc::new(Semaphore::new(count / 2));
    let worker = inbox.worker().state(Watch {
        allowed: allowed.clone(),
        started,
    });
    worker.handle(watched).await.unwrap();
    let replay = apply(&inbox, Action::Replay, |f| {
        f.containing = Some("old-".into())
    });
    let (sender, mut waits) = (db.inbox().await, [Vec::new(), Vec::new()]);
    let traffic = async {
        for n in (0..5000).take_while(|&n| n < 10 || allowed.available_permits() > 0) {
            tokio::time::sleep(ms(sized(10, 100))).await;
            let record = [format!("new-{n}"), format!("long-{}", n % 5)];
            let event = raw_message(&format!("new-{n}"), &record[n % 2], "sent");
            let began = Instant::now();
            fill(&sender, [event]).await;
            let start = tokio::time::timeout(Duration::from_secs(100), starts.recv()).await;
            waits[n % 2].push(start.expect("it waits for the replay").unwrap() - began);
        }
    };
    assert_eq!(tokio::join!(replay, traffic).0, (count, 0));
    for (records, mut waits) in ["new", "long"].into_iter().zip(waits) {
        waits.sort();
        let (events, median, worst) = (waits.len(), waits[waits.len() / 2], waits.last().unwrap());
        println!("{events} events of {records} records: median {median:.0?}, worst {worst:.0?}");
    }
    let counts = inbox.counts().await.unwrap()["labyrinthe"];
    assert!((counts.waiting + counts.running) as usize >= count / 2);
    assert_eq!(inbox.put(&old(1), HOUR).await.unwrap(), Put::Duplicate);
    allowed.add_permits(count);
    inbox.drain().await;
}

async fn an_event_of_a_type_that_was_unknown_gets_its_record_in_a_replay(db: Db) {
    let (inbox, known) = (
        db.workers("in_tx").await,
        raw_message("a", "m", "delivered"),
    );
    let (kind, body) = (known.kind.into_owned(), known.body);
    fill(
        &inbox,
        [RawEvent::new("labyrinthe", None, known.id, kind, body)],
    )
    .await;
    idle(&inbox).await;
    assert_eq!(entry(&inbox, "a").await.record, None);

    for replays in 1..=2 {
        let all = apply(&inbox, Action::Replay, |f| f.until = Some(Timestamp::MAX));
        assert_eq!(all.await, (1, 0));
        idle(&inbox).await;
        let a = entry(&inbox, "a").await;
        assert_eq!((a.state, a.attempts, a.replays), (State::Done, 1, replays));
        assert_eq!(a.record.unwrap(), "message:m");
    }
    assert_eq!(db.statuses().await["/message:m"], "delivered");
    assert_eq!(db.count("limbo_verify_records WHERE events = 1").await, 1);
    assert_eq!(db.effects().await, ["a"; 3]);
}
