//! One backlog, drained by one to four worker processes.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::campaign::Campaign;
use super::work::{Tally, Work};
use super::{Ours, Role, Service, Side, Trial, is_finished, until};
use crate::Result;
use crate::databases::{Database, Engine};
use crate::process::child;
use crate::report::Report;
use crate::rounds::{Rounds, per_second};

const EVENTS: usize = 4_500;
const WORKS: [(&str, Work); 2] = [
    ("upsert with `in_tx`", Work::Upsert),
    ("a 5 ms wait", Work::Wait),
];

pub async fn rows(report: &mut Report) {
    for engine in Engine::BOTH {
        for (handler, work) in WORKS {
            let name = |count| {
                format!(
                    "{}: backlog, {handler}, processes={count}, a second",
                    engine.name()
                )
            };
            let counts = Vec::from_iter((1..=4).filter(|&count| report.wants(&name(count))));
            let found = Rounds::of(3, &counts, async |&count| {
                let database = Database::new(engine).await;
                let trial = Trial::new(&database, Side::Ours, work, Campaign::of(EVENTS)).await;
                let rate = drain(&trial, handler, count).await.unwrap();
                database.remove().await;
                rate
            })
            .await;
            for (side, &count) in counts.iter().enumerate() {
                let detail = format!("{:.2} of processes={}", found.ratio(side, 0), counts[0]);
                report.figure(&name(count), found.median(side), &detail);
            }
        }
    }
}

async fn drain(trial: &Trial<'_>, handler: &str, processes: usize) -> Result<f64> {
    trial.store_backlog().await;
    let mut workers = Vec::new();
    for _ in 0..processes {
        let mut worker = child(&["work", &trial.database.url, handler]);
        let mut worker = worker
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let mut said = BufReader::new(worker.stdout.take().unwrap()).lines();
        said.next().ok_or("a worker did not start")??;
        workers.push((worker, said));
    }
    let began = Instant::now();
    for (worker, _) in &mut workers {
        writeln!(worker.stdin.as_mut().unwrap())?;
    }
    until(Duration::from_millis(5), async || {
        is_finished(trial.database, 0).await
    })
    .await;
    let rate = per_second(EVENTS, began);

    let mut runs = 0;
    for (mut worker, mut said) in workers {
        worker.wait()?;
        runs += said.next().ok_or("a worker failed")??.parse::<usize>()?;
    }
    assert_eq!(runs, EVENTS, "the handlers' runs");
    trial.work.check(trial.database, &trial.campaign).await;
    Ok(rate)
}

/// The child: says that it is ready, works from a line on stdin to its end, and prints its runs.
pub async fn work(url: &str, handler: &str) -> Result {
    let (_, work) = WORKS
        .into_iter()
        .find(|work| work.0 == handler)
        .ok_or("no such handler")?;
    let tally = Tally::of(EVENTS);
    let worker = Ours::open(url, work, tally.clone()).await;
    println!("ready");
    std::io::stdin().read_line(&mut String::new())?;
    worker.start(Role::Worker).await;
    std::io::stdin().read_line(&mut String::new())?;
    worker.stop().await;
    println!("{}", tally.runs());
    Ok(())
}
