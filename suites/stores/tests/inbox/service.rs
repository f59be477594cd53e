//! Running the projector, here or as a process, and reading what it did.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Event, Labyrinthe, RawEvent, Timestamp};
use limbo_verify_sender::Sample;
use limbo_verify_store::sqlx::{self, AssertSqlSafe};
use limbo_verify_store::{Action, Entry, Filter, SqlInbox, Verdict};
use serde_json::json;
use tokio::process::Command;

use crate::db::{Db, Pool};
use crate::events::{HOUR, SECRET};
use crate::fleet::Process;
use crate::{sized, workers};

pub(crate) const DAY: Duration = Duration::from_secs(86_400);

impl Db {
    /// The rows of a query for two columns of text.
    pub(crate) async fn pairs(&self, query: &str) -> Vec<(String, String)> {
        let query = AssertSqlSafe(query);
        let rows = match &self.pool {
            Pool::Sqlite(pool) => sqlx::query_as(query).fetch_all(pool).await,
            Pool::Postgres(pool) => sqlx::query_as(query).fetch_all(pool).await,
            Pool::Redis(_) => unreachable!("Redis has no SQL"),
        };
        rows.unwrap()
    }

    pub(crate) async fn statuses(&self) -> BTreeMap<String, String> {
        let rows = self.pairs("SELECT record, status FROM statuses").await;
        rows.into_iter().collect()
    }

    async fn create_statuses(&self) {
        self.execute("CREATE TABLE IF NOT EXISTS statuses (record text PRIMARY KEY, status text)")
            .await;
    }

    pub(crate) async fn workers(&self, mode: &str) -> SqlInbox {
        self.create_statuses().await;
        let log = self.dir.path().join("log");
        let started = workers::start(mode, &self.url, &self.name, HOUR, &log);
        started.await.unwrap()
    }

    pub(crate) fn command(&self, mode: &str, lease: Duration) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_projector"));
        command
            .args([mode, &self.url, &self.name, &lease.as_millis().to_string()])
            .arg(self.dir.path().join("log"))
            .env("LABYRINTHE_WEBHOOK_SECRET", SECRET);
        command
    }

    pub(crate) async fn process(&self, mode: &str, lease: Duration) -> Process {
        self.create_statuses().await;
        Process::start(&mut self.command(mode, lease)).await
    }

    /// Reads the log and empties it.
    pub(crate) fn assert_no_record_overlapped(&self) {
        let path = self.dir.path().join("log");
        let (log, mut running) = (std::fs::read_to_string(&path).unwrap(), HashSet::new());
        for (sign, record) in log.lines().map(|line| line.split_at(1)) {
            match sign {
                "+" => assert!(running.insert(record), "{record} ran twice at once"),
                _ => assert!(running.remove(record)),
            }
        }
        assert!(!log.is_empty());
        std::fs::write(path, "").unwrap();
    }

    /// Waits for a sweep, which a new handle makes a second after it starts.
    pub(crate) async fn swept_until(&self, rows: &str, count: usize) {
        let sweeper = self.inbox().await;
        sweeper.prepare().await.unwrap();
        crate::events::until(rows, async || self.count(rows).await == count as i64).await;
    }
}

pub(crate) fn message(id: &str, message: &str, status: &str) -> Sample<Labyrinthe> {
    let data = json!({"message_id": message, "recipient": "243990000142", "status": status});
    let now = Timestamp::now().as_second();
    let body = json!({"id": id, "event": "message.status_changed", "timestamp": now, "data": data});
    Sample::from_body(body.to_string())
}

pub(crate) fn raw_message(id: &str, record: &str, status: &str) -> RawEvent {
    RawEvent::from(&message(id, record, status).event().unwrap())
}

pub(crate) async fn fill(inbox: &SqlInbox, events: impl IntoIterator<Item = RawEvent>) {
    let put = async |event| assert_eq!(inbox.put(&event, HOUR).await.unwrap(), Put::Stored);
    stream::iter(events).for_each_concurrent(256, put).await;
}

pub(crate) async fn idle(inbox: &SqlInbox) {
    let idle = tokio::time::timeout(Duration::from_secs(sized(120, 1800)), inbox.idle());
    idle.await.expect("the inbox was never idle").unwrap();
}

/// Finishes all of Labyrinthe's events, but parks those whose id begins with `parked`.
pub(crate) async fn finish_all(inbox: &SqlInbox) {
    let handler = async |event: Event<Labyrinthe>| {
        Ok::<_, String>(match event.id.starts_with("parked") {
            true => Verdict::GiveUp("no such number: 243990000142".into()),
            false => Verdict::Done,
        })
    };
    let worker = inbox.worker().start(handler).await.unwrap();
    idle(inbox).await;
    worker.drain().await;
}

/// Events in any state, narrowed by `change`.
pub(crate) fn filter(change: impl FnOnce(&mut Filter)) -> Filter {
    let mut filter = Filter::all();
    change(&mut filter);
    filter
}

pub(crate) async fn entry(inbox: &SqlInbox, id: &str) -> Entry {
    let filter = filter(|filter| filter.id = Some(id.into()));
    let mut found = inbox.list(&filter, 0, 9).await.unwrap();
    assert_eq!(found.len(), 1, "{id}");
    found.remove(0)
}

/// How many were changed, and how many skipped.
pub(crate) async fn apply(
    inbox: &SqlInbox,
    action: Action,
    change: impl FnOnce(&mut Filter),
) -> (usize, usize) {
    let bulk = inbox.apply(action, &filter(change)).unwrap();
    let (changed, skipped) = bulk.finish().await.unwrap();
    (changed as usize, skipped as usize)
}
