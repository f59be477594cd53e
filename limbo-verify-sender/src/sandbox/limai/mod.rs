//! LimAI: subscriptions, and what becomes of each delivery.

mod log;
mod metrics;
mod route;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use fastrand::Rng;
use limbo_verify::{LimAi, Secret, Timestamp};
use serde::Deserialize;
use url::Url;

use self::log::{Row, Status};
use self::route::Family;
pub(super) use self::route::Route;
use super::engine::{Engine, Outgoing};
use super::server::Plain;
use super::{Sandbox, queue};
use crate::deliver::schedule;
use crate::{Attempt, Error, Sample, edit};

const MAX_RETAINED: usize = 5_000;

pub(super) fn routes() -> Router<Arc<Engine>> {
    use webhooks::{create, delete, list, rotate, set_active, show, update, verify};
    let routes = Router::new()
        .route("/", get(list).post(create))
        .route("/{id}", get(show).patch(update).delete(delete))
        .route("/{id}/pause", post(set_active::<false>))
        .route("/{id}/resume", post(set_active::<true>))
        .route("/{id}/verify", post(verify))
        .route("/{id}/rotate-secret", post(rotate))
        .route("/{id}/deliveries", get(log::list))
        .route("/{id}/metrics", get(metrics::show))
        .route("/{id}/retry", post(log::retry));
    Router::new().nest("/api/v1/projects/{project}/webhooks", routes)
}

/// A path in the sandbox's project, and the subscription that it names, if any.
#[derive(Deserialize)]
struct Place {
    project: String,
    #[serde(default)]
    id: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Place {
    type Rejection = Plain;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Plain> {
        match Path::<Self>::from_request_parts(parts, state).await {
            Ok(Path(place)) if place.project == Sandbox::PROJECT => Ok(place),
            _ => Err(not_found()),
        }
    }
}

fn not_found() -> Plain {
    Plain(StatusCode::NOT_FOUND, "Webhook not found".to_owned())
}

fn time(time: Timestamp) -> String {
    format!("{time:.3}")
}

#[derive(Default)]
pub(super) struct Project {
    subscriptions: BTreeMap<u64, Subscription>,
    last_number: u64,
    /// The failures, by number, that are among the newest and so still have their payload.
    retained: BTreeSet<u64>,
    last_failure: u64,
}

/// What a request can change.
#[derive(Clone, Default)]
struct Settings {
    /// Parsed, and as it was given.
    url: Option<(Arc<Url>, Arc<str>)>,
    events: Vec<String>,
    routes: Vec<Route>,
}

struct Subscription {
    number: u64,
    id: String,
    settings: Settings,
    secret: Secret,
    is_active: bool,
    is_verified: bool,
    created_at: Timestamp,
    updated_at: Timestamp,
    log: Vec<Row>,
    row_of: HashMap<String, usize>,
}

#[derive(Clone, Copy)]
pub(super) struct Job {
    subscription: u64,
    row: usize,
}

impl Subscription {
    /// The route by which an event would reach it now.
    fn route_for(&self, kind: &str, deployment: Option<&str>) -> Option<&Route> {
        let Settings { events, routes, .. } = &self.settings;
        let (family, wanted) = match Family::of(kind) {
            Some(family) => (family, events.iter().any(|wanted| wanted == kind)),
            // Nobody can subscribe to an unknown type, and receivers need to meet one.
            None => (Family::Deployment, true),
        };
        let id = deployment.filter(|_| family == Family::Deployment);
        let fits = |route: &&Route| route.family == family && id.is_none_or(|id| *route.id == *id);
        let receives = wanted && self.is_active && self.is_verified;
        routes.iter().find(fits).filter(|_| receives)
    }
}

impl Project {
    fn find(&mut self, place: &Place) -> Result<&mut Subscription, Plain> {
        let mut subscriptions = self.subscriptions.values_mut();
        subscriptions
            .find(|one| one.id == place.id)
            .ok_or_else(not_found)
    }

    pub(super) fn emit(
        &mut self,
        sample: Sample<LimAi>,
        now: Timestamp,
    ) -> Result<Vec<queue::Job>, Error> {
        let has_it = |one: &Subscription| one.row_of.contains_key(sample.id());
        if self.subscriptions.values().any(has_it) {
            return Err(Error::emitted_before(sample.id()));
        }
        let deployment = edit::get::<String>(&sample.body(), "deploymentId");
        let enqueue = |to: &mut Subscription| {
            let route = to.route_for(sample.kind(), deployment.as_deref())?.clone();
            let (url, url_text) = to.settings.url.clone()?;
            let (sample, secret, row) = (sample.clone(), to.secret.clone(), to.log.len());
            to.row_of.insert(sample.id().to_owned(), row);
            to.log.push(Row::new(
                Outgoing {
                    sample,
                    url,
                    secret,
                },
                url_text,
                route,
                now,
            ));
            let subscription = to.number;
            Some(queue::Job::LimAi(Job { subscription, row }))
        };
        Ok(self
            .subscriptions
            .values_mut()
            .filter_map(enqueue)
            .collect())
    }

    pub(super) fn is_pending(&self, job: Job) -> bool {
        self.subscriptions.contains_key(&job.subscription)
    }

    /// Every attempt takes the URL and secret that were captured at enqueue.
    pub(super) fn outgoing(&self, job: Job) -> Option<Outgoing<LimAi>> {
        let subscription = self.subscriptions.get(&job.subscription)?;
        Some(subscription.log[job.row].outgoing.clone())
    }

    /// Records an attempt, and returns the wait before the next.
    pub(super) fn record(
        &mut self,
        job: Job,
        attempt: &Attempt,
        now: Timestamp,
        rng: &mut Rng,
    ) -> Option<Duration> {
        let row = &mut self.subscriptions.get_mut(&job.subscription)?.log[job.row];
        let wait = schedule::wait::<LimAi>(row.attempts, attempt, rng);
        let was_requeued = row.status.is_failure();
        row.note(attempt);
        row.status = match wait {
            _ if attempt.is_acknowledged() => Status::Success,
            Some(_) => Status::Retrying,
            // LimAI's log shows an exhausted delivery under either name, so clients meet both.
            None if was_requeued || job.row % 2 == 1 => Status::DeadLettered,
            None => Status::Failed,
        };
        if row.status.is_failure() {
            self.last_failure += 1;
            row.failure = Some((self.last_failure, now));
            self.retained.insert(self.last_failure);
            if self.retained.len() > MAX_RETAINED {
                self.retained.pop_first();
            }
        }
        wait
    }
}
