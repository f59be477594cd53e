//! A service to do the faults to. Its handlers do what the first letters of an event's id say.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use limbo_verify::inbox::Worker;
use limbo_verify::receiver::Builder;
use limbo_verify::{Event, Labyrinthe, Receiver};
use limbo_verify_axum::Webhook;
use limbo_verify_sender::Sample;
use limbo_verify_store::sqlx::{self, AssertSqlSafe, PgConnection, SqliteConnection};
use limbo_verify_store::{Entry, Error, Filter, PostgresStore, SqlInbox, SqliteStore, TxError};
use tokio::sync::watch;
use tower::ServiceExt;

use crate::db::{Db, SqlStore};
use crate::events::{HOUR, ms, sample, secret, until, verifier};

/// Runs the same code on either kind of handle.
macro_rules! either {
    ($handle:expr, $store:ident => $body:expr) => {
        match $handle {
            crate::db::SqlStore::Sqlite($store) => $body,
            crate::db::SqlStore::Postgres($store) => $body,
        }
    };
}
pub(super) use either;

/// The handlers, and the ids that they have begun.
#[derive(Clone, Default)]
pub(super) struct Runs {
    begun: Arc<Mutex<Vec<String>>>,
    gate: watch::Sender<bool>,
}

impl Runs {
    /// Sorted.
    pub(super) fn begun(&self) -> Vec<String> {
        let mut ids = self.begun.lock().unwrap().clone();
        ids.sort();
        ids
    }

    pub(super) async fn reach(&self, count: usize) {
        until("handlers begin", async || self.begun().len() >= count).await;
    }

    /// Lets every `slow` handler finish.
    pub(super) fn release(&self) {
        self.gate.send_replace(true);
    }

    pub(super) async fn handle(self, event: Event<Labyrinthe>) -> sqlx::Result<()> {
        self.begun.lock().unwrap().push(event.id.clone());
        match word(&event.id) {
            "slow" => drop(self.gate.subscribe().wait_for(|&is_open| is_open).await),
            "block" => std::thread::sleep(super::blocking::time()),
            "hang" => std::future::pending().await,
            "fail" => return Err(sqlx::Error::RowNotFound),
            "panic" => panic!("as the id says"),
            _ => {}
        }
        Ok(())
    }

    /// Writes the id to `activity` first.
    pub(super) async fn write<C: Sql>(
        self,
        event: Event<Labyrinthe>,
        tx: &mut C,
    ) -> sqlx::Result<()> {
        tx.run("INSERT INTO activity VALUES ($1, '')", &event.id)
            .await?;
        match word(&event.id) {
            "orphan" => tx.run("INSERT INTO child VALUES ($1)", &event.id).await?,
            "abort" => tx.run(C::ABORT, &event.id).await?,
            _ => {}
        }
        self.handle(event).await
    }
}

fn word(id: &str) -> &str {
    id.trim_end_matches(|c: char| !c.is_alphabetic())
}

pub(super) trait Sql: Send {
    /// Fails, and takes the whole transaction with it.
    const ABORT: &str;

    fn run(&mut self, sql: &str, id: &str) -> impl Future<Output = sqlx::Result<()>> + Send;
}

macro_rules! sql {
    ($connection:ty, $abort:literal) => {
        impl Sql for $connection {
            const ABORT: &str = $abort;

            async fn run(&mut self, sql: &str, id: &str) -> sqlx::Result<()> {
                let query = sqlx::query(AssertSqlSafe(sql)).bind(id);
                query.execute(self).await.map(drop)
            }
        }
    };
}
sql!(PgConnection, "INSERT INTO activity VALUES ($1, NULL)");
sql!(
    SqliteConnection,
    "INSERT OR ROLLBACK INTO activity VALUES ($1, NULL)"
);

/// The three ways for a worker to run a handler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Way {
    Plain,
    InTx,
    OnceInTx,
}

impl SqlStore {
    pub(super) async fn at(url: &str, name: &str) -> Self {
        match url.starts_with("sqlite:") {
            true => Self::Sqlite(SqliteStore::connect(url, name).await.unwrap()),
            false => Self::Postgres(PostgresStore::connect(url, name).await.unwrap()),
        }
    }

