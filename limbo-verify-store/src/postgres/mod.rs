//! PostgreSQL, directly or through a pooler in either mode.

mod connection;
mod migrate;
mod transaction;
mod url;

use std::sync::Arc;
use std::time::Duration;

use limbo_verify::receiver::async_trait;
use sqlx::postgres::{PgConnectOptions, PgListener};
use sqlx::{ConnectOptions, Connection as _, PgConnection, PgPool};
use tokio::sync::OnceCell;

use self::connection::Session;
use self::transaction::Share;
use crate::Error;
use crate::sql::{
    Connection, Database, Dialect, Fault, Link, Migration, SILENCE, SqlStore, beside, check_format,
    failure, pending,
};

/// One endpoint in PostgreSQL, for any number of replicas. [`SqlStore`] has its methods.
///
/// ```no_run
/// use limbo_verify::{Limbo, Receiver, Verifier};
/// use limbo_verify_store::{PostgresStore, sqlx::PgPool};
///
/// # async fn open(pool: PgPool) -> Result<(), limbo_verify::SetupError> {
/// let store = PostgresStore::new(pool, "billing");
/// let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, store).await?;
/// # Ok(()) }
/// ```
pub type PostgresStore<S = ()> = SqlStore<Postgres, S>;

impl PostgresStore {
    /// The SQL that creates the tables, for those who apply it themselves.
    pub const MIGRATIONS: &[Migration] = &[
        Migration {
            file: "sql/postgres/0001_ids_and_inbox.sql",
            sql: include_str!("../../sql/postgres/0001_ids_and_inbox.sql"),
        },
        Migration {
            file: "sql/postgres/0002_history_and_records.sql",
            sql: include_str!("../../sql/postgres/0002_history_and_records.sql"),
        },
    ];

    /// All the [migrations](Self::MIGRATIONS) as one text, which is safe to run on any earlier
    /// format, and again.
    pub const SCHEMA: &str = concat!(
        include_str!("../../sql/postgres/0001_ids_and_inbox.sql"),
        include_str!("../../sql/postgres/0002_history_and_records.sql"),
    );

    /// A store in the database that `pool` connects to. `name` is the endpoint's.
    ///
    /// Its commits are durable even where `synchronous_commit` is off. Handlers' transactions come
    /// from `pool`, and leave a quarter of it free.
    pub fn new(pool: PgPool, name: &str) -> Self {
        let database = Postgres {
            share: Share::of(&pool),
            pool,
            schema: OnceCell::new(),
        };
        Self::on(database, name)
    }

    /// Connects to `postgres://…`, and creates the tables if they are missing. For TLS add
    /// `?sslmode=verify-full`, and `&sslrootcert=PATH` for a private authority.
    pub async fn connect(url: &str, name: &str) -> Result<Self, Error> {
        let store = Self::new(pool(url)?, name);
        store.prepare_tables().await?;
        Ok(store)
    }
}

/// The database of a [`PostgresStore`].
#[derive(Debug)]
pub struct Postgres {
    pool: PgPool,
    share: Arc<Share>,
    /// The tables' schema, quoted, and a text that tells it from any other database's.
    schema: OnceCell<(String, String)>,
}

pub(crate) fn pool(url: &str) -> Result<PgPool, Error> {
    Ok(PgPool::connect_lazy_with(for_poolers(url::options(url)?)))
}

/// PgBouncer refuses this start-up parameter, which has changed nothing since PostgreSQL 12.
fn for_poolers(options: PgConnectOptions) -> PgConnectOptions {
    options.extra_float_digits(None)
}

impl Postgres {
    fn options(&self) -> PgConnectOptions {
        for_poolers((*self.pool.connect_options()).clone())
    }

    async fn open(&self) -> Result<PgConnection, Error> {
        let open = async {
            // A pool retries a refused connection until its time is up, and then hides the cause.
            let refusal = async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                self.options().connect().await?.close().await
            };
            let pool = beside(&self.pool, self.options());
            tokio::select! {
                connection = pool.acquire() => Ok(connection?.detach()),
                Err(error) = refusal => Err(error),
            }
        };
        let opened = tokio::time::timeout(SILENCE, open).await;
        opened
            .map_err(|_| Link::silent(SILENCE))?
            .map_err(|error: sqlx::Error| match error.to_string() {
                text if text.contains("unsupported startup parameter") => Error::Setup(format!(
                    "{text}: a pooler such as PgBouncer refuses it, so set it on the role instead"
                )),
                _ => failure(error),
            })
    }

    async fn schema(&self, may_create: bool) -> Result<&(String, String), Error> {
        let settle = async {
            let schema = migrate::settle(self.open().await?, may_create).await?;
            let options = self.options();
            let (host, port, name) = (
                options.get_host(),
                options.get_port(),
                options.get_database(),
            );
            let place = format!("{host}:{port}/{name:?}/{schema}");
            Ok((schema, place))
        };
        self.schema.get_or_try_init(|| settle).await
    }
}

#[async_trait]
impl Database for Postgres {
    fn dialect(&self) -> Dialect {
        Dialect::Postgres
    }

    async fn settle(&self, may_create: bool) -> Result<&str, Error> {
        Ok(&self.schema(may_create).await?.1)
    }

    async fn connect(&self, tag: u64, replaces: bool) -> Result<Box<dyn Connection>, Fault> {
        let (schema, _) = self.schema(true).await?;
        let (session, found) = Session::start(self.open().await?, schema, tag, replaces).await?;
        check_format(PostgresStore::MIGRATIONS, found)?;
        Ok(Box::new(session))
    }

    async fn connect_as_found(&self) -> Result<(Box<dyn Connection>, i64), Fault> {
        let mut connection = self.open().await?;
        let (_, schema) = migrate::find(&mut connection, false).await?;
        let (session, found) = Session::start(connection, &schema, 0, false).await?;
        pending(PostgresStore::MIGRATIONS, found)?;
        Ok((Box::new(session), found))
    }

    fn owner(&self) -> u32 {
        self.share.owner
    }

    /// A pooler in transaction mode passes nothing on, and workers are left with their polling.
    async fn listen(&self, heard: &(dyn for<'a> Fn(&'a str) + Sync)) {
        loop {
            let listen = async {
                let mut listener =
                    PgListener::connect_with(&beside(&self.pool, self.options())).await?;
                listener.eager_reconnect(false);
                listener.listen("limbo_verify").await?;
                while let Some(notification) = listener.try_recv().await? {
                    heard(notification.payload());
                }
                Ok::<_, sqlx::Error>(())
            };
            // Workers log an outage already.
            let _ = listen.await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
