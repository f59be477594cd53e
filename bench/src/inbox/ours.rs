//! Our inbox, through its public API, with history and records at their defaults.

use std::convert::Infallible;
use std::sync::OnceLock;
use std::time::Duration;

use limbo_verify::labyrinthe::Data;
use limbo_verify::receiver::{Inbox, Tenant, TenantFrom, async_trait};
use limbo_verify::{Event, InboxReceiver, Labyrinthe, Outcome, Receiver, Verifier};
use limbo_verify_store::sqlx::{self, PgConnection, SqliteConnection};
use limbo_verify_store::{PostgresStore, SqlInbox, SqliteStore};

use super::campaign::Delivery;
use super::work::{STUCK, Tally, UPSERT, Work};
use super::{HANDLERS, POOL, Role, Service};
use crate::bodies::secret;
use crate::databases::{Database, Pool, either};

pub const NAME: &str = "bench";

enum Handle {
    Postgres(PostgresStore),
    Sqlite(SqliteStore),
}

pub struct Ours {
    pool: Pool,
    handle: Handle,
    work: Work,
    tally: Tally,
    /// The highest number in the inbox when this was opened.
    earlier: i64,
    tenant: Option<&'static str>,
    receiver: OnceLock<InboxReceiver<Labyrinthe>>,
}

impl Ours {
    pub async fn open(url: &str, work: Work, tally: Tally) -> Self {
        let pool = Pool::open(url, POOL).await;
        let handle = match pool.clone() {
            Pool::Postgres(pool) => Handle::Postgres(PostgresStore::new(pool, NAME)),
            Pool::Sqlite(pool) => Handle::Sqlite(SqliteStore::new(pool, NAME)),
        };
        handle.inbox().prepare().await.unwrap();
        let highest = "SELECT coalesce(max(number), 0) FROM limbo_verify_inbox";
        let earlier =
            either!(&pool, pool => sqlx::query_scalar(highest).fetch_one(pool).await.unwrap());
        Self {
            pool,
            handle,
            work,
            tally,
            earlier,
            tenant: None,
            receiver: OnceLock::new(),
        }
    }

    pub fn for_tenant(self, tenant: Option<&'static str>) -> Self {
        Self { tenant, ..self }
    }
}

impl Handle {
    fn inbox(&self) -> &SqlInbox {
        match self {
            Self::Postgres(db) => db,
            Self::Sqlite(db) => db,
        }
    }
}

/// Whether every event with a number above `earlier` has finished.
pub async fn is_finished(database: &Database, earlier: i64) -> bool {
    let unfinished = format!(
        "SELECT coalesce(max(number), 0) FROM limbo_verify_inbox WHERE state <> 'done' AND number > {earlier}"
    );
    database.number(&unfinished).await == 0
}

fn message(event: &Event<Labyrinthe>) -> &str {
    match &event.data {
        Data::MessageStatusChanged(change) => &change.message_id,
        _ => unreachable!("a campaign has only status events"),
    }
}

async fn nothing(tally: Tally, event: Event<Labyrinthe>) -> Result<(), Infallible> {
    if message(&event) == STUCK {
        std::future::pending::<()>().await;
    }
    tally.mark(&event.id);
    Ok(())
}

async fn wait(tally: Tally, event: Event<Labyrinthe>) -> Result<(), Infallible> {
    tokio::time::sleep(Duration::from_millis(5)).await;
    nothing(tally, event).await
}

/// Starts `$worker` with the handler for `$ours.work`. The two databases share no type.
macro_rules! start_worker {
    ($ours:ident, $db:ident, $worker:expr, $connection:ty) => {{
        async fn upsert(
            tally: Tally,
            event: Event<Labyrinthe>,
            tx: &mut $connection,
        ) -> sqlx::Result<()> {
            let status = event.current().unwrap().status;
            sqlx::query(UPSERT)
                .bind(message(&event))
                .bind(status.as_str())
                .execute(tx)
                .await?;
            tally.mark(&event.id);
            Ok(())
        }
        let (store, tally) = ($db.clone(), $ours.tally.clone());
        let worker = $worker
            .state(tally.clone())
            .concurrency(HANDLERS)
            .drain_timeout(Duration::from_millis(100));
        let once = move |event| {
            let tally = tally.clone();
            store.once_in_tx(event, async move |event, tx| upsert(tally, event, tx).await)
        };
        match $ours.work {
            Work::Nothing => worker.handle(nothing).await,
            Work::Wait => worker.handle(wait).await,
            Work::Upsert => worker.in_tx(upsert).await,
            Work::UpsertOnce => worker.start(once).await,
        }
        .unwrap()
    }};
}

#[async_trait]
impl Service for Ours {
    async fn start(&self, role: Role) {
        let find = |name: String| async { Ok::<_, Infallible>(Some(Tenant::new(name, secret()))) };
        let receiver = match self.tenant {
            Some(_) => Receiver::with_tenants(TenantFrom::Path("tenant"), find),
            None => Receiver::builder(Verifier::<Labyrinthe>::new(secret())),
        };
        let receiver = match (role, &self.handle) {
            (Role::Receiver, db) => db.inbox().receive(receiver).without_worker().await.unwrap(),
            (Role::Both, Handle::Postgres(db)) => {
                start_worker!(self, db, db.receive(receiver), PgConnection)
            }
            (Role::Both, Handle::Sqlite(db)) => {
                start_worker!(self, db, db.receive(receiver), SqliteConnection)
            }
            (Role::Worker, Handle::Postgres(db)) => {
                return drop(start_worker!(self, db, db.worker(), PgConnection));
            }
            (Role::Worker, Handle::Sqlite(db)) => {
                return drop(start_worker!(self, db, db.worker(), SqliteConnection));
            }
        };
        self.receiver.set(receiver).unwrap();
    }

    async fn deliver(&self, delivery: &Delivery) {
        let (receiver, body) = (self.receiver.get().unwrap(), delivery.body.clone());
        let outcome = match self.tenant {
            Some(tenant) => {
                receiver
                    .receive_for(tenant, body, &delivery.signature)
                    .await
            }
            None => receiver.receive(body, &delivery.signature).await,
        };
        assert_eq!(outcome, Outcome::Stored);
    }

    async fn is_finished(&self, database: &Database) -> bool {
        is_finished(database, self.earlier).await
    }

    async fn stop(&self) {
        self.handle.inbox().drain().await;
        self.pool.close().await;
    }
}
