//! LimAI's subscriptions, and what becomes of each delivery.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use limbo_verify::{LimAi, Secret, Timestamp};
use url::Url;

use super::route::{Family, Route};
use super::row::{Row, Status};
use crate::deliver::schedule;
use crate::sandbox::vendors::outgoing::Outgoing;
use crate::{Attempt, Error, Sample, edit};

pub(crate) const PROJECT: &str = "proj_sandbox";
const MAX_RETAINED: usize = 5_000;

#[derive(Default)]
pub(crate) struct Project {
    pub(crate) subscriptions: BTreeMap<u64, Subscription>,
    pub(crate) last_number: u64,
    /// The failures, by number, that are among the newest and so still have their payload.
    pub(crate) retained: BTreeSet<u64>,
    pub(crate) last_failure: u64,
}

/// What a request can change.
#[derive(Clone, Default)]
pub(crate) struct Settings {
    /// Parsed, and as it was given.
    pub(crate) url: Option<(Arc<Url>, Arc<str>)>,
    pub(crate) events: Vec<String>,
    pub(crate) routes: Vec<Route>,
}

pub(crate) struct Subscription {
    pub(crate) number: u64,
    pub(crate) id: String,
    pub(crate) settings: Settings,
    pub(crate) secret: Secret,
    pub(crate) is_active: bool,
    pub(crate) is_verified: bool,
    pub(crate) created_at: Timestamp,
    pub(crate) updated_at: Timestamp,
    pub(crate) log: Vec<Row>,
    pub(crate) row_of: HashMap<String, usize>,
}

#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub(crate) subscription: u64,
    pub(crate) row: usize,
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
    pub(crate) fn emit(
        &mut self,
        sample: Sample<LimAi>,
        now: Timestamp,
    ) -> Result<Vec<Job>, Error> {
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
            Some(Job { subscription, row })
        };
        Ok(self
            .subscriptions
            .values_mut()
            .filter_map(enqueue)
            .collect())
    }

    pub(crate) fn is_pending(&self, job: Job) -> bool {
        self.subscriptions.contains_key(&job.subscription)
    }

    /// Every attempt takes the URL and secret that were captured at enqueue.
    pub(crate) fn outgoing(&self, job: Job) -> Option<Outgoing<LimAi>> {
        let subscription = self.subscriptions.get(&job.subscription)?;
        Some(subscription.log[job.row].outgoing.clone())
    }

    /// Records an attempt, and returns the wait before the next.
    pub(crate) fn record(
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
