use std::collections::HashSet;
use std::fmt::Debug;
use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::backend::{
    Consumer, Crash, Ending, Exchange, Next, Queue, Reply, Subscription, Taken,
};
use limbo_verify::receiver::Put;
use limbo_verify::{Event, Labyrinthe, Limbo, Provider, RawEvent};
use tokio::time::sleep;

use super::{LONG, SHORT};

/// Checks what workers rely on in a [`Queue`], which takes about a second.
///
/// `first` and `second` must share their events, as two replicas of one service would. They must
/// begin empty, and have no worker.
pub async fn check_queue<Q: Queue<Error: Debug>>(first: &Q, second: &Q) {
    let prepared = tokio::join!(first.prepare(), second.prepare());
    prepared.0.and(prepared.1).expect("prepare failed");
    let a = &mut Worker::on::<Labyrinthe, _>(first).await;
    let b = &mut Worker::on::<Labyrinthe, _>(second).await;

    an_event_is_stored_once_and_taken_whole(first, second, a, b).await;
    takes_are_bounded_and_oldest_first(first, a).await;
    endings_are_recorded(first, a, b).await;
    a_record_is_held_with_its_event(first, a, b).await;
    a_recheck_reopens_only_if_the_record_has_changed(first, a).await;
    a_lease_lasts_until_it_is_reaped(first, a, b).await;
    racing_workers_share_nothing(first, a, b).await;
}

struct Worker(Box<dyn Consumer>);

impl Worker {
    async fn on<P: Provider, Q: Queue<Error: Debug>>(queue: &Q) -> Self {
        let consumer = queue.consumer(Subscription::new::<P>(false)).await;
        Self(consumer.expect("a consumer did not start"))
    }

    /// By default it lets go of everything, and takes nothing.
    async fn ask(&mut self, change: impl FnOnce(&mut Exchange)) -> Reply {
        let mut exchange = Exchange {
            endings: Vec::new(),
            held: Vec::new(),
            lease: LONG,
            must_write: true,
            reap: false,
            wanted: 0,
            wanted_with_replays: 0,
            bytes: 1 << 20,
        };
        change(&mut exchange);
        let reply = self.0.exchange(&exchange).await.expect("exchange failed");
        match reply.more && reply.taken.is_empty() && !reply.lost && !exchange.reap {
            true => self.0.exchange(&exchange).await.expect("exchange failed"),
            false => reply,
        }
    }

    async fn take(&mut self, wanted: usize) -> Vec<Taken> {
        self.ask(|ask| ask.wanted = wanted).await.taken
    }

    async fn end(&mut self, events: &[Taken], next: Next) {
        let ending = |taken: &Taken| Ending {
            ticket: taken.ticket,
            next,
            attempts: taken.attempts + 1,
            crash: Crash::None,
            error: (next != Next::Done).then(|| "it's a \0 failure".into()),
        };
        let endings = events.iter().map(ending).collect();
        let reply = self.ask(|ask| ask.endings = endings).await;
        assert!(reply.unrecorded.is_empty(), "an ending was left unrecorded");
    }
}

fn event(id: &str, message: &str, status: &str) -> RawEvent {
    let body = format!(
        r#"{{"id":"{id}","event":"message.status_changed","timestamp":0,
            "data":{{"message_id":"{message}","recipient":"1","status":"{status}"}}}}"#
    );
    RawEvent::from(&Event::<Labyrinthe>::from_trusted(body).expect("the event is valid"))
}

async fn put(queue: &impl Queue, event: &RawEvent) -> Put {
    queue.put(event, LONG).await.expect("put failed")
}

/// Stores an event for each id, in a record of its own.
async fn fill(queue: &impl Queue, ids: &[&str]) {
    for id in ids {
        let stored = put(queue, &event(id, id, "sent")).await;
        assert_eq!(stored, Put::Stored, "a new event");
    }
}

fn ids(events: &[Taken]) -> Vec<&str> {
    events.iter().map(|taken| &*taken.event.id).collect()
}

async fn an_event_is_stored_once_and_taken_whole<Q: Queue<Error: Debug>>(
    first: &Q,
    second: &Q,
    a: &mut Worker,
    b: &mut Worker,
) {
    let mut event = event(r"it's \u0000 é", "whole", "sent");
    event.tenant = Some("acme".into());
    let copies = join_all([first, second, first].map(|queue| put(queue, &event))).await;
    let stored = copies.iter().filter(|put| **put == Put::Stored);
    assert_eq!(stored.count(), 1, "racing copies that were stored");
    let others = Worker::on::<Limbo, _>(second).await.take(9).await;
    assert!(others.is_empty(), "took another provider's event");

    let taken = a.take(9).await;
    assert_eq!(ids(&taken), [&event.id], "a new event");
    let parts = |e: &RawEvent| (e.provider, e.tenant.clone(), e.kind.clone(), e.body.clone());
    assert_eq!(parts(&taken[0].event), parts(&event), "the event changed");
    let facts = (taken[0].attempts, taken[0].crash, taken[0].retention);
    assert_eq!(facts, (0, Crash::None, LONG), "a new event");
    assert!(b.take(9).await.is_empty(), "took a held event");

    a.end(&taken, Next::Done).await;
    assert_eq!(put(second, &event).await, Put::Duplicate, "a done event");
    assert!(b.take(9).await.is_empty(), "took a done event");
    event.tenant = None;
    assert_eq!(put(second, &event).await, Put::Stored, "another tenant's");
    let taken = b.take(9).await;
    b.end(&taken, Next::Done).await;
}

