//! Workers whose handler notes each run in `activity`, and upserts its record's current status
//! into `statuses`. An event whose id ends in 77 fails at its first attempt, after doing both.
//!
//! The log has a line `+RECORD` as a handler begins, and `-RECORD` as it ends.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::record::Records;
use limbo_verify::{Event, Labyrinthe, LimAi, Limbo};
use limbo_verify_store::sqlx::{self, Database, Encode, Executor, IntoArguments, Type};
use limbo_verify_store::{PostgresStore, SqlInbox, SqliteStore};

pub(crate) type Failure = Box<dyn std::error::Error + Send + Sync>;

const RETRY: Duration = Duration::from_millis(5);

/// `mode` is `handle`, `in_tx` or `once_in_tx`.
pub(crate) async fn start(
    mode: &str,
    url: &str,
    name: &str,
    lease: Duration,
    log: &Path,
) -> Result<SqlInbox, Failure> {
    let log = Arc::new(File::options().append(true).create(true).open(log)?);
    macro_rules! start {
        ($store:ty, $database:ty, $($provider:ty),+) => {{
            let pool = sqlx::Pool::<$database>::connect(url).await?;
            let db = <$store>::new(pool.clone(), name).with_state(log);
            $({
                let worker = db.worker::<$provider>().lease(lease).backoff(RETRY, RETRY);
                let (run, pool, store) = (project::<$provider, $database>, pool.clone(), db.clone());
                let apart = move |log, event| {
                    let pool = pool.clone();
                    async move { run(log, event, &mut *pool.acquire().await?).await }
                };
                let once = move |log, event| {
                    store.once_in_tx(event, async move |event, tx: &mut <$database as Database>::Connection| {
                        run(log, event, tx).await
                    })
                };
                match mode {
                    "handle" => worker.handle(apart).await?,
                    "in_tx" => worker.in_tx(run).await?,
                    "once_in_tx" => worker.handle(once).await?,
                    _ => return Err("no such mode".into()),
                };
            })+
            Ok(db.inbox().clone())
        }};
    }
    match url.starts_with("sqlite:") {
        true => start!(SqliteStore, sqlx::Sqlite, Limbo, Labyrinthe, LimAi),
        false => start!(PostgresStore, sqlx::Postgres, Limbo, Labyrinthe, LimAi),
    }
}

async fn project<P, D>(log: Arc<File>, event: Event<P>, tx: &mut D::Connection) -> sqlx::Result<()>
where
    P: Records<Status: Display + Send>,
    D: Database<Arguments: IntoArguments<D>>,
    String: Type<D> + for<'q> Encode<'q, D>,
    for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
{
    let run = sqlx::query("INSERT INTO activity (event_id, kind) VALUES ($1, $2)");
    let run = run.bind(event.id.clone()).bind(event.replay().to_string());
    run.execute(&mut *tx).await?;
    if let Some(current) = event.current() {
        let tenant = event.tenant.as_deref().unwrap_or("");
        let record = format!("{tenant}/{}", current.record);
        let note = |sign| (&*log).write_all(format!("{sign}{record}\n").as_bytes());
        let upsert = sqlx::query(
            "INSERT INTO statuses (record, status) VALUES ($1, $2)
             ON CONFLICT (record) DO UPDATE SET status = excluded.status",
        );
        let upsert = upsert.bind(record.clone()).bind(current.status.to_string());
        note('+')?;
        let upserted = upsert.execute(tx).await;
        note('-')?;
        upserted?;
    }
    match event.id.ends_with("77") && event.attempt() == 1 {
        true => Err(sqlx::Error::RowNotFound),
        false => Ok(()),
    }
}
