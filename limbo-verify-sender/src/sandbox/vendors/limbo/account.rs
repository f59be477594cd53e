//! Limbo's endpoints, and what becomes of each delivery.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use limbo_verify::{Limbo, Provider, Secret, Timestamp};
use url::Url;

use super::history::{Delivery, History, Job, Status};
use super::tokens::Tokens;
use crate::deliver::schedule;
use crate::sandbox::vendors::outgoing::Outgoing;
use crate::{Attempt, Error, Sample};

const FAILURES_TO_DISABLE: u32 = 5;

#[derive(Default)]
pub(crate) struct Account {
    pub(crate) endpoints: BTreeMap<u64, Endpoint>,
    pub(crate) last_id: u64,
    pub(crate) history: History,
    pub(crate) tokens: Tokens,
}

pub(crate) struct Endpoint {
    pub(crate) url: Arc<Url>,
    /// As it was registered: parsing may add a slash or drop a port.
    pub(crate) url_text: String,
    pub(crate) events: Vec<String>,
    pub(crate) description: Option<String>,
    pub(crate) secret: Secret,
    pub(crate) disabled_at: Option<Timestamp>,
    pub(crate) consecutive_failures: u32,
    pub(crate) created_at: Timestamp,
    pub(crate) updated_at: Timestamp,
}

impl Account {
    /// Addresses an event to the endpoint `only`, or else to those that want it.
    pub(crate) fn emit(
        &mut self,
        sample: Sample<Limbo>,
        only: Option<u64>,
        now: Timestamp,
    ) -> Result<Vec<Job>, Error> {
        let kind = sample.kind();
        let wants = |(id, endpoint): &(&u64, &Endpoint)| match only {
            _ if endpoint.disabled_at.is_some() => false,
            Some(only) => only == **id,
            // Nobody can subscribe to an unknown type, and receivers need to meet one.
            None if !Limbo::EVENT_TYPES.contains(&kind) => true,
            None => endpoint.events.iter().any(|wanted| wanted == kind),
        };
        let to: Vec<u64> = self
            .endpoints
            .iter()
            .filter(wants)
            .map(|(id, _)| *id)
            .collect();
        if to.is_empty() {
            return Ok(Vec::new());
        }
        let deliveries = to.iter().copied().map(Delivery::to).collect();
        let event = self.history.add(sample.with_time(now)?, deliveries, now)?;
        let jobs = to.into_iter().map(|endpoint| Job { event, endpoint });
        Ok(jobs.collect())
    }

    pub(crate) fn emit_missed(
        &mut self,
        sample: Sample<Limbo>,
        now: Timestamp,
    ) -> Result<usize, Error> {
        let jobs = self.emit(sample, None, now)?;
        for job in &jobs {
            if let Some(delivery) = self.history.delivery_mut(*job) {
                delivery.status = Status::Failed;
            }
        }
        Ok(jobs.len())
    }

    pub(crate) fn is_pending(&self, job: Job) -> bool {
        self.history.pending(job).is_some()
    }

    /// Each attempt takes the endpoint's URL and secret as they are then.
    pub(crate) fn outgoing(&self, job: Job) -> Option<Outgoing<Limbo>> {
        let endpoint = self.endpoints.get(&job.endpoint)?;
        Some(Outgoing {
            sample: self.history.pending(job)?.clone(),
            url: endpoint.url.clone(),
            secret: endpoint.secret.clone(),
        })
    }

    /// Records an attempt, and returns the wait before the next.
    pub(crate) fn record(
        &mut self,
        job: Job,
        attempt: &Attempt,
        now: Timestamp,
        rng: &mut Rng,
    ) -> Option<Duration> {
        let endpoint = self.endpoints.get_mut(&job.endpoint)?;
        let delivery = self.history.delivery_mut(job)?;
        let wait = schedule::wait::<Limbo>(delivery.attempts.into(), attempt, rng);
        delivery.attempts += 1;
        delivery.last_response_status = attempt.status();
        if attempt.is_acknowledged() {
            delivery.status = Status::Succeeded(now);
            endpoint.consecutive_failures = 0;
        } else if delivery.status != Status::Pending {
            // The endpoint was disabled while this attempt was in flight.
            return None;
        } else if wait.is_none() {
            delivery.status = Status::Failed;
            endpoint.consecutive_failures += 1;
            if endpoint.consecutive_failures >= FAILURES_TO_DISABLE {
                self.disable(job.endpoint, now);
            }
        }
        wait
    }

    pub(crate) fn disable(&mut self, id: u64, now: Timestamp) {
        if let Some(endpoint) = self.endpoints.get_mut(&id) {
            endpoint.disabled_at.get_or_insert(now);
            endpoint.updated_at = now;
            self.history.drop_pending(id);
        }
    }
}
