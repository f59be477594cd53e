//! That a long record slows neither the others nor itself.

use super::campaign::Campaign;
use super::work::{STUCK, Work};
use super::{Side, Trial};
use crate::databases::{Database, Engine};
use crate::report::Report;
use crate::rounds::Rounds;

pub async fn rows(report: &mut Report) {
    for engine in Engine::BOTH {
        behind_a_stuck_record(report, engine).await;
        long_record(report, engine).await;
    }
}

async fn trial(database: &Database, campaign: Campaign) -> Trial<'_> {
    Trial::new(database, Side::Ours, Work::Nothing, campaign).await
}

async fn behind_a_stuck_record(report: &mut Report, engine: Engine) {
    const WAITING: usize = 100_000;
    let name = format!(
        "{}: drain behind 100,000 of a stuck record / usual",
        engine.name()
    );
    if !report.wants(&name) {
        return;
    }
    let databases = [Database::new(engine).await, Database::new(engine).await];
    trial(&databases[0], Campaign::of_one_record(WAITING, STUCK))
        .await
        .store_backlog()
        .await;
    let drain =
        async |database: &Database| trial(database, Campaign::of(18_000)).await.drain().await;
    let found = Rounds::of(3, &databases, drain).await;
    let waiting = "SELECT count(*) FROM limbo_verify_inbox WHERE state NOT IN ('done', 'parked')";
    assert_eq!(databases[0].number(waiting).await, WAITING);
    report.at_least(
        &name,
        found.ratio(0, 1),
        0.8,
        &found.rates(&["behind it", "usual"]),
    );
    for database in databases {
        database.remove().await;
    }
}

/// Each record is alone in the inbox while it is accepted and drained.
async fn long_record(report: &mut Report, engine: Engine) {
    let name = format!(
        "{}: an event's time in a record of 10,000 / of 100",
        engine.name()
    );
    if !report.wants(&name) {
        return;
    }
    let found = Rounds::of(3, &[(1, 10_000), (20, 100)], async |&(records, events)| {
        let database = Database::new(engine).await;
        let trial = trial(&database, Campaign::of_records(records, events)).await;
        let rate = trial.accept_and_drain_in(&trial.campaign.by_record()).await;
        database.remove().await;
        rate
    })
    .await;
    report.at_most(
        &name,
        found.ratio(1, 0),
        1.0,
        &found.rates(&["long", "short"]),
    );
}
