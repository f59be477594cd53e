//! Workers: leases, retries, parking and draining.

use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::receiver::Inbox;
use limbo_verify::{Event, Labyrinthe, Limbo, Timestamp};
use limbo_verify_sender::Sample;
use limbo_verify_store::{Entry, Filter, SqlInbox, State, Verdict};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{Semaphore, oneshot};

use crate::db::Db;
use crate::events::{HOUR, ms, put, raw, settled, until};

on!(sql:
    workers_share_the_events_within_their_bounds,
    an_arrival_wakes_the_worker_and_brings_its_tenant,
    a_job_that_outlasts_its_lease_runs_once,
    every_kind_of_failure_is_retried_and_then_parked,
    retries_back_off,
    drain_waits_for_handlers_and_takes_no_more,
    a_job_cut_off_by_drain_spends_no_attempt,
    a_worker_that_lost_its_lease_cannot_undo_its_heir,
    a_status_written_late_without_a_lease_is_put_right,
);

async fn entries(inbox: &SqlInbox) -> Vec<Entry> {
    inbox.list(&Filter::default(), 0, 100).await.unwrap()
}

async fn workers_share_the_events_within_their_bounds(db: Db) {
    let inbox = db.inbox().await;
    let mut ids: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    join_all(ids.iter().map(|id| put(&inbox, id))).await;
    let other_provider = inbox
        .worker::<Limbo>()
        .start_raw(|_| ready(Err::<(), _>("not mine")));
    let _other_provider = other_provider.await.unwrap();

    let (gate, (seen, mut begun)) = (Arc::new(Semaphore::new(0)), unbounded_channel());
    for _ in 0..3 {
        let (gate, seen) = (gate.clone(), seen.clone());
        let worker = db.inbox().await.worker().concurrency(4);
        let worker = worker.start(move |event: Event<Labyrinthe>| {
            seen.send(event.id).unwrap();
            let gate = gate.clone();
            async move { gate.acquire().await.map(drop) }
        });
        let _ = worker.await.unwrap();
    }
    until("every worker is full", async || begun.len() >= 12).await;
    tokio::time::sleep(ms(300)).await;
    assert_eq!(begun.len(), 12);

    gate.add_permits(12);
    settled(&inbox).await;
    let mut handled = Vec::new();
    begun.recv_many(&mut handled, 1000).await;
    handled.sort();
    ids.sort();
    assert_eq!(handled, ids);
}

async fn an_arrival_wakes_the_worker_and_brings_its_tenant(db: Db) {
    let (inbox, (seen, mut tenants)) = (db.inbox().await, unbounded_channel());
    let worker = inbox.worker().poll_interval(Duration::MAX);
    let handler = move |event: Event<Labyrinthe>| ready(seen.send(event.tenant));
    let _worker = worker.start(handler).await.unwrap();
    for tenant in [Some("acme".to_owned()), Some("zenith".to_owned()), None] {
        let mut event = raw("a");
        event.tenant.clone_from(&tenant);
        inbox.put(&event, HOUR).await.unwrap();
        settled(&inbox).await;
        assert_eq!(tenants.recv().await.unwrap(), tenant);
    }
}

/// At full size this is a 15-minute job under the default lease.
async fn a_job_that_outlasts_its_lease_runs_once(db: Db) {
    let (inbox, runs) = (db.inbox().await, Arc::new(AtomicUsize::new(0)));
    let (length, lease) = match crate::full_size() {
        true => (Duration::from_secs(900), Duration::from_secs(30)),
        false => (Duration::from_secs(9), Duration::from_secs(4)),
    };
    for _ in 0..2 {
        let (runs, worker) = (runs.clone(), db.inbox().await.worker::<Labyrinthe>());
        let worker = worker.lease(lease).backoff(ms(1), ms(1)).start(move |_| {
            runs.fetch_add(1, SeqCst);
            async move {
                tokio::time::sleep(length).await;
                Ok::<_, String>(())
            }
        });
        let _ = worker.await.unwrap();
    }
    put(&inbox, "a").await;
    tokio::time::sleep(length).await;
    settled(&inbox).await;
    assert_eq!(runs.load(SeqCst), 1);
    assert_eq!(entries(&inbox).await, []);
}

