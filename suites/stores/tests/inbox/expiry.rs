//! What is erased or has expired is gone, and the database stops growing.

use std::time::{Duration, Instant};

use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Event, Labyrinthe};
use limbo_verify_store::{Action, BodyState, SqlInbox};

use crate::db::Db;
use crate::events::{HOUR, ms};
use crate::service::{DAY, apply, entry, idle, raw_message};
use crate::sized;

on!(sql:
    erased_text_is_in_no_row,
    expired_text_is_in_no_row_and_the_id_outlasts_it,
    with_no_history_a_body_goes_as_its_event_finishes,
    a_body_outlasts_a_short_retention_and_an_unfinished_event_both,
    the_database_stops_growing,
);

const PHONE: &str = "243990000142";
const TABLES: [&str; 6] = ["inbox", "records", "leases", "effects", "ids", "sources"];

/// How many values of our tables hold the phone number, as text or as bytes.
async fn traces(db: &Db) -> i64 {
    let (hex, mut found) = (PHONE.replace("", "3"), 0);
    for table in TABLES.map(|table| format!("limbo_verify_{table}")) {
        let columns = match db.is_sqlite() {
            true => format!("SELECT name, '' FROM pragma_table_info('{table}')"),
            false => format!(
                "SELECT attname::text, '' FROM pg_attribute
                 WHERE attrelid = '{table}'::regclass AND attnum > 0"
            ),
        };
        for (column, _) in db.pairs(&columns).await {
            let (text, hex) = (format!("CAST({column} AS text)"), &hex[..24]);
            let rows = format!("{table} WHERE {text} LIKE '%{PHONE}%' OR {text} LIKE '%{hex}%'");
            found += db.count(&rows).await;
        }
    }
    found
}

/// One event that is done after a failure, and one that is dropped. Both errors hold the number.
async fn finish_two(inbox: &SqlInbox, retention: Duration) {
    for id in ["done", "dropped"] {
        let event = raw_message(id, "m", "sent");
        inbox.put(&event, retention).await.unwrap();
    }
    let handler = async |event: Event<Labyrinthe>| match (&*event.id, event.attempt()) {
        ("done", 2) => Ok(()),
        _ => Err(format!("{PHONE} is unknown")),
    };
    let worker = inbox.worker().max_attempts(2).backoff(ms(1), ms(1));
    let worker = worker.start(handler).await.unwrap();
    idle(inbox).await;
    worker.drain().await;
    assert_eq!(apply(inbox, Action::Drop, |_| ()).await, (1, 1));
}

async fn assert_gone(db: &Db, inbox: &SqlInbox, why: BodyState) {
    assert_eq!(traces(db).await, 0);
    for id in ["done", "dropped"] {
        let shown = inbox.show(entry(inbox, id).await.number).await;
        let (entry, body) = shown.unwrap().unwrap();
        assert_eq!((entry.state.as_str(), entry.body_state), (id, why));
        assert!(entry.finished_at.is_some() && entry.last_error.is_none() && body.is_empty());
        let again = inbox.put(&raw_message(id, "m", "sent"), HOUR).await;
        assert_eq!(again.unwrap(), Put::Duplicate);
    }
    let replay = apply(inbox, Action::Replay, |f| {
        f.record = Some("message:m".into())
    });
    assert_eq!(replay.await, (0, 2));
    assert_eq!(traces(db).await, 0);
}

async fn erased_text_is_in_no_row(db: Db) {
    let inbox = db.inbox().await;
    finish_two(&inbox, HOUR).await;
    assert_eq!(traces(&db).await, 4);
    let erase = apply(&inbox, Action::Erase, |f| f.containing = Some(PHONE.into()));
    assert_eq!(erase.await, (2, 0));
    assert_gone(&db, &inbox, BodyState::Erased).await;
}

async fn expired_text_is_in_no_row_and_the_id_outlasts_it(db: Db) {
    let inbox = db.inbox().await;
    finish_two(&inbox, 31 * DAY).await;
    db.jump(7 * DAY).await;
    db.swept_until("limbo_verify_inbox WHERE body IS NULL", 2)
        .await;
    assert_gone(&db, &inbox, BodyState::Expired).await;
    assert_eq!(db.count("limbo_verify_records").await, 1);

    db.jump(24 * DAY).await;
    db.swept_until("limbo_verify_inbox", 0).await;
    assert_eq!(db.count("limbo_verify_records").await, 0);
}

