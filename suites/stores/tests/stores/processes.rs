//! Real processes, raced, restarted and killed while the reference sender delivers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use limbo_verify::Limbo;
use limbo_verify_sender::{Sample, Sender};
use limbo_verify_store::State;
use tokio::process::Command;

use crate::db::{Db, authority, variable};
use crate::events::{SECRET, ms, put, sample, secret, settled, until};
use crate::fleet::{Balancer, Process, assert_once_each, logged, new_sample, replica, run};
use crate::full_size;

on!(all: two_receivers_handle_each_event_once, a_claim_ends_with_the_lease_of_a_killed_process);
on!(sql:
    kill_9_loses_nothing_that_the_inbox_acknowledged,
    kill_9_leaves_each_in_tx_exactly_once,
    kill_9_leaves_each_transaction_exactly_once,
    an_event_that_kills_its_worker_is_parked_alone,
    a_crash_does_not_park_events_that_never_ran,
);

async fn two_receivers_handle_each_event_once(db: Db) {
    // At full size the lease shrinks with the sender's clock. The short run keeps it whole, since
    // it shares the machine with other tests.
    let (events, speed, lease) = match full_size() {
        true => (10_000, 20, 20_000 / 20),
        false => (300, 2000, 20_000),
    };
    let first = Process::start(&mut replica(&db, "once", lease)).await;
    let second = Process::start(&mut replica(&db, "once", lease)).await;
    let sender = first.sender().replica(&second.url()).unwrap();
    let sender = sender.speed(speed).concurrency(64).until_acknowledged();

    // Half the events send their three copies together, and the rest send them scattered.
    let samples: Vec<_> = (0..events).map(|_| new_sample()).collect();
    let (raced, scattered) = samples.split_at(events / 2);
    let mut groups: Vec<_> = raced.iter().map(|sample| vec![sample; 3]).collect();
    groups.extend(scattered.iter().flat_map(|s| [vec![s], vec![s], vec![s]]));
    fastrand::Rng::with_seed(3).shuffle(&mut groups);
    let deliveries = sender
        .deliver_all(groups.concat().into_iter().cloned())
        .await;

    assert!(deliveries.iter().all(|delivery| delivery.is_acknowledged()));
    let (handled, failed) = (logged(&db, "handled"), logged(&db, "failed").len());
    let ids: Vec<_> = samples.iter().map(|s| s.id().to_owned()).collect();
    assert_once_each(&ids, &handled);
    let attempts = || deliveries.iter().flat_map(|delivery| &delivery.attempts);
    let answered = |status| attempts().filter(|a| a.status() == Some(status)).count();
    assert!(failed > 0 && answered(503) > 0, "nothing failed or raced");
    assert!(answered(500) <= failed, "a 500 that no handler caused");
    let (attempts, handled, busy) = (attempts().count(), handled.len(), answered(503));
    println!("{attempts} attempts, {busy} got 503, {failed} runs failed, {handled} handled once");
}

async fn a_claim_ends_with_the_lease_of_a_killed_process(db: Db) {
    let mut doomed = Process::start(&mut replica(&db, "once", 3_600_000)).await;
    let heir = Process::start(&mut replica(&db, "once", 3_600_000)).await;
    let (sender, event) = (doomed.sender(), sample("slow"));
    tokio::join!(sender.send(&event), async {
        until("the handler begins", async || {
            logged(&db, "begun").len() == 1
        })
        .await;
        doomed.child.kill().await.unwrap();
    });
    let refusal = heir.sender().send(&event).await.error_code();
    assert_eq!(refusal.as_deref(), Some("in_flight"));

    db.jump(Duration::from_secs(3601)).await;
    assert_eq!(heir.sender().send(&event).await.status(), Some(200));
    assert_eq!(logged(&db, "handled"), ["slow"]);
}

/// Kills one of two processes at random moments under load, and then between a handler's write
/// and its commit. Gives the ids that got a 2xx, and the processes that are left running.
async fn under_fire(db: &Db, mode: &str) -> (Vec<String>, Vec<Process>) {
    let kills = if full_size() { 100 } else { 6 };
    let (balancer, over) = (Balancer::new(2), AtomicBool::new(false));
    let start = async |place| {
        let process = Process::start(&mut replica(db, mode, 300)).await;
        balancer.set(place, Some(process.sender()));
        process
    };
    let killer = async {
        let mut processes = vec![start(0).await, start(1).await];
        let mut random = fastrand::Rng::with_seed(9);
        until("an event is handled", async || {
            db.count("activity").await > 0
        })
        .await;
        for _ in 0..kills {
            tokio::time::sleep(ms(random.u64(..300))).await;
            let place = random.usize(..2);
            balancer.set(place, None);
            processes[place].child.kill().await.unwrap();
            processes[place] = start(place).await;
        }
        let stuck = sample("stuck");
        // On a slow machine the load outruns the workers, and this event is at the back of it.
        over.store(true, SeqCst);
        tokio::join!(balancer.deliver(&stuck), async {
            until("a handler is stuck", async || {
                !logged(db, "stuck").is_empty()
            })
            .await;
            let pid = logged(db, "stuck").remove(0);
            let place = processes.iter().position(|p| p.pid() == pid).unwrap();
            balancer.set(place, None);
            processes[place].child.kill().await.unwrap();
            processes[place] = start(place).await;
        });
        processes
    };
    let load = (0..16).map(async |_| {
        let mut acknowledged = Vec::new();
        while !over.load(SeqCst) {
            let sample = new_sample();
            // The inbox gets one attempt, so that no retry can hide a loss.
            if mode == "tx" {
                balancer.deliver(&sample).await;
            } else if !balancer.send(&sample).await.is_acknowledged() {
                continue;
            }
            acknowledged.push(sample.id().to_owned());
            tokio::time::sleep(ms(10)).await;
        }
        acknowledged
    });
    let (processes, acknowledged) = tokio::join!(killer, join_all(load));
    let mut acknowledged = acknowledged.concat();
    acknowledged.push("stuck".into());
    println!("{kills} kills, {} acknowledged", acknowledged.len());
    (acknowledged, processes)
}

