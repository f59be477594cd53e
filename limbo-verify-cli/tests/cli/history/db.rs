//! A database of its own for each test, and a service's events in it.

use std::process::Command;
use std::time::Duration;

use limbo_verify::inbox::Verdict;
use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Labyrinthe, RawEvent};
use limbo_verify_sender::Sample;
use limbo_verify_store::SqlInbox;
use limbo_verify_store::sqlx::{self, AssertSqlSafe, PgPool, SqlitePool};
use serde_json::Value;
use tempfile::TempDir;

use crate::harness::{Ran, Run, cli};

pub(super) const HOUR: Duration = Duration::from_secs(3600);
pub(super) const PHONE: &str = "+22370000001";

pub(super) struct Db {
    pub(super) url: String,
    pub(super) folder: TempDir,
}

impl Db {
    pub(super) fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        let url = format!("sqlite:{}", folder.path().join("inbox.db").display());
        Self { url, folder }
    }

    pub(super) async fn postgres() -> Self {
        let (url, schema) = (
            std::env::var("TEST_POSTGRES_URL").unwrap(),
            fastrand::u64(..),
        );
        let create = sqlx::raw_sql(AssertSqlSafe(format!("CREATE SCHEMA test_{schema}")));
        create
            .execute(&PgPool::connect(&url).await.unwrap())
            .await
            .unwrap();
        let url = format!("{url}&options[search_path]=test_{schema}");
        Self {
            url,
            ..Self::sqlite()
        }
    }

    pub(super) fn kind(&self) -> &str {
        self.url.split_once(':').unwrap().0.trim_end_matches("ql")
    }

    pub(super) async fn execute(&self, sql: &str) -> sqlx::Result<()> {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match self.kind() {
            "sqlite" => {
                let pool = SqlitePool::connect(&format!("{}?mode=rwc", self.url)).await?;
                sql.execute(&pool).await.map(drop)
            }
            _ => sql
                .execute(&PgPool::connect(&self.url).await?)
                .await
                .map(drop),
        }
    }

    pub(super) async fn inbox(&self) -> SqlInbox {
        SqlInbox::connect(&self.url, "label").await.unwrap()
    }

    /// Events 1 to 4: two that are done, about one message, then one parked and one waiting.
    pub(super) async fn with_history(&self) -> SqlInbox {
        let inbox = self.inbox().await;
        put(&inbox, message("sent", "m1", PHONE)).await;
        put(&inbox, message("again", "m1", "100%_'")).await;
        put(&inbox, message("park", "m2", PHONE)).await;
        work(&inbox).await;
        let mut waiting = event(Sample::new("balance.low"), "waits");
        waiting.tenant = Some("acme".into());
        put(&inbox, waiting).await;
        inbox
    }

    pub(super) fn command(&self, words: &str) -> Command {
        let mut command = cli(&format!("inbox --name label {words}"));
        command.env("LIMBO_VERIFY_STORE", &self.url);
        command
    }

    pub(super) fn run(&self, words: &str) -> Ran {
        self.command(words).run()
    }

    #[track_caller]
    pub(super) fn numbers(&self, words: &str) -> Vec<Value> {
        column(&self.run(words).lines(0), "number")
    }
}

pub(super) fn column(lines: &[Value], field: &str) -> Vec<Value> {
    lines.iter().map(|line| line[field].clone()).collect()
}

pub(super) fn event(sample: Sample<Labyrinthe>, id: &str) -> RawEvent {
    RawEvent::from(&sample.with_id(id).unwrap().event().unwrap())
}

pub(super) fn message(id: &str, message: &str, recipient: &str) -> RawEvent {
    let sample = Sample::new("message.status_changed").set("data.message_id", message);
    event(
        sample.unwrap().set("data.recipient", recipient).unwrap(),
        id,
    )
}

pub(super) async fn put(inbox: &SqlInbox, event: RawEvent) -> Put {
    inbox.put(&event, HOUR).await.unwrap()
}

/// Finishes what waits, but parks ids that begin with `park`. Gives each id with its replay count.
pub(super) async fn work(inbox: &SqlInbox) -> Vec<(String, u32)> {
    let (tell, runs) = std::sync::mpsc::channel();
    let worker = inbox.worker::<Labyrinthe>().start(move |event| {
        let verdict = match event.id.starts_with("park") {
            true => Verdict::GiveUp(format!("cannot place {}", event.id)),
            false => Verdict::Done,
        };
        std::future::ready(
            tell.send((event.id.clone(), event.replay()))
                .map(|()| verdict),
        )
    });
    let worker = worker.await.unwrap();
    let idle = tokio::time::timeout(Duration::from_secs(120), inbox.idle());
    idle.await.unwrap().unwrap();
    worker.drain().await;
    let mut runs: Vec<_> = runs.try_iter().collect();
    runs.sort();
    runs
}

#[track_caller]
pub(super) fn assert_says(ran: &Ran, status: i32, words: &str) {
    assert!(
        ran.status == Some(status) && ran.stderr.contains(words),
        "{ran:?}"
    );
}
