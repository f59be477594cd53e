//! apalis-sqlite, with batches of 500 and an idempotency key, syncing every commit.

use std::sync::Arc;
use std::time::Duration;

use apalis::prelude::*;
use apalis_sqlite::queries::push_tasks;
use apalis_sqlite::{Config, SqlitePool, SqliteStorage, SqliteTask};
use futures_util::stream::{Stream, poll_fn};
use limbo_verify::receiver::async_trait;
use tokio::sync::{Mutex, Notify};
use tokio::task::JoinSet;

use super::{App, Job, Tuning};
use crate::databases::{self, Database, Pool};
use crate::inbox::campaign::Delivery;
use crate::inbox::work::{Tally, Work};
use crate::inbox::{HANDLERS, Role, Service};

const QUEUE: &str = "status";

pub struct Apalis {
    app: App,
    tuning: Tuning,
    pool: SqlitePool,
    stop: Arc<Notify>,
    running: Mutex<JoinSet<()>>,
}

impl Apalis {
    pub async fn open(url: &str, tuning: Tuning, work: Work, tally: Tally) -> Self {
        // With one connection its writers queue. With 20 they starve, and fail as "locked".
        let pool = databases::sqlite(url, 1).await;
        // Its `setup` would also turn syncing off. These are the rest of that function's settings.
        let settings = "PRAGMA temp_store = MEMORY; PRAGMA cache_size = 64000;
                        PRAGMA journal_size_limit = 67108864";
        limbo_verify_store::sqlx::raw_sql(settings)
            .execute(&pool)
            .await
            .unwrap();
        SqliteStorage::migrations().run(&pool).await.unwrap();
        // Given this index, SQLite reads a batch of endings once for each job the worker ever ran.
        let index = limbo_verify_store::sqlx::raw_sql("DROP INDEX IF EXISTS LIdx");
        index.execute(&pool).await.unwrap();
        let app = App::new(Pool::Sqlite(pool.clone()), work, tally);
        Self {
            app,
            tuning,
            pool,
            stop: Arc::default(),
            running: Mutex::default(),
        }
    }

    fn task(&self, delivery: &Delivery) -> SqliteTask {
        let job = self.app.verify(delivery);
        TaskBuilder::new(serde_json::to_vec(&job).unwrap())
            .idempotency_key(&job.id)
            .build()
    }
}

/// Its own interval does not ask to be woken again when it fires, which can stall a worker.
fn ticks(period: Duration) -> impl Stream<Item = ()> + Unpin {
    let mut interval = tokio::time::interval(period);
    poll_fn(move |context| {
        let tick = interval.poll_tick(context);
        while interval.poll_tick(context).is_ready() {}
        tick.map(|_| Some(()))
    })
}

async fn handle(job: Job, app: Data<App>) -> Result<(), BoxDynError> {
    Ok(app.handle(job).await?)
}

#[async_trait]
impl Service for Apalis {
    async fn start(&self, role: Role) {
        if role == Role::Receiver {
            return;
        }
        // A fetch already takes its jobs. Locking them too is a second write for each.
        let config = Config::default()
            .queue(QUEUE)
            .batch_size(500)
            .lock_tasks(false);
        let backend = SqliteStorage::<Job>::new(&self.pool)
            .with_config(config)
            .poll_with_strategy(Strategy::new().stream(ticks(self.tuning.poll)));
        let worker = WorkerBuilder::new("bench")
            .backend(backend)
            .concurrency(HANDLERS)
            .data(self.app.clone())
            .build(handle);
        let stop = self.stop.clone();
        let stopped = async move {
            stop.notified().await;
            Ok::<_, std::io::Error>(())
        };
        self.running
            .lock()
            .await
            .spawn(async move { worker.run_until(stopped).await.unwrap() });
    }

    /// One statement, where its sink would also send a BEGIN and a COMMIT.
    async fn deliver(&self, delivery: &Delivery) {
        let task = [self.task(delivery)];
        let mut connection = self.pool.acquire().await.unwrap();
        push_tasks(&mut *connection, QUEUE, &task).await.unwrap();
    }

    async fn deliver_in_bulk(&self, deliveries: &[Delivery]) -> bool {
        let tasks = Vec::from_iter(deliveries.iter().map(|delivery| self.task(delivery)));
        let mut tx = self.pool.begin().await.unwrap();
        push_tasks(&mut *tx, QUEUE, &tasks).await.unwrap();
        tx.commit().await.unwrap();
        true
    }

    async fn is_finished(&self, database: &Database) -> bool {
        database
            .number("SELECT coalesce(max(rowid), 0) FROM Jobs WHERE status <> 'Done'")
            .await
            == 0
    }

    async fn stop(&self) {
        self.stop.notify_one();
        std::mem::take(&mut *self.running.lock().await)
            .join_all()
            .await;
        self.pool.close().await;
    }
}