async fn every_kind_of_failure_is_retried_and_then_parked(db: Db) {
    let inbox = db.inbox().await;
    for id in [
        "fails", "panics", "hangs", "gives up", "rambles", "succeeds",
    ] {
        put(&inbox, id).await;
    }
    let worker = inbox.worker().max_attempts(3).backoff(ms(1), ms(5));
    let worker = worker.handler_timeout(ms(100));
    let worker = worker.start(async |event: Event<Labyrinthe>| match &*event.id {
        "fails" => Err("it's \"down\"\0!".to_owned()),
        "panics" => panic!("in a handler"),
        "hangs" => pending().await,
        "gives up" => Ok(Verdict::GiveUp("no such account".into())),
        "rambles" => Err("€".repeat(100_000)),
        _ => Ok(Verdict::Done),
    });
    let worker = worker.await.unwrap();
    settled(&inbox).await;
    worker.drain().await;

    let parked = entries(&inbox).await;
    let found = parked
        .iter()
        .map(|e| (e.state, e.attempts, e.last_error.as_deref().unwrap()));
    let expected = [
        (State::Parked, 3, "it's \"down\"\0!"),
        (State::Parked, 3, "the handler panicked"),
        (State::Parked, 3, "the handler did not finish within 100ms"),
        (State::Parked, 1, "no such account"),
        (State::Parked, 3, &"€".repeat(666)),
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);

    assert!(inbox.requeue(parked[0].number).await.unwrap());
    let requeued = entries(&inbox).await.remove(0);
    assert_eq!((requeued.state, requeued.attempts), (State::Waiting, 0));
}

async fn retries_back_off(db: Db) {
    let inbox = db.inbox().await;
    put(&inbox, "a").await;
    let worker = inbox.worker::<Labyrinthe>().backoff(HOUR, 4 * HOUR);
    let _worker = worker.start(|_| ready(Err::<(), _>("down"))).await.unwrap();
    for (attempt, hours) in [(1, 1), (2, 2), (3, 4), (4, 4)] {
        let mut next = None;
        until("the attempt fails", async || {
            let entry = entries(&inbox).await.remove(0);
            next = entry.next_attempt_at.filter(|_| entry.attempts == attempt);
            next.is_some()
        })
        .await;
        let wait = next.unwrap().as_second() - Timestamp::now().as_second();
        assert!(
            (hours * 3600 - 300..=hours * 7200 + 1).contains(&wait),
            "{attempt}: {wait} s"
        );
        db.jump(9 * HOUR).await;
    }
}

async fn drain_waits_for_handlers_and_takes_no_more(db: Db) {
    let (inbox, (seen, mut begun)) = (db.inbox().await, unbounded_channel());
    put(&inbox, "a").await;
    put(&inbox, "b").await;
    let worker = inbox
        .worker::<Labyrinthe>()
        .concurrency(1)
        .drain_timeout(HOUR);
    let worker = worker.start(move |_| {
        let (finish, finished) = oneshot::channel::<()>();
        seen.send(finish).unwrap();
        finished
    });
    let (worker, finish) = (worker.await.unwrap(), begun.recv().await.unwrap());
    assert!(tokio::time::timeout(ms(200), worker.drain()).await.is_err());
    finish.send(()).unwrap();
    worker.drain().await;

    let left = entries(&inbox).await;
    let left: Vec<_> = left.iter().map(|e| (&*e.id, e.state, e.attempts)).collect();
    assert_eq!(left, [("b", State::Waiting, 0)]);
}

async fn a_job_cut_off_by_drain_spends_no_attempt(db: Db) {
    let inbox = db.inbox().await;
    put(&inbox, "a").await;
    let worker = inbox.worker::<Labyrinthe>().drain_timeout(ms(50));
    let worker = worker
        .start(|_| pending::<Result<(), String>>())
        .await
        .unwrap();
    until("it runs", async || entries(&inbox).await[0].attempts == 1).await;
    worker.drain().await;
    let entry = entries(&inbox).await.remove(0);
    assert_eq!((entry.state, entry.attempts), (State::Waiting, 0));
}

