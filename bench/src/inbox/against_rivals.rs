//! The inbox beside what a team would assemble: `webhook-verify` and a job queue.

use super::campaign::Campaign;
use super::work::Work;
use super::{Side, Trial};
use crate::databases::{Database, Engine};
use crate::report::Report;
use crate::rounds::Rounds;

#[derive(Clone, Copy, PartialEq)]
enum Timed {
    AcceptAndDrain,
    /// The same, where the rival too runs one event of a record at a time.
    InRecords,
    Drain,
    Latency,
}

const STALL: std::time::Duration = std::time::Duration::from_secs(30);

/// A name, what is timed, on how many events, and the targets on PostgreSQL and SQLite.
type Row = (&'static str, Timed, Work, usize, [Option<f64>; 2]);

#[rustfmt::skip]
const ROWS: [Row; 6] = [
    ("accept and drain, empty handler", Timed::AcceptAndDrain, Work::Nothing, 9_000, [Some(4.0), Some(2.0)]),
    ("accept and drain, upsert with `in_tx`", Timed::AcceptAndDrain, Work::Upsert, 6_000, [Some(3.0), Some(2.0)]),
    ("drain a backlog, empty handler", Timed::Drain, Work::Nothing, 90_000, [Some(2.0), Some(2.0)]),
    ("delivery to handler, latency", Timed::Latency, Work::Nothing, 21, [Some(1.5), Some(1.5)]),
    ("accept and drain, upsert, rival in named queues", Timed::InRecords, Work::Upsert, 3_000, [None, None]),
    ("accept and drain, the `once_in_tx` form", Timed::AcceptAndDrain, Work::UpsertOnce, 6_000, [None, None]),
];

pub async fn rows(report: &mut Report) {
    for engine in Engine::BOTH {
        for (name, timed, work, events, targets) in ROWS {
            let name = format!("{}: {name} / rival", engine.name());
            // apalis has nothing that keeps a record's events apart.
            if !report.wants(&name) || (engine, timed) == (Engine::Sqlite, Timed::InRecords) {
                continue;
            }
            let mut sides = Vec::from_iter([Some(Side::Ours), rival(timed)].into_iter().flatten());
            let has_limit = matches!(
                (timed, work),
                (Timed::AcceptAndDrain, Work::Upsert) | (Timed::Drain, _)
            );
            if has_limit && engine == Engine::Postgres && sides.len() > 1 {
                sides.push(Side::Bare);
            }
            let round = async |&side: &Side| round(engine, side, timed, work, events).await;
            let found = Rounds::of(5, &sides, round).await;
            if sides.len() == 1 {
                report.figure(&name, found.median(0), "ours alone, a second or in ms");
                continue;
            }
            let (ratio, rival) = (
                found.ratio(0, 1),
                ["graphile_worker", "apalis"][engine as usize],
            );
            let rates = found.rates(&["ours", rival]);
            match targets[engine as usize] {
                Some(target) if timed == Timed::Latency => {
                    let detail = format!(
                        "ours {:.2} ms, {rival} {:.2} ms",
                        found.median(0),
                        found.median(1)
                    );
                    report.at_most(&name, ratio, target, &detail);
                }
                Some(target) => report.at_least(&name, ratio, target, &rates),
                None => report.figure(&name, ratio, &rates),
            }
            if sides.contains(&Side::Bare) {
                let detail = format!(
                    "{:.0}/s, of which ours is {:.2}",
                    found.median(2),
                    found.ratio(0, 2)
                );
                report.figure(
                    &format!("{name}, bare statements"),
                    found.ratio(2, 1),
                    &detail,
                );
            }
        }
    }
}

/// graphile_worker now and then stops polling with jobs left. A rival's round is then taken again.
async fn round(engine: Engine, side: Side, timed: Timed, work: Work, events: usize) -> f64 {
    for _ in 0..3 {
        let database = Database::new(engine).await;
        let trial = Trial::new(&database, side, work, Campaign::of(events)).await;
        let figure = async {
            match timed {
                Timed::Drain if side == Side::Bare => trial.bare_drain().await,
                _ if side == Side::Bare => trial.bare_accept_and_upsert().await,
                Timed::AcceptAndDrain | Timed::InRecords => trial.accept_and_drain().await,
                Timed::Drain => trial.drain().await,
                Timed::Latency => trial.latency().await,
            }
        };
        let figure = tokio::time::timeout(STALL, figure).await;
        database.remove().await;
        match figure {
            Ok(figure) => return figure,
            Err(_) if matches!(side, Side::Ours | Side::Bare) => panic!("our inbox stalled"),
            Err(_) => println!("the rival stalled, and its round is taken again"),
        }
    }
    panic!("the rival stalled three times");
}

#[cfg(feature = "peers")]
fn rival(timed: Timed) -> Option<Side> {
    // Under load it polls often, so that its last jobs never wait. Idle, it polls as we do.
    let poll = if timed == Timed::Latency { 100 } else { 10 };
    let tuning = crate::rivals::Tuning {
        poll: std::time::Duration::from_millis(poll),
        named_queues: timed == Timed::InRecords,
    };
    crate::process::setting("RIVAL", true).then_some(Side::Rival(tuning))
}

#[cfg(not(feature = "peers"))]
fn rival(_: Timed) -> Option<Side> {
    None
}
