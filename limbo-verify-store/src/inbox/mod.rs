//! The inbox's statements. What to take, retry and park is decided in `limbo_verify::inbox`.

mod bulk;
mod consumer;
mod endpoint;
mod entry;
mod fetch;
mod filing;
#[cfg(feature = "metrics")]
mod gauges;
mod leases;
mod put;
mod recording;
mod records;
mod search;
mod spellings;
mod status;
mod sweep;
mod take;

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, PoisonError, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use limbo_verify::backend::{self, Consumer, Group, Queue, Subscription};
use limbo_verify::inbox::WorkerBuilder;
use limbo_verify::receiver::{Builder, Inbox, Put, StoreError, async_trait};
use limbo_verify::{Provider, RawEvent};
use tokio::sync::Mutex;

pub use self::bulk::{Action, Bulk, Skipped};
use self::consumer::SqlConsumer;
pub(crate) use self::endpoint::Endpoint;
pub use self::entry::{BodyState, Entry, Filter, State};
use self::put::{PutRequest, SKIP_USED_NUMBERS};
pub use self::status::{Counts, Status};
use crate::Error;
use crate::driver::{Backend, check_name, millis};
use crate::sql::{Batches, Call, Database, Fault, IdRequest, Link, ReadOnly, Row, on_background};

/// How long a call that looks into the inbox may take.
const ADMIN: Duration = Duration::from_secs(30);

type Task = tokio_util::task::AbortOnDropHandle<()>;

/// One endpoint's inbox in SQLite or PostgreSQL, for any number of providers. Clones share it.
///
/// It does all that `SqliteStore` and `PostgresStore` do but transactions and a receiver's ids, so
/// a URL can choose its database.
///
/// ```no_run
/// use limbo_verify::{InboxReceiver, Limbo, Verifier};
/// use limbo_verify_store::SqlInbox;
///
/// # async fn open() -> Result<(), Box<dyn std::error::Error>> {
/// let inbox = SqlInbox::connect("sqlite:webhooks.db", "billing").await?;
/// let receiver = InboxReceiver::start(Verifier::<Limbo>::from_env()?, inbox.clone()).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct SqlInbox(Arc<Shared>);

/// Each connection is opened when it is first needed.
struct Shared {
    endpoint: Arc<Endpoint>,
    puts: OnceLock<Batches<PutRequest>>,
    ids: OnceLock<Batches<IdRequest>>,
    /// For looking into the inbox, which can be slow.
    admin: Arc<Mutex<Link>>,
    /// For sweeps, probes and workers' largest writes.
    upkeep: Arc<Mutex<Link>>,
    sweeper: OnceLock<Task>,
    listener: std::sync::Mutex<Weak<Task>>,
    group: Group,
    #[cfg(feature = "metrics")]
    gauges: std::sync::Once,
}

