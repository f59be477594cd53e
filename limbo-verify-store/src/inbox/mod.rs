//! The inbox: events are committed by a receiver, and handled afterwards by workers.

mod admin;
mod attempt;
mod builder;
#[cfg(feature = "metrics")]
mod gauges;
pub(crate) mod session;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::RawEvent;
use limbo_verify::receiver::{Inbox, Put, StoreError, async_trait};
use tokio::sync::{Mutex, watch};

pub use self::admin::{Counts, Entry, Filter, State};
pub use self::attempt::Verdict;
pub use self::builder::WorkerBuilder;
use self::session::{InboxSession, PutRequest};
pub use self::worker::Worker;
use crate::Error;
use crate::driver::{Backend, Lane, Link, StoredKey, check_name, millis};

/// One endpoint's inbox in SQLite or PostgreSQL, for any number of providers. Clones share it.
///
/// Give it to an [`InboxReceiver`](limbo_verify::InboxReceiver) to fill it, and start a
/// [`worker`](Self::worker), in this process or another, to empty it.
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

struct Shared {
    name: Arc<str>,
    puts: Lane<PutRequest>,
    admin: Mutex<Link<dyn InboxSession>>,
    /// Tells the workers in this process that there is work, ahead of their next poll.
    arrivals: watch::Sender<()>,
    #[cfg(feature = "metrics")]
    gauges: gauges::Gauges,
}

impl SqlInbox {
    /// An inbox in the file that `pool` opens. `name` is the endpoint's.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(pool: sqlx::SqlitePool, name: &str) -> Self {
        Self::new(name, crate::sqlite::inbox(pool))
    }

    /// An inbox in the database that `pool` connects to. `name` is the endpoint's.
    #[cfg(feature = "postgres")]
    pub fn postgres(pool: sqlx::PgPool, name: &str) -> Self {
        Self::new(name, crate::postgres::inbox(pool))
    }

    /// Connects to `sqlite:PATH` or `postgres://…`, and creates the file and tables if they are
    /// missing. `name` is the endpoint's.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        check_name(name)?;
        let inbox = match Backend::of(url)?.0 {
            #[cfg(feature = "sqlite")]
            Backend::Sqlite => Self::sqlite(crate::sqlite::pool(url)?, name),
            #[cfg(feature = "postgres")]
            Backend::Postgres => Self::postgres(crate::postgres::pool(url)?, name),
            Backend::Redis => {
                return Err(Error::Setup(
                    "an inbox needs SQLite or PostgreSQL; Redis holds only ids".into(),
                ));
            }
            #[allow(unreachable_patterns, reason = "reachable when a feature is off")]
            backend => return Err(backend.not_built()),
        };
        inbox.0.puts.link().connect().await?;
        Ok(inbox)
    }

    fn new(name: &str, link: Link<dyn InboxSession>) -> Self {
        Self(Arc::new(Shared {
            name: name.into(),
            admin: Mutex::new(link.another()),
            puts: Lane::new(link),
            arrivals: watch::Sender::new(()),
            #[cfg(feature = "metrics")]
            gauges: gauges::Gauges::default(),
        }))
    }
}

#[async_trait]
impl Inbox for SqlInbox {
    async fn prepare(&self) -> Result<(), StoreError> {
        check_name(&self.0.name)?;
        self.0.puts.prepare().await?;
        #[cfg(feature = "metrics")]
        gauges::start(self, None);
        Ok(())
    }

    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError> {
        let request = PutRequest {
            key: StoredKey::new(&self.0.name, event.key()).digest(),
            endpoint: Arc::clone(&self.0.name),
            event: event.clone(),
            retention: millis(retention),
        };
        let put = self.0.puts.ask(request).await?;
        if put == Put::Stored {
            self.0.arrivals.send_replace(());
        }
        Ok(put)
    }
}

impl fmt::Debug for SqlInbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqlInbox")
            .field("name", &self.0.name)
            .finish_non_exhaustive()
    }
}
