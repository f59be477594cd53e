//! A receiver for the tests to run, race and kill: `replica MODE URL NAME LEASE_MS LOG`.
//!
//! | Mode | Each event |
//! |---|---|
//! | `once` | is appended to LOG, except that a tenth of handler runs fail |
//! | `tx` | is inserted into the table `activity` through `once_in_tx` |
//! | `inbox` | is stored, and a worker does as `tx` does |
//! | `in_tx` | is stored, and inserted by a worker's `in_tx` |

use std::error::Error;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::routing::post;
use limbo_verify::{Event, Labyrinthe, Receiver, Verifier};
use limbo_verify_axum::Webhook;
use limbo_verify_store::sqlx::{self, PgConnection, SqliteConnection};
use limbo_verify_store::{AnyStore, PostgresStore, SqlInbox, SqliteStore, TxError};

/// An event with this id ends the process that handles it.
const FATAL: &str = "fatal";
/// An event whose id begins so is logged as begun, and then takes two seconds.
const SLOW: &str = "slow";
/// The first run of an event with this id writes, logs its process as stuck, and never ends.
const STUCK: &str = "stuck";

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [mode, url, name, lease, log] = &arguments[..] else {
        return Err("usage: replica MODE URL NAME LEASE_MS LOG".into());
    };
    let lease = Duration::from_millis(lease.parse()?);
    let log = Arc::new(Log {
        file: File::options().append(true).create(true).open(log)?,
        path: log.into(),
    });
    let settings = Receiver::builder(Verifier::<Labyrinthe>::from_env()?).lease(lease);

    let routes = if mode == "inbox" || mode == "in_tx" {
        let (inbox, sql) = (
            SqlInbox::connect(url, name).await?,
            Sql::connect(url, name).await?,
        );
        let attempts = std::env::var("MAX_ATTEMPTS").map_or(Ok(1000), |text| text.parse())?;
        // So short that events which die together are due together at the next start.
        let wait = Duration::from_millis(5);
        macro_rules! worker {
            ($handle:expr) => {
                $handle
                    .worker()
                    .lease(lease)
                    .backoff(wait, wait)
                    .max_attempts(attempts)
            };
        }
        match (mode.as_str(), sql) {
            ("in_tx", Sql::Sqlite(store)) => worker!(store).state(log).in_tx(in_sqlite).await?,
            ("in_tx", Sql::Postgres(store)) => worker!(store).state(log).in_tx(in_postgres).await?,
            (_, sql) => {
                let insert = move |event| sql.clone().insert(log.clone(), event);
                worker!(inbox).start(insert).await?
            }
        };
        let receiver = settings.start_inbox(inbox).await?;
        Router::new().route("/", limbo_verify_axum::inbox(receiver))
    } else {
        let receiver = settings.start(AnyStore::connect(url, name).await?).await?;
        let route = if mode == "tx" {
            let sql = Sql::connect(url, name).await?;
            post(|webhook: Webhook<_>| webhook.once(|event| sql.insert(log, event)))
        } else {
            post(|webhook: Webhook<_>| webhook.once(|event| append(log, event)))
        };
        Router::new().route("/", route).with_state(receiver)
    };

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

struct Log {
    file: File,
    path: PathBuf,
}

impl Log {
    fn write(&self, word: &str, about: &str) -> std::io::Result<()> {
        (&self.file).write_all(format!("{word} {about}\n").as_bytes())
    }
}

async fn append(log: Arc<Log>, event: Event<Labyrinthe>) -> std::io::Result<()> {
    let write = |word| log.write(word, &event.id);
    if event.id.starts_with(SLOW) {
        write("begun")?;
        tokio::time::sleep(Duration::from_secs(2)).await;
    } else if fastrand::u8(..10) == 0 {
        write("failed")?;
        return Err(std::io::Error::other("this run fails"));
    }
    write("handled")
}

#[derive(Clone)]
enum Sql {
    Sqlite(SqliteStore),
    Postgres(PostgresStore),
}

impl Sql {
    async fn connect(url: &str, name: &str) -> Result<Self, limbo_verify_store::Error> {
        Ok(match url.starts_with("sqlite:") {
            true => Self::Sqlite(SqliteStore::connect(url, name).await?),
            false => Self::Postgres(PostgresStore::connect(url, name).await?),
        })
    }

    async fn insert(
        self,
        log: Arc<Log>,
        event: Event<Labyrinthe>,
    ) -> Result<(), TxError<sqlx::Error>> {
        if event.id == FATAL {
            std::process::exit(1);
        }
        match self {
            Self::Sqlite(store) => {
                let insert = async move |e, tx: &mut SqliteConnection| in_sqlite(log, e, tx).await;
                store.once_in_tx(event, insert).await
            }
            Self::Postgres(store) => {
                let insert = async move |e, tx: &mut PgConnection| in_postgres(log, e, tx).await;
                store.once_in_tx(event, insert).await
            }
        }
    }
}

const INSERT: &str = "INSERT INTO activity (event_id, kind) VALUES ($1, '')";

async fn in_sqlite(
    log: Arc<Log>,
    event: Event<Labyrinthe>,
    tx: &mut SqliteConnection,
) -> sqlx::Result<()> {
    sqlx::query(INSERT).bind(&event.id).execute(tx).await?;
    Ok(before_the_commit(&log, &event.id).await?)
}

async fn in_postgres(
    log: Arc<Log>,
    event: Event<Labyrinthe>,
    tx: &mut PgConnection,
) -> sqlx::Result<()> {
    sqlx::query(INSERT).bind(&event.id).execute(tx).await?;
    Ok(before_the_commit(&log, &event.id).await?)
}

async fn before_the_commit(log: &Log, id: &str) -> std::io::Result<()> {
    if id == STUCK && File::create_new(log.path.with_extension(STUCK)).is_ok() {
        log.write(STUCK, &std::process::id().to_string())?;
        std::future::pending::<()>().await;
    }
    Ok(())
}