    /// A handle with connections of its own, as another process has.
    pub(super) async fn replica(db: &Db) -> Self {
        Self::at(&db.url, &db.name).await
    }

    pub(super) fn inbox(&self) -> &SqlInbox {
        either!(self, store => store.inbox())
    }

    pub(super) async fn once(
        self,
        runs: Runs,
        event: Event<Labyrinthe>,
    ) -> Result<(), TxError<sqlx::Error>> {
        match self {
            Self::Sqlite(store) => {
                let write = async move |e, tx: &mut SqliteConnection| runs.write(e, tx).await;
                store.once_in_tx(event, write).await
            }
            Self::Postgres(store) => {
                let write = async move |e, tx: &mut PgConnection| runs.write(e, tx).await;
                store.once_in_tx(event, write).await
            }
        }
    }

    pub(super) async fn work(&self, way: Way, runs: &Runs) -> Worker {
        let worker = self.try_work(way, runs, Duration::from_secs(30), HOUR);
        worker.await.unwrap()
    }

    pub(super) async fn try_work(
        &self,
        way: Way,
        runs: &Runs,
        lease: Duration,
        handler_timeout: Duration,
    ) -> Result<Worker, Error> {
        let (handle, runs) = (self.clone(), runs.clone());
        either!(self, store => {
            let worker = store.worker().state(runs.clone()).lease(lease);
            let worker = worker.handler_timeout(handler_timeout).max_attempts(2);
            let worker = worker.backoff(ms(20), ms(20));
            match way {
                Way::Plain => worker.handle(Runs::handle).await,
                Way::InTx => worker.in_tx(Runs::write).await,
                Way::OnceInTx => worker.start(move |e| handle.clone().once(runs.clone(), e)).await,
            }
        })
    }

    /// Every event in the inbox, in the order of their numbers.
    pub(super) async fn entries(&self) -> Vec<Entry> {
        self.inbox().list(&Filter::all(), 0, 1000).await.unwrap()
    }
}

/// `/inbox` stores events. `/store` handles them during the request, and `/tx` in a transaction.
#[derive(Clone)]
pub(super) struct Service(Router);

pub(super) const ROUTES: [&str; 3] = ["/inbox", "/store", "/tx"];

impl Service {
    /// It waits for its store for as long as a loaded machine could need.
    pub(super) async fn patient(handle: &SqlStore, runs: &Runs) -> Self {
        Self::with(handle, runs, |settings| settings.store_timeout(HOUR)).await
    }

    pub(super) async fn with(
        handle: &SqlStore,
        runs: &Runs,
        settings: impl Fn(Builder<Labyrinthe>) -> Builder<Labyrinthe>,
    ) -> Self {
        let settings = || settings(Receiver::builder(verifier()));
        let inbox = settings().start_inbox(handle.inbox().clone()).await;
        let receiver = either!(handle, store => settings().start(store.clone()).await);
        let (plain, runs, handle) = (runs.clone(), runs.clone(), handle.clone());
        let store = |webhook: Webhook<_>| webhook.once(|event| plain.handle(event));
        let tx = |webhook: Webhook<_>| webhook.once(|event| handle.once(runs, event));
        let routes = Router::new()
            .route("/inbox", limbo_verify_axum::inbox(inbox.unwrap()))
            .route("/store", post(store))
            .route("/tx", post(tx));
        Self(routes.with_state(receiver.unwrap()))
    }

    /// Gives the answer's status.
    pub(super) fn deliver(&self, route: &str, id: &str) -> impl Future<Output = u16> + use<> {
        self.send(route, &sample(id))
    }

    pub(super) fn send(
        &self,
        route: &str,
        sample: &Sample<Labyrinthe>,
    ) -> impl Future<Output = u16> + use<> {
        let request = sample.sign(&secret()).request(route).unwrap();
        let response = self.0.clone().oneshot(request);
        async { response.await.unwrap().status().as_u16() }
    }

    /// Delivers it again and again, as a vendor does.
    pub(super) async fn insist(&self, route: &str, id: &str) {
        until("a 200", async || self.deliver(route, id).await == 200).await;
    }
}