impl SqlInbox {
    /// An inbox in the file that `pool` opens. `name` is the endpoint's.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(pool: sqlx::SqlitePool, name: &str) -> Self {
        crate::SqliteStore::new(pool, name).inbox().clone()
    }

    /// An inbox in the database that `pool` connects to. `name` is the endpoint's.
    #[cfg(feature = "postgres")]
    pub fn postgres(pool: sqlx::PgPool, name: &str) -> Self {
        crate::PostgresStore::new(pool, name).inbox().clone()
    }

    /// Connects to `sqlite:PATH` or `postgres://…`, and creates the file and tables if they are
    /// missing. `name` is the endpoint's.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        Self::at(url, name, true).await
    }

    /// As [`connect`](Self::connect), but it fails where that would create the file or tables.
    pub async fn open(url: &str, name: &str) -> Result<Self, Error> {
        Self::at(url, name, false).await
    }

    /// As [`open`](Self::open), but it changes nothing: tables in an older format are read as they
    /// are, where that would migrate them. Whatever would write is an error.
    pub async fn open_read_only(url: &str, name: &str) -> Result<Self, Error> {
        let database = Arc::clone(&Self::unsettled(url, name, false)?.endpoint().database);
        let inbox = Self::on(Arc::new(ReadOnly(database)), name);
        inbox.settle(false).await?;
        Ok(inbox)
    }

    /// Whether the tables are in an older format. Migrating them, as any handle but a
    /// [read-only](Self::open_read_only) one does, stops the replicas of an older version.
    pub async fn needs_migration(&self) -> Result<bool, Error> {
        let database = Arc::clone(&self.endpoint().database);
        on_background(async move { Ok(database.connect_as_found().await?.1 == 1) }).await
    }

    async fn at(url: &str, name: &str, may_create: bool) -> Result<Self, Error> {
        let inbox = Self::unsettled(url, name, may_create)?;
        inbox.settle(may_create).await?;
        Ok(inbox)
    }

    #[cfg_attr(
        not(feature = "sqlite"),
        expect(unused_variables, reason = "only SQLite has a file")
    )]
    fn unsettled(url: &str, name: &str, may_create: bool) -> Result<Self, Error> {
        Ok(match Backend::of(url)?.0 {
            #[cfg(feature = "sqlite")]
            Backend::Sqlite => Self::sqlite(crate::sqlite::pool(url, may_create)?, name),
            #[cfg(feature = "postgres")]
            Backend::Postgres => Self::postgres(crate::postgres::pool(url)?, name),
            Backend::Redis => {
                let advice = "an inbox needs SQLite or PostgreSQL; Redis holds only ids";
                return Err(Error::Setup(advice.into()));
            }
            #[allow(unreachable_patterns, reason = "reachable when a feature is off")]
            backend => return Err(backend.not_built()),
        })
    }

    pub(crate) fn on(database: Arc<dyn Database>, name: &str) -> Self {
        Self(Arc::new(Shared {
            admin: Arc::new(Mutex::new(Link::new(&database))),
            upkeep: Arc::new(Mutex::new(Link::new(&database))),
            endpoint: Arc::new(Endpoint::new(database, name)),
            puts: OnceLock::new(),
            ids: OnceLock::new(),
            sweeper: OnceLock::new(),
            listener: std::sync::Mutex::default(),
            group: Group::default(),
            #[cfg(feature = "metrics")]
            gauges: std::sync::Once::new(),
        }))
    }

    /// How long an event that finishes through this handle or its clones keeps its body, to be
    /// shown and replayed. The default is 7 days. With zero, a body goes as its event finishes.
    ///
    /// A handle that is given no time drops events under that of the service that started last.
    #[must_use]
    pub fn keep_bodies(self, time: Duration) -> Self {
        self.endpoint().keep_bodies.store(millis(time), Relaxed);
        self
    }

    /// Begins a receiver that fills the inbox, and a worker for its events. `receiver` is a
    /// [`Verifier`](limbo_verify::Verifier), or a receiver's [`Builder`] with its settings, key
    /// file or tenants.
    pub fn receive<P: Provider>(
        &self,
        receiver: impl Into<Builder<P>>,
    ) -> WorkerBuilder<P, Self, (), Builder<P>> {
        self.worker().receive(receiver)
    }

    /// Begins a worker for the events of provider `P`, with no receiver.
    ///
    /// ```no_run
    /// use limbo_verify::{Event, Limbo};
    /// use limbo_verify_store::{Error, SqlInbox};
    ///
    /// async fn save(event: Event<Limbo>) -> std::io::Result<()> {
    ///     println!("{}", event.id);
    ///     Ok(())
    /// }
    ///
    /// # async fn work(inbox: SqlInbox) -> Result<(), Error> {
    /// let worker = inbox.worker().concurrency(4).start(save).await?;
    /// // At shutdown:
    /// worker.drain().await;
    /// # Ok(()) }
    /// ```
    pub fn worker<P: Provider>(&self) -> WorkerBuilder<P, Self> {
        WorkerBuilder::new(self.clone())
    }

    /// Drains every receiver and worker that was started from this handle or its clones.
    pub async fn drain(&self) {
        self.0.group.drain().await;
    }

    /// Whether events can be taken and worked, for a health route. It turns false within 5 s of the
    /// database going away or being locked, of a worker stalling, and of a drain beginning.
    ///
    /// However often it is called, the database is asked at most once a second.
    pub async fn is_healthy(&self) -> bool {
        let probe = || {
            let (inbox, sql) = (self.clone(), self.endpoint().sql);
            // Each waits for a lock on its table, and for none on a row.
            let writes = ["ids", "inbox", "effects", "records", "sources", "leases"]
                .map(|table| format!("DELETE FROM limbo_verify_{table} WHERE false;"));
            let write = writes.concat() + sql.await_standby();
            async move { Ok(inbox.commit(write).await?) }
        };
        self.0.group.is_healthy(probe).await
    }

    pub(crate) fn endpoint(&self) -> &Arc<Endpoint> {
        &self.0.endpoint
    }

    pub(crate) fn ids(&self) -> &Batches<IdRequest> {
        self.0.ids.get_or_init(|| Batches::new(self.endpoint()))
    }

    /// Readies the tables for a service, which also keeps them swept. Gives their place.
    pub(crate) async fn prepare_tables(&self) -> Result<String, Error> {
        let place = self.settle(true).await?;
        let (endpoint, link) = (Arc::clone(self.endpoint()), Arc::clone(&self.0.upkeep));
        let sweep = || Task::new(backend::spawn(sweep::keep_sweeping(endpoint, link)));
        self.0.sweeper.get_or_init(sweep);
        Ok(place)
    }

    async fn prepare_inbox(&self) -> Result<(), Error> {
        self.prepare_tables().await?;
        #[cfg(feature = "metrics")]
        self.0.gauges.call_once(|| {
            tokio::spawn(gauges::keep_reporting(Arc::downgrade(&self.0)));
        });
        Ok(())
    }

    async fn settle(&self, may_create: bool) -> Result<String, Error> {
        check_name(&self.endpoint().name)?;
        let database = Arc::clone(&self.endpoint().database);
        on_background(async move { database.settle(may_create).await.map(Into::into) }).await
    }

    /// Hears of other processes' events, for as long as this handle has a worker.
    fn listener(&self) -> Arc<Task> {
        let mut listener = self
            .0
            .listener
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        listener.upgrade().unwrap_or_else(|| {
            let endpoint = Arc::clone(self.endpoint());
            let listen = async move {
                endpoint
                    .database
                    .listen(&|words| endpoint.hear(words))
                    .await
            };
            let task = Arc::new(Task::new(backend::spawn(listen)));
            *listener = Arc::downgrade(&task);
            task
        })
    }

    /// Writes over the link for upkeep, so that a service needs none for searches.
    async fn commit(&self, script: String) -> Result<(), Error> {
        let link = Arc::clone(&self.0.upkeep);
        on_background(async move {
            let mut link = link.lock().await;
            let commit = link.call_within(ADMIN, &script, |c, sql| c.commit(sql.clone()).boxed());
            commit.await.map(drop)
        })
        .await
    }

    async fn ask<A: Send + Sync + 'static, T: Send + 'static>(
        &self,
        limit: Duration,
        argument: A,
        call: Call<(Arc<Endpoint>, A), T>,
    ) -> Result<T, Error> {
        let (link, argument) = (
            Arc::clone(&self.0.admin),
            (Arc::clone(self.endpoint()), argument),
        );
        on_background(async move { link.lock().await.call_within(limit, &argument, call).await })
            .await
    }
}

