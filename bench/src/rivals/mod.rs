//! `webhook-verify`, and then a job queue: graphile_worker on PostgreSQL, or apalis on SQLite.

mod apalis;
mod graphile;

use std::sync::Arc;
use std::time::Duration;

use limbo_verify_store::sqlx;
use serde::{Deserialize, Serialize};
use webhook_verify::{Provider, Secret};

use crate::bodies::SECRET;
use crate::databases::{Database, Engine, Pool};
use crate::inbox::Service;
use crate::inbox::campaign::Delivery;
use crate::inbox::work::{Tally, Work, guarded_upsert};

#[derive(Clone, Copy, PartialEq)]
pub struct Tuning {
    pub poll: Duration,
    /// A queue for each message, which runs one job at a time.
    pub named_queues: bool,
}

pub async fn open(
    database: &Database,
    tuning: Tuning,
    work: Work,
    tally: Tally,
) -> Arc<dyn Service> {
    match database.engine {
        Engine::Postgres => {
            Arc::new(graphile::Graphile::open(&database.url, tuning, work, tally).await)
        }
        Engine::Sqlite => Arc::new(apalis::Apalis::open(&database.url, tuning, work, tally).await),
    }
}

/// A job: only the fields that its handler needs, where we store the whole body.
#[derive(Clone, Serialize, Deserialize)]
struct Job {
    id: String,
    data: Change,
}

#[derive(Clone, Serialize, Deserialize)]
struct Change {
    message_id: String,
    status: String,
}

/// What a rival's route and handler share.
#[derive(Clone, Debug)]
struct App {
    secret: Arc<Secret>,
    pool: Pool,
    work: Work,
    tally: Tally,
}

impl App {
    fn new(pool: Pool, work: Work, tally: Tally) -> Self {
        Self {
            secret: Arc::new(Secret::new(SECRET)),
            pool,
            work,
            tally,
        }
    }

    /// GitHub signs as Labyrinthe does.
    fn verify(&self, delivery: &Delivery) -> Job {
        let (headers, body) = (
            [("X-Hub-Signature-256", &*delivery.signature)],
            &delivery.body,
        );
        webhook_verify::verify(
            Provider::GitHub,
            &headers,
            body,
            &self.secret,
            Default::default(),
        )
        .unwrap();
        serde_json::from_slice(body).unwrap()
    }

    async fn handle(&self, job: Job) -> sqlx::Result<()> {
        if self.work.upserts() {
            guarded_upsert(&self.pool, &job.data.message_id, &job.data.status).await?;
        }
        self.tally.mark(&job.id);
        Ok(())
    }
}