async fn kill_9_loses_nothing_that_the_inbox_acknowledged(db: Db) {
    worker_under_fire(db, "inbox").await;
}

async fn kill_9_leaves_each_in_tx_exactly_once(db: Db) {
    worker_under_fire(db, "in_tx").await;
}

async fn worker_under_fire(db: Db, mode: &str) {
    let (acknowledged, _running) = under_fire(&db, mode).await;
    settled(&db.inbox().await).await;
    assert_once_each(&acknowledged, &db.effects().await);
    let retried = db.count("limbo_verify_inbox WHERE attempts > 1").await;
    println!("{retried} were taken again after a kill");
}

async fn kill_9_leaves_each_transaction_exactly_once(db: Db) {
    let (acknowledged, _running) = under_fire(&db, "tx").await;
    let effects = db.effects().await;
    assert_once_each(&acknowledged, &effects);
    assert_eq!(acknowledged.len(), effects.len());
}

async fn an_event_that_kills_its_worker_is_parked_alone(db: Db) {
    with_a_fatal_event(db, 6).await;
}

async fn a_crash_does_not_park_events_that_never_ran(db: Db) {
    with_a_fatal_event(db, 1).await;
}

async fn with_a_fatal_event(db: Db, attempts: u32) {
    let inbox = db.inbox().await;
    for id in ["a", "b", "fatal", "c"] {
        put(&inbox, id).await;
    }
    let mut command = replica(&db, "inbox", 1000);
    let command = command.env("MAX_ATTEMPTS", attempts.to_string());
    let mut process = None::<Process>;
    until("the inbox settles", async || {
        if process
            .as_mut()
            .is_none_or(|p| p.child.try_wait().unwrap().is_some())
        {
            process = Process::try_start(command).await;
        }
        let counts = inbox.counts().await.unwrap()["labyrinthe"];
        counts.waiting + counts.running == 0
    })
    .await;

    let parked = inbox.list(&State::Parked.into(), 0, 9).await.unwrap();
    let found: Vec<_> = parked.iter().map(|e| (&*e.id, e.attempts)).collect();
    assert_eq!(found, [("fatal", attempts)]);
    assert!(
        parked[0]
            .last_error
            .as_ref()
            .unwrap()
            .contains("the worker died")
    );
    assert_eq!(db.effects().await, ["a", "b", "c"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/test"]
async fn the_example_loses_and_repeats_nothing_through_a_rolling_restart() {
    crate::in_time(async {
        let (rate, seconds) = if full_size() { (500, 20) } else { (100, 3) };
        let (db, balancer) = (Db::postgres().await, Arc::new(Balancer::new(3)));
        let start = async |place| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_postgres_service"));
            command
                .stderr(std::process::Stdio::null())
                .env("DATABASE_URL", &db.url)
                .env("ADDR", "127.0.0.1:0");
            let process = Process::start(command.env("LIMBO_WEBHOOK_SECRET", SECRET)).await;
            let sender = Sender::new(&(process.url() + "webhooks/limbo"), secret());
            balancer.set(place, Some(sender.unwrap()));
            process
        };
        let processes = join_all((0..3).map(&start)).await;

        let began = Instant::now();
        let restarts = async {
            let mut restarted = Vec::new();
            for (place, mut process) in processes.into_iter().enumerate() {
                tokio::time::sleep(Duration::from_secs(seconds) / 4).await;
                run("kill", &["-TERM", &process.pid()]).await;
                assert!(process.child.wait().await.unwrap().success());
                balancer.set(place, None);
                restarted.push(start(place).await);
            }
            restarted
        };
        let load = async {
            let mut tick = tokio::time::interval(Duration::from_secs(1) / rate);
            let mut deliveries = Vec::new();
            for _ in 0..u64::from(rate) * seconds {
                tick.tick().await;
                let (balancer, sample) =
                    (balancer.clone(), Sample::<Limbo>::new("delivery.created"));
                let delivery =
                    async move { (balancer.deliver(&sample).await, sample.id().to_owned()) };
                deliveries.push(tokio::spawn(delivery));
            }
            join_all(deliveries)
                .await
                .into_iter()
                .map(Result::unwrap)
                .unzip()
        };
        let (_running, (attempts, ids)): (_, (Vec<_>, Vec<_>)) = tokio::join!(restarts, load);

        let (took, retries) = (began.elapsed(), attempts.iter().sum::<usize>() - ids.len());
        assert_once_each(&ids, &db.effects().await);
        println!("{} events in {took:.1?}, {retries} retries", ids.len());
    })
    .await;
}

/// The program also has rustls's `ring` feature on, and chooses no provider itself.
#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_rediss_url_reaches_a_server_or_a_whole_cluster() {
    crate::in_time(async {
        for url in ["TEST_REDIS_TLS_URL", "TEST_REDIS_CLUSTER_URL"] {
            let db = Db::redis_at(&variable(url));
            let mut command = replica(&db, "once", 20_000);
            let process = Process::start(command.env("SSL_CERT_FILE", authority())).await;
            let sender = process.sender().speed(2000).until_acknowledged();
            let samples: Vec<_> = (0..30).map(|_| new_sample()).collect();
            for _ in 0..2 {
                sender.deliver_all(samples.clone()).await;
            }
            assert_eq!(logged(&db, "handled").len(), 30);
        }
    })
    .await;
}
