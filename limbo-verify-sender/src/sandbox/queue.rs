//! The attempts that lie ahead, in time order.

use std::collections::BTreeMap;

use limbo_verify::Timestamp;

use super::vendors::{labyrinthe, limai, limbo};

/// One event on its way to one endpoint.
#[derive(Clone)]
pub(super) enum Job {
    Limbo(limbo::Job),
    Labyrinthe(labyrinthe::Job),
    LimAi(limai::Job),
}

/// When a job is due, then the order in which it was queued.
pub(super) type Slot = (Timestamp, u64);

#[derive(Default)]
pub(super) struct Queue {
    waiting: BTreeMap<Slot, Job>,
    in_flight: BTreeMap<Slot, Job>,
    queued: u64,
    /// Where the clock is being advanced to, or last was.
    pub(super) advance_end: Option<Timestamp>,
}

impl Queue {
    pub(super) fn push(&mut self, due: Timestamp, job: Job) {
        self.queued += 1;
        self.waiting.insert((due, self.queued), job);
    }

    /// `now`, or the end of the advance under way. New work waits for that, since steady traffic
    /// would otherwise leave the clock no moment to skip in.
    pub(super) fn soonest(&self, now: Timestamp) -> Timestamp {
        self.advance_end
            .map_or(now, |advance_end| advance_end.max(now))
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        self.waiting.keys().next().map(|slot| slot.0)
    }

    pub(super) fn start_due(&mut self, now: Timestamp) -> Option<(Slot, Job)> {
        let first = self.waiting.first_entry();
        let (slot, job) = first.filter(|job| job.key().0 <= now)?.remove_entry();
        self.in_flight.insert(slot, job.clone());
        Some((slot, job))
    }

    pub(super) fn end(&mut self, slot: Slot) {
        self.in_flight.remove(&slot);
    }

    pub(super) fn is_done_to(&self, time: Timestamp) -> bool {
        let firsts = [&self.waiting, &self.in_flight].map(|jobs| jobs.keys().next());
        firsts.into_iter().flatten().all(|slot| slot.0 > time)
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.waiting.values().chain(self.in_flight.values())
    }
}