async fn with_no_history_a_body_goes_as_its_event_finishes(db: Db) {
    let inbox = db.inbox().await.keep_bodies(Duration::ZERO);
    finish_two(&inbox, HOUR).await;
    assert_gone(&db, &inbox, BodyState::NotKept).await;
}

async fn a_body_outlasts_a_short_retention_and_an_unfinished_event_both(db: Db) {
    let inbox = db.inbox().await;
    finish_two(&inbox, HOUR).await;
    apply(&inbox, Action::Replay, |f| f.id = Some("dropped".into())).await;
    let brief = db.inbox().await.keep_bodies(DAY);
    brief
        .put(&raw_message("brief", "m", "sent"), HOUR)
        .await
        .unwrap();
    apply(&brief, Action::Drop, |f| f.id = Some("brief".into())).await;

    db.jump(6 * DAY).await;
    db.swept_until("limbo_verify_inbox", 2).await;
    assert_eq!(entry(&inbox, "done").await.body_state, BodyState::Kept);
    db.jump(60 * DAY).await;
    db.swept_until("limbo_verify_inbox", 1).await;
    assert_eq!(entry(&inbox, "dropped").await.body_state, BodyState::Kept);
    assert_eq!(db.count("limbo_verify_records WHERE events = 1").await, 1);
}

/// The kilobytes of each of our tables with its indexes, or of SQLite's file less the handler's.
async fn sizes(db: &Db) -> Vec<(String, u64)> {
    let query = match db.is_sqlite() {
        true => {
            "SELECT 'file', CAST(page_count * page_size - (SELECT sum(pgsize) FROM dbstat
                 WHERE name = 'activity' OR name LIKE '%statuses%') AS text)
                 FROM pragma_page_count, pragma_page_size"
        }
        false => {
            "SELECT substr(relname, 14), pg_total_relation_size(oid)::text FROM pg_class
                  WHERE relname LIKE 'limbo%' AND relkind = 'r' AND pg_table_is_visible(oid)"
        }
    };
    let sizes = db.pairs(query).await.into_iter();
    let kilobytes = |(name, bytes): (_, String)| (name, bytes.parse::<u64>().unwrap() >> 10);
    sizes.map(kilobytes).collect()
}

/// PostgreSQL vacuums once a minute, so only the full size is long enough to compare bytes.
async fn the_database_stops_growing(db: Db) {
    let full_period = ms(if db.is_sqlite() { 5000 } else { 20_000 });
    let (periods, period) = sized((3, ms(1000)), (24, full_period));
    let inbox = db.workers("once_in_tx").await.keep_bodies(period / 2);
    let (mut ticks, mut totals, mut n) = (tokio::time::interval(ms(100)), Vec::new(), 0);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    for _ in 0..periods {
        let began = Instant::now();
        while began.elapsed() < period {
            ticks.tick().await;
            let put = async |n: usize| {
                let event = raw_message(&n.to_string(), &(n / 3).to_string(), "sent");
                inbox.put(&event, period).await.unwrap()
            };
            futures_util::future::join_all((n..n + 10).map(put)).await;
            n += 10;
            // On a busy machine a backlog would grow, and pass for a leak.
            idle(&inbox).await;
        }
        let (sizes, rows) = (sizes(&db).await, db.count("limbo_verify_inbox").await);
        println!("after {n} events: {rows} rows, {sizes:?} kB");
        totals.push(sizes.iter().map(|size| size.1).sum::<u64>());
    }
    inbox.drain().await;
    for table in ["inbox", "records", "leases", "effects"] {
        db.swept_until(&format!("limbo_verify_{table}"), 0).await;
    }
    assert_eq!(db.count("activity").await, n as i64);
    if sized(false, true) {
        let (earlier, later) = totals.split_at(periods / 2);
        let most = |totals: &[u64]| *totals.iter().max().unwrap();
        assert!(most(later) < most(earlier) / 4 * 5, "{totals:?}");
    }
}
