//! graphile_worker, with a local queue of 500, completions batched at 5 ms, and `job_key`.

use std::sync::Arc;
use std::time::Duration;

use graphile_worker::{
    IntoTaskHandlerResult, JobKeyMode, JobSpec, LocalQueueConfig, TaskHandler, Worker,
    WorkerContext, WorkerOptions, WorkerUtils,
};
use limbo_verify::receiver::async_trait;
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use super::{App, Job, Tuning};
use crate::databases::{self, Database, Pool};
use crate::inbox::campaign::Delivery;
use crate::inbox::work::{Tally, Work};
use crate::inbox::{HANDLERS, POOL, Role, Service};

impl TaskHandler for Job {
    const IDENTIFIER: &'static str = "status";

    async fn run(self, context: WorkerContext) -> impl IntoTaskHandlerResult {
        context.get_ext::<App>().unwrap().handle(self).await
    }
}

pub struct Graphile {
    app: App,
    tuning: Tuning,
    worker: Arc<Worker>,
    utils: WorkerUtils,
    running: Mutex<JoinSet<()>>,
}

impl Graphile {
    pub async fn open(url: &str, tuning: Tuning, work: Work, tally: Tally) -> Self {
        let pool = databases::postgres(url, POOL).await;
        let app = App::new(Pool::Postgres(pool.clone()), work, tally);
        let worker = WorkerOptions::default()
            .pg_pool(pool)
            .concurrency(HANDLERS)
            .poll_interval(tuning.poll)
            .local_queue(LocalQueueConfig::default().with_size(500))
            .complete_job_batch_delay(Duration::from_millis(5))
            .fail_job_batch_delay(Duration::from_millis(5))
            .listen_os_shutdown_signals(false)
            .add_extension(app.clone())
            .define_job::<Job>();
        let worker = Arc::new(worker.init().await.unwrap());
        Self {
            app,
            tuning,
            utils: worker.create_utils(),
            worker,
            running: Mutex::default(),
        }
    }

    fn spec(&self, job: &Job, mode: JobKeyMode) -> JobSpec {
        JobSpec {
            job_key: Some(job.id.clone()),
            job_key_mode: Some(mode),
            queue_name: self
                .tuning
                .named_queues
                .then(|| job.data.message_id.clone()),
            ..JobSpec::default()
        }
    }
}

#[async_trait]
impl Service for Graphile {
    async fn start(&self, role: Role) {
        if role != Role::Receiver {
            let worker = self.worker.clone();
            self.running
                .lock()
                .await
                .spawn(async move { worker.run().await.unwrap() });
        }
    }

    /// This mode ignores a duplicate, and its SQL does the least.
    async fn deliver(&self, delivery: &Delivery) {
        let job = self.app.verify(delivery);
        let spec = self.spec(&job, JobKeyMode::UnsafeDedupe);
        self.utils.add_job(job, spec).await.unwrap();
    }

    async fn deliver_in_bulk(&self, deliveries: &[Delivery]) -> bool {
        for some in deliveries.chunks(1000) {
            let jobs = Vec::from_iter(some.iter().map(|delivery| self.app.verify(delivery)));
            let specs = Vec::from_iter(jobs.iter().map(|job| self.spec(job, JobKeyMode::Replace)));
            let jobs = Vec::from_iter(jobs.into_iter().zip(&specs));
            self.utils.add_jobs(&jobs).await.unwrap();
        }
        true
    }

    /// It deletes a job that is done.
    async fn is_finished(&self, database: &Database) -> bool {
        database
            .number("SELECT coalesce(max(id), 0) FROM graphile_worker._private_jobs")
            .await
            == 0
    }

    async fn stop(&self) {
        self.worker.request_shutdown();
        std::mem::take(&mut *self.running.lock().await)
            .join_all()
            .await;
        self.app.pool.close().await;
    }
}
