//! Labyrinthe, which has no API for webhooks and sends no event again.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use limbo_verify::{Labyrinthe, Secret};
use url::Url;

use super::outgoing::Outgoing;
use crate::deliver::schedule;
use crate::{Attempt, Sample};

#[derive(Default)]
pub(crate) struct Account {
    endpoints: Vec<(Arc<Url>, Secret)>,
}

#[derive(Clone)]
pub(crate) struct Job {
    sample: Arc<Sample<Labyrinthe>>,
    endpoint: usize,
    attempts: usize,
}

impl Account {
    pub(crate) fn register(&mut self, url: Arc<Url>, secret: Secret) {
        match self.endpoints.iter_mut().find(|known| known.0 == url) {
            Some(known) => known.1 = secret,
            None => self.endpoints.push((url, secret)),
        }
    }

    pub(crate) fn emit(&self, sample: Sample<Labyrinthe>) -> Vec<Job> {
        let sample = Arc::new(sample);
        let jobs = (0..self.endpoints.len()).map(|endpoint| Job {
            sample: sample.clone(),
            endpoint,
            attempts: 0,
        });
        jobs.collect()
    }

    pub(crate) fn outgoing(&self, job: &Job) -> Option<Outgoing<Labyrinthe>> {
        let (url, secret) = self.endpoints.get(job.endpoint)?.clone();
        let sample = Sample::clone(&job.sample);
        Some(Outgoing {
            sample,
            url,
            secret,
        })
    }
}

impl Job {
    /// Counts an attempt, and returns the wait before the next.
    pub(crate) fn record(&mut self, attempt: &Attempt, rng: &mut Rng) -> Option<Duration> {
        self.attempts += 1;
        schedule::wait::<Labyrinthe>(self.attempts - 1, attempt, rng)
    }
}