/// Of rows with a number and a size, the first numbers whose sizes come to about `limit`.
fn within_bytes(rows: Vec<Row>, limit: u64) -> Result<Vec<i64>, Fault> {
    let (mut numbers, mut bytes) = (Vec::new(), 0);
    for mut row in rows {
        numbers.push(row.next()?);
        bytes += row.next::<u64>()?;
        if bytes >= limit {
            break;
        }
    }
    Ok(numbers)
}

#[async_trait]
impl Inbox for SqlInbox {
    async fn prepare(&self) -> Result<(), StoreError> {
        Ok(self.prepare_inbox().await?)
    }

    async fn expect(&self, provider: &'static str) -> Result<(), StoreError> {
        let endpoint = self.endpoint();
        // A receiver finishes nothing, so its default must not replace a worker's setting.
        let source = match endpoint.keeps_bodies() {
            Some(_) => endpoint.note_keeping(provider),
            None => endpoint.note_source(provider),
        };
        Ok(self
            .commit(source + endpoint.sql.for_postgres(SKIP_USED_NUMBERS))
            .await?)
    }

    fn group(&self) -> Option<&Group> {
        Some(&self.0.group)
    }

    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError> {
        let puts = self.0.puts.get_or_init(|| Batches::new(self.endpoint()));
        Ok(puts
            .ask(PutRequest::new(self.endpoint(), event, retention))
            .await?)
    }
}

#[async_trait]
impl Queue for SqlInbox {
    type Error = Error;

    async fn consumer(&self, worker: Subscription) -> Result<Box<dyn Consumer>, Error> {
        self.prepare_inbox().await?;
        self.commit(self.endpoint().note_keeping(worker.provider))
            .await?;
        Ok(Box::new(SqlConsumer::new(self, worker)))
    }
}

impl fmt::Debug for SqlInbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SqlInbox")
            .field(&self.endpoint().name)
            .finish()
    }
}