async fn takes_are_bounded_and_oldest_first(queue: &impl Queue, a: &mut Worker) {
    fill(queue, &["1", "2", "3"]).await;
    assert_eq!(ids(&a.take(2).await), ["1", "2"], "a take of two");
    let small = a.ask(|ask| (ask.wanted, ask.bytes) = (9, 1)).await;
    assert_eq!(ids(&small.taken), ["1"], "a take of one byte");
    let taken = a.take(9).await;
    assert_eq!(ids(&taken), ["1", "2", "3"], "events that were given back");
    assert_eq!(taken[0].attempts, 0, "taking spent an attempt");
    a.end(&taken, Next::Done).await;
}

async fn endings_are_recorded(queue: &impl Queue, a: &mut Worker, b: &mut Worker) {
    fill(queue, &["parked", "later", "again"]).await;
    let taken = a.take(9).await;
    a.end(&taken[..1], Next::Parked).await;
    a.end(&taken[1..2], Next::Retry(LONG)).await;
    a.end(&taken[2..], Next::Retry(Duration::ZERO)).await;
    a.end(&taken[2..], Next::Parked).await;
    let again = b.take(9).await;
    assert_eq!(ids(&again), ["again"], "what is due, after a stale ending");
    assert_eq!(again[0].attempts, 1, "the attempts of a retry");
    a.end(&taken[2..], Next::Done).await;
    assert!(b.take(9).await.is_empty(), "a stale success did not count");
}

async fn a_record_is_held_with_its_event(queue: &impl Queue, a: &mut Worker, b: &mut Worker) {
    put(queue, &event("delivered", "record", "delivered")).await;
    let first = a.take(9).await;
    put(queue, &event("sent", "record", "sent")).await;
    assert!(b.take(9).await.is_empty(), "took from a held record");
    let held = vec![(first[0].ticket, true)];
    let own = a.ask(|ask| (ask.held, ask.wanted) = (held, 9)).await;
    assert!(own.taken.is_empty(), "took from its own held record");

    a.end(&first, Next::Retry(LONG)).await;
    let second = b.take(9).await;
    assert_eq!(ids(&second), ["sent"], "a retry held up its record");
    let lock = first[0].ticket.record_lock.expect("no record lock");
    assert_eq!(second[0].ticket.record_lock, Some(lock), "a record's lock");
    let (name, history) = second[0].record.as_ref().expect("no record");
    let history = limbo_verify::record::History::from_bytes(history);
    let current = history.current::<Labyrinthe>(name, "sent");
    let current = current.expect("an empty history");
    let found = (&*current.record, &*current.status, current.is_this_event);
    assert_eq!(found, ("message:record", "delivered", false), "the status");
    b.end(&second, Next::Done).await;
}

async fn a_recheck_reopens_only_if_the_record_has_changed(queue: &impl Queue, a: &mut Worker) {
    fill(queue, &["same", "changed"]).await;
    let taken = a.take(9).await;
    a.end(&taken, Next::Done).await;
    put(queue, &event("newer", "changed", "delivered")).await;
    a.end(&taken, Next::Recheck).await;
    let again = a.take(9).await;
    let found = HashSet::from_iter(ids(&again));
    assert_eq!(found, HashSet::from(["changed", "newer"]), "a recheck");
    a.end(&again, Next::Done).await;
}

async fn a_lease_lasts_until_it_is_reaped(queue: &impl Queue, a: &mut Worker, b: &mut Worker) {
    fill(queue, &["begun", "held"]).await;
    let taken = a.take(9).await;
    let held = || vec![(taken[0].ticket, true), (taken[1].ticket, false)];
    let reap = |ask: &mut Exchange| (ask.reap, ask.wanted) = (true, 9);
    assert!(b.ask(reap).await.taken.is_empty(), "reaped a live lease");

    for _ in 0..2 {
        let renewal = a.ask(|ask| (ask.held, ask.lease) = (held(), SHORT)).await;
        assert!(!renewal.lost, "lost a lease that was not reaped");
        sleep(2 * SHORT).await;
        let reply = b.ask(|ask| ask.wanted = 9).await;
        assert!(reply.taken.is_empty(), "took from an unreaped lease");
        assert!(reply.can_reap, "an ended lease was not noticed");
    }
    b.ask(reap).await;
    let heirs = b.take(9).await;
    let found: Vec<_> = heirs.iter().map(|t| (t.crash, t.attempts)).collect();
    assert_eq!(found, [(Crash::Begun, 0), (Crash::Held, 0)], "after a reap");
    assert!(a.ask(|ask| ask.held = held()).await.lost, "a reaped lease");
    a.end(&taken, Next::Parked).await;
    let heirs = b.take(9).await;
    assert_eq!(heirs.len(), 2, "a reaped worker parked its events");
    b.end(&heirs, Next::Done).await;
}

async fn racing_workers_share_nothing(queue: &impl Queue, a: &mut Worker, b: &mut Worker) {
    let event = |n| event(&format!("race-{n}"), &format!("race-{}", n % 3), "sent");
    let events: Vec<_> = (0..120).map(event).collect();
    join_all(events.iter().map(|event| put(queue, event))).await;
    let mut seen = HashSet::new();
    for _ in 0..events.len() {
        let (ours, theirs) = tokio::join!(a.take(2), b.take(2));
        for taken in ours.iter().chain(&theirs) {
            assert!(seen.insert(taken.ticket.number), "an event was taken twice");
        }
        let lock = |taken: &Taken| taken.ticket.record_lock;
        let is_shared = |one| theirs.iter().any(|other| lock(one) == lock(other));
        assert!(!ours.iter().any(is_shared), "two workers held one record");
        tokio::join!(a.end(&ours, Next::Done), b.end(&theirs, Next::Done));
        if seen.len() == events.len() {
            return;
        }
    }
    panic!("some events were never taken");
}
