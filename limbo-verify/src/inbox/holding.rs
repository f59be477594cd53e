//! The events in one worker's lease: which may start next, and how many more to take.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use super::queue::{Ending, Next, Taken, Ticket};

/// A worker takes ahead as many events as it finishes in this time, so slow handlers take none.
const AHEAD: Duration = Duration::from_millis(50);
const MOST_AHEAD: usize = 4096;
const MOST_BYTES_AHEAD: usize = 16 << 20;
/// An event that has not started after this long is given back, for any worker to take.
const GIVE_BACK: Duration = Duration::from_millis(250);

/// Orders the events that may start: new ones before replays, and then as they were taken.
type Place = (bool, u64);

struct Ready {
    place: Place,
    taken_at: Instant,
    taken: Taken,
}

pub(super) struct Holding {
    concurrency: usize,
    startable: BTreeMap<Place, Ready>,
    /// Has a key for each record with an event that is startable or running, and holds its others.
    behind: HashMap<u64, VecDeque<Ready>>,
    /// Each has a slot, and comes with whether a crash now is to cost it an attempt.
    running: HashMap<u64, (Ticket, bool)>,
    running_replays: usize,
    /// The numbers of events that were running when the lease was lost.
    unprotected: HashSet<u64>,
    /// Not yet in the queue.
    pub(super) endings: Vec<Ending>,
    /// Of the bodies that have not started.
    bytes: usize,
    places: u64,
    /// How many have ended in this period of [`AHEAD`], and in the one before.
    ended: [usize; 2],
    period: Instant,
}

impl Holding {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            concurrency,
            startable: BTreeMap::new(),
            behind: HashMap::new(),
            running: HashMap::new(),
            running_replays: 0,
            unprotected: HashSet::new(),
            endings: Vec::new(),
            bytes: 0,
            places: 0,
            ended: [0; 2],
            period: Instant::now(),
        }
    }

    pub(super) fn add(&mut self, taken: Taken, now: Instant) {
        self.places += 1;
        self.bytes += taken.event.body.len();
        let record = taken.ticket.record_lock;
        let ready = Ready {
            place: (taken.ticket.replay > 0, self.places),
            taken_at: now,
            taken,
        };
        match record.and_then(|record| self.behind.get_mut(&record)) {
            Some(others) => others.push_back(ready),
            None => {
                self.behind.extend(record.zip(Some(VecDeque::new())));
                self.startable.insert(ready.place, ready);
            }
        }
    }

    pub(super) fn start_next(&mut self) -> Option<Taken> {
        let (&(is_replay, _), _) = self.startable.first_key_value()?;
        if is_replay && self.running_replays >= self.replay_slots() {
            return None;
        }
        let taken = self.startable.pop_first()?.1.taken;
        self.running_replays += usize::from(is_replay);
        self.running
            .insert(taken.ticket.number, (taken.ticket, true));
        self.bytes -= taken.event.body.len();
        Some(taken)
    }

    pub(super) fn set_begun(&mut self, ticket: Ticket, has_begun: bool) {
        self.running.insert(ticket.number, (ticket, has_begun));
    }

    pub(super) fn end(&mut self, ticket: Ticket, ending: Option<Ending>, now: Instant) {
        self.running.remove(&ticket.number);
        self.running_replays -= usize::from(ticket.replay > 0);
        if ending.is_none() {
            self.unprotected.remove(&ticket.number);
        }
        self.endings.extend(ending);
        self.turn_period(now);
        self.ended[0] += 1;
        if let Some(record) = ticket.record_lock {
            match self.behind.get_mut(&record).and_then(VecDeque::pop_front) {
                Some(next) => drop(self.startable.insert(next.place, next)),
                None => drop(self.behind.remove(&record)),
            }
        }
    }

    /// When the event that has waited longest is to be given back.
    pub(super) fn give_back_at(&self) -> Option<Instant> {
        let fronts = self.behind.values().filter_map(VecDeque::front);
        let waiting = self.startable.values().chain(fronts);
        waiting.map(|ready| ready.taken_at + GIVE_BACK).min()
    }

    /// Lets go of every event that has not started.
    pub(super) fn give_back(&mut self) {
        self.startable.clear();
        self.bytes = 0;
        let running = self
            .running
            .values()
            .filter_map(|(ticket, _)| ticket.record_lock);
        self.behind = running.map(|record| (record, VecDeque::new())).collect();
    }

    /// Notes that the lease was lost during an exchange that carried `endings`.
    pub(super) fn lose(&mut self, endings: &[Ending]) {
        self.give_back();
        let ended = endings.iter().chain(&self.endings);
        self.unprotected
            .extend(ended.map(|ending| ending.ticket.number));
        self.unprotected.extend(self.running.keys());
    }

    /// Notes that `ending` is in the queue.
    pub(super) fn recorded(&mut self, ending: Ending) {
        let was_unprotected = self.unprotected.remove(&ending.ticket.number);
        if was_unprotected && ending.next == Next::Done && ending.ticket.record_lock.is_some() {
            let next = Next::Recheck;
            self.endings.push(Ending { next, ..ending });
        }
    }

    /// Every event held, and whether it has begun.
    pub(super) fn tickets(&self) -> Vec<(Ticket, bool)> {
        let waiting = self
            .startable
            .values()
            .chain(self.behind.values().flatten());
        let waiting = waiting.map(|ready| (ready.taken.ticket, false));
        self.running.values().copied().chain(waiting).collect()
    }

    pub(super) fn startable(&self) -> usize {
        self.startable.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty() && self.startable.is_empty() && self.endings.is_empty()
    }

    /// How many events to take now, and how many if that means taking replays. It is none until
    /// half of what was taken ahead is used, since each take has a cost of its own.
    pub(super) fn wanted(&mut self, now: Instant) -> (usize, usize) {
        self.turn_period(now);
        let ahead = match self.bytes < MOST_BYTES_AHEAD {
            true => self.ended[0].max(self.ended[1]).min(MOST_AHEAD),
            false => 0,
        };
        let replays = self.startable.range((true, 0)..).count();
        let new = self.startable.len() - replays;
        let wanted = (ahead + self.concurrency - self.running.len()).saturating_sub(new);
        let for_replays = ahead + self.replay_slots() - self.running_replays;
        let with_replays = for_replays.saturating_sub(replays).min(wanted);
        let enough = |count: usize| if count * 2 < ahead { 0 } else { count };
        (enough(wanted), enough(with_replays))
    }

    /// A quarter of the handlers never run replays, and so are free for new events.
    fn replay_slots(&self) -> usize {
        (self.concurrency - self.concurrency.div_ceil(4)).max(1)
    }

    fn turn_period(&mut self, now: Instant) {
        let age = now.saturating_duration_since(self.period);
        if age >= AHEAD {
            let last = if age < 2 * AHEAD { self.ended[0] } else { 0 };
            (self.ended, self.period) = ([0, last], now);
        }
    }
}
