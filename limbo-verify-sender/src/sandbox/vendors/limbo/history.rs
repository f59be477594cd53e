//! Thirty days of events, indexed so that a page costs the same however many there are.

use std::collections::{BTreeMap, HashMap, VecDeque};

use limbo_verify::{Limbo, Timestamp};

use crate::{Error, Sample};

const KEPT_SECONDS: i64 = 30 * 86_400;

/// One event on its way to one endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Job {
    pub(crate) event: u64,
    pub(crate) endpoint: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Pending,
    Succeeded(Timestamp),
    Failed,
}

pub(crate) struct Delivery {
    pub(crate) endpoint: u64,
    pub(crate) status: Status,
    pub(crate) attempts: u8,
    pub(crate) last_response_status: Option<u16>,
}

impl Delivery {
    pub(crate) fn to(endpoint: u64) -> Self {
        Self {
            endpoint,
            status: Status::Pending,
            attempts: 0,
            last_response_status: None,
        }
    }
}

pub(crate) struct Event {
    pub(crate) sample: Sample<Limbo>,
    pub(crate) created_at: Timestamp,
    pub(crate) deliveries: Vec<Delivery>,
}

/// Events are numbered as they happen, so every list here is in time order.
#[derive(Default)]
pub(crate) struct History {
    events: BTreeMap<u64, Box<Event>>,
    last_number: u64,
    by_id: HashMap<String, u64>,
    all: VecDeque<u64>,
    by_kind: HashMap<String, VecDeque<u64>>,
}

impl History {
    pub(crate) fn add(
        &mut self,
        sample: Sample<Limbo>,
        deliveries: Vec<Delivery>,
        now: Timestamp,
    ) -> Result<u64, Error> {
        self.expire(now);
        if self.by_id.contains_key(sample.id()) {
            return Err(Error::emitted_before(sample.id()));
        }
        self.last_number += 1;
        let number = self.last_number;
        self.by_id.insert(sample.id().to_owned(), number);
        self.all.push_back(number);
        let kind = sample.kind().to_owned();
        self.by_kind.entry(kind).or_default().push_back(number);
        let event = Event {
            sample,
            created_at: now,
            deliveries,
        };
        self.events.insert(number, Box::new(event));
        Ok(number)
    }

    pub(crate) fn find(&mut self, id: &str, now: Timestamp) -> Option<&Event> {
        self.expire(now);
        Some(&self.events[self.by_id.get(id)?])
    }

    /// How many events match, and those that match from the `skip`th newest on.
    pub(crate) fn list(
        &mut self,
        kind: Option<&str>,
        since: Option<Timestamp>,
        skip: usize,
        now: Timestamp,
    ) -> (usize, impl Iterator<Item = &Event>) {
        static NONE: VecDeque<u64> = VecDeque::new();
        self.expire(now);
        let list = kind.map_or(&self.all, |kind| self.by_kind.get(kind).unwrap_or(&NONE));
        let events = &self.events;
        let first = since.map_or(0, |since| {
            list.partition_point(|number| events[number].created_at.as_second() < since.as_second())
        });
        let end = list.len().saturating_sub(skip).max(first);
        let newest_first = list.range(first..end).rev();
        (
            list.len() - first,
            newest_first.map(|number| &*events[number]),
        )
    }

    pub(crate) fn knows_kind(&self, kind: &str) -> bool {
        self.by_kind.contains_key(kind)
    }

    pub(crate) fn pending(&self, job: Job) -> Option<&Sample<Limbo>> {
        let event = self.events.get(&job.event)?;
        let mut deliveries = event.deliveries.iter();
        let delivery = deliveries.find(|delivery| delivery.endpoint == job.endpoint)?;
        (delivery.status == Status::Pending).then_some(&event.sample)
    }

    pub(crate) fn delivery_mut(&mut self, job: Job) -> Option<&mut Delivery> {
        let mut deliveries = self.events.get_mut(&job.event)?.deliveries.iter_mut();
        deliveries.find(|delivery| delivery.endpoint == job.endpoint)
    }

    pub(crate) fn drop_pending(&mut self, endpoint: u64) {
        for delivery in self
            .events
            .values_mut()
            .flat_map(|event| &mut event.deliveries)
        {
            if delivery.endpoint == endpoint && delivery.status == Status::Pending {
                delivery.status = Status::Failed;
            }
        }
    }

    /// Forgets an endpoint's deliveries, and the events that went to it alone.
    pub(crate) fn forget(&mut self, endpoint: u64) {
        self.events.retain(|_, event| {
            event.deliveries.retain(|one| one.endpoint != endpoint);
            !event.deliveries.is_empty()
        });
        self.by_id
            .retain(|_, number| self.events.contains_key(number));
        for list in self.by_kind.values_mut().chain([&mut self.all]) {
            list.retain(|number| self.events.contains_key(number));
        }
    }

    /// No delivery is still pending by then: nine waits of a day and a fifth are the most.
    fn expire(&mut self, now: Timestamp) {
        while let Some(oldest) = self.events.first_entry()
            && now.as_second() - oldest.get().created_at.as_second() > KEPT_SECONDS
        {
            let sample = oldest.remove().sample;
            self.by_id.remove(sample.id());
            self.all.pop_front();
            self.by_kind.get_mut(sample.kind()).map(VecDeque::pop_front);
        }
    }
}
