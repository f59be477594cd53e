//! The two halves of accepting and draining, each alone. Nothing that does both can beat either.

use std::time::Instant;

use limbo_verify_store::sqlx;

use super::campaign::Campaign;
use super::work::{GUARDED_UPSERT, Tally, Work, guarded_upsert};
use super::{HANDLERS, POOL, Role, Side, Trial, deliver, share};
use crate::databases::{CALLERS, Database, Engine, Pool, either};
use crate::report::Report;
use crate::rounds::{Rounds, per_second};

const EVENTS: usize = 6_000;
const BACKLOG: usize = 30_000;

#[derive(Clone, Copy, PartialEq)]
enum Floor {
    Transaction,
    Statement,
    Accept,
    Backlog,
}

pub async fn rows(report: &mut Report) {
    for engine in Engine::BOTH {
        let mut rows = Vec::from(
            [
                (
                    "the upsert alone, between BEGIN and COMMIT",
                    Floor::Transaction,
                ),
                ("the upsert alone, as one statement", Floor::Statement),
                ("our accepting alone, with no worker", Floor::Accept),
                (
                    "a backlog read and marked done, with no lease",
                    Floor::Backlog,
                ),
            ]
            .map(|(name, floor)| (format!("{}: {name}, a second", engine.name()), floor)),
        );
        rows.retain(|(name, _)| report.wants(name));
        let found = Rounds::of(3, &rows, async |&(_, floor)| {
            let database = Database::new(engine).await;
            let events = if floor == Floor::Backlog {
                BACKLOG
            } else {
                EVENTS
            };
            let trial = Trial::new(&database, Side::Ours, Work::Upsert, Campaign::of(events)).await;
            let rate = match floor {
                Floor::Accept => accept(&trial).await,
                Floor::Backlog => backlog(&trial).await,
                _ => upserts(&trial, floor).await,
            };
            database.remove().await;
            rate
        })
        .await;
        for (side, (name, _)) in rows.iter().enumerate() {
            report.figure(name, found.median(side), "");
        }
    }
}

/// With only sqlx around them. On SQLite one connection is fastest.
async fn upserts(trial: &Trial<'_>, floor: Floor) -> f64 {
    let size = if trial.database.engine == Engine::Sqlite {
        1
    } else {
        POOL
    };
    let pool = Pool::open(&trial.database.url, size).await;
    let (shared, began) = (pool.clone(), Instant::now());
    share(&trial.campaign, HANDLERS, move |event| {
        let pool = shared.clone();
        async move {
            if floor == Floor::Statement {
                return guarded_upsert(&pool, &event.message, event.status)
                    .await
                    .unwrap();
            }
            either!(&pool, pool => {
                let mut tx = pool.begin().await.unwrap();
                let upsert = sqlx::query(GUARDED_UPSERT).bind(&event.message).bind(event.status);
                upsert.execute(&mut *tx).await.unwrap();
                tx.commit().await.unwrap();
            });
        }
    })
    .await;
    let rate = per_second(EVENTS, began);
    pool.close().await;
    trial.work.check(trial.database, &trial.campaign).await;
    rate
}

/// The least that a drain with history and records asks of our tables, from one connection: each
/// body and history is read and each row updated, a thousand at a time, and nothing is decoded.
async fn backlog(trial: &Trial<'_>) -> f64 {
    const READ: &str = "
        SELECT body, history FROM limbo_verify_inbox JOIN limbo_verify_records AS known
        ON known.key = record_key WHERE number > $1 AND number <= $1 + 1000";
    const MARK: &str = "
        UPDATE limbo_verify_inbox SET state = 'done', finished_at = due_at
        WHERE number > $1 AND number <= $1 + 1000";
    trial.store_backlog().await;
    let pool = Pool::open(&trial.database.url, 1).await;
    let (began, mut read) = (Instant::now(), 0);
    for after in (0..BACKLOG as i64).step_by(1000) {
        either!(&pool, pool => {
            read += sqlx::query(READ).bind(after).fetch_all(pool).await.unwrap().len();
            sqlx::query(MARK).bind(after).execute(pool).await.unwrap();
        });
    }
    let rate = per_second(BACKLOG, began);
    pool.close().await;
    assert_eq!(read, BACKLOG);
    rate
}

async fn accept(trial: &Trial<'_>) -> f64 {
    let receiver = trial.open(&Tally::of(0)).await;
    receiver.start(Role::Receiver).await;
    let began = Instant::now();
    deliver(&receiver, &trial.campaign, CALLERS).await;
    let rate = per_second(EVENTS, began);
    receiver.stop().await;
    assert_eq!(
        trial
            .database
            .number("SELECT count(*) FROM limbo_verify_inbox")
            .await,
        EVENTS
    );
    rate
}