async fn a_worker_that_lost_its_lease_cannot_undo_its_heir(db: Db) {
    let (inbox, (seen, mut begun)) = (db.inbox().await, unbounded_channel());
    let start = async || {
        let (seen, worker) = (seen.clone(), inbox.worker::<Labyrinthe>());
        let worker = worker.concurrency(2).lease(HOUR).backoff(ms(1), ms(1));
        let worker = worker.start(move |event| {
            let (finish, finished) = oneshot::channel::<Verdict>();
            seen.send((event.id, finish)).unwrap();
            finished
        });
        worker.await.unwrap()
    };
    put(&inbox, "gives up").await;
    put(&inbox, "succeeds").await;
    let stale = start().await;
    let stale_runs = [begun.recv().await.unwrap(), begun.recv().await.unwrap()];
    until("both are known to have begun", async || {
        entries(&inbox)
            .await
            .iter()
            .all(|entry| entry.attempts == 1)
    })
    .await;
    db.jump(2 * HOUR).await;
    let _heir = start().await;
    let _heirs_runs = [begun.recv().await.unwrap(), begun.recv().await.unwrap()];

    for (id, finish) in stale_runs {
        let verdict = if id == "succeeds" {
            Verdict::Done
        } else {
            Verdict::GiveUp(id)
        };
        finish.send(verdict).unwrap();
    }
    stale.drain().await;
    let left = entries(&inbox).await;
    let left: Vec<_> = left.iter().map(|e| (&*e.id, e.state, e.attempts)).collect();
    assert_eq!(left, [("gives up", State::Running, 2)]);
}

async fn a_status_written_late_without_a_lease_is_put_right(db: Db) {
    let (inbox, (seen, mut begun)) = (db.inbox().await, unbounded_channel());
    let start = async || {
        let (seen, worker) = (seen.clone(), inbox.worker::<Labyrinthe>());
        let worker = worker.concurrency(1).lease(HOUR).backoff(ms(1), ms(1));
        let worker = worker.start(move |event| {
            let (finish, finished) = oneshot::channel::<()>();
            seen.send((event.current().unwrap().status.to_string(), finish))
                .unwrap();
            finished
        });
        worker.await.unwrap()
    };
    let report = async |status: &str| {
        let sample = Sample::<Labyrinthe>::new("message.status_changed");
        let sample = sample.set("data.message_id", "m").unwrap();
        let event = sample.set("data.status", status).unwrap().event().unwrap();
        inbox.put(&(&event).into(), HOUR).await.unwrap();
    };
    report("sent").await;
    let _stale = start().await;
    let (stale_status, stale) = begun.recv().await.unwrap();
    until("it runs", async || entries(&inbox).await[0].attempts == 1).await;
    db.jump(2 * HOUR).await;
    report("delivered").await;

    let _heir = start().await;
    for _ in 0..2 {
        let (status, finish) = begun.recv().await.unwrap();
        assert_eq!(status, "delivered");
        finish.send(()).unwrap();
    }
    settled(&inbox).await;
    assert_eq!(stale_status, "sent");
    stale.send(()).unwrap();
    let (last_status, finish) = begun.recv().await.unwrap();
    assert_eq!(last_status, "delivered");
    finish.send(()).unwrap();
    settled(&inbox).await;
    assert!(begun.is_empty());
}

#[tokio::test]
async fn settings_that_cannot_work_are_refused() {
    crate::in_time(async {
        let db = Db::sqlite().await;
        let inbox = db.inbox().await;
        let worker = || inbox.worker::<Labyrinthe>();
        for (worker, name) in [
            (worker().concurrency(0), "concurrency"),
            (worker().max_attempts(0), "max_attempts"),
            (worker().lease(Duration::ZERO), "lease"),
            (worker().backoff(HOUR, ms(1)), "longest backoff"),
            (worker().poll_interval(Duration::ZERO), "poll_interval"),
        ] {
            let error = worker
                .start(|_| ready(Ok::<_, String>(())))
                .await
                .unwrap_err();
            assert!(error.to_string().contains(name), "{error}");
        }
    })
    .await;
}
