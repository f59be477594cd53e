use super::step::{self, Arrival, Step};
use super::{Change, Current, Records};
use crate::{Event, Provider};

const ORDERS: usize = 16;
const STEPS_PER_ORDER: usize = 32;
pub(super) const MAX_STEPS: usize = (ORDERS + 1) * STEPS_PER_ORDER;

/// What is known of one record, in bounded room however many events it has had.
///
/// It keeps the 16 highest orders, and the highest below them whose changes are not a loop. Of
/// each it keeps 32 steps: the first to arrive, and the latest. Of a status it keeps 255 bytes.
///
/// It serialises as the text of [`to_bytes`](Self::to_bytes).
#[derive(Clone, Debug, Default)]
pub struct History {
    /// Highest order first, and within an order by first arrival.
    pub(super) steps: Vec<Step>,
    /// Above the place of every event so far.
    pub(super) next_place: u64,
}

impl History {
    /// Adds the record's next event to arrive, and gives the record's status. An event with no
    /// [record](Event::record) changes nothing, and gives `None`.
    pub fn add_event<P: Records>(&mut self, event: &Event<P>) -> Option<Current<P::Status>> {
        let change = P::change(event)?;
        self.add(&event.id, &change);
        self.current::<P>(&change.record, &event.id)
            .map(Current::typed::<P>)
    }

    /// Adds the change of the record's next event to arrive.
    ///
    /// Adding the first or last event of a [`Step`] again changes nothing, so a retry is safe.
    pub fn add(&mut self, id: &str, change: &Change) {
        self.insert(Step::new(id, change, self.next_place));
        self.trim();
    }

    /// The status by [`P`'s rule](Provider::settle), as the event `id` is to see it. An empty
    /// history has none.
    pub fn current<P: Provider>(&self, record: &str, id: &str) -> Option<Current> {
        let Arrival { mark, status } = P::settle(self)?;
        let is_this_event = mark.id_hash == step::hash(id);
        Some(Current::new(record, status.to_owned(), is_this_event))
    }

    /// The steps of each order, highest order first. No slice is empty.
    pub fn by_order(&self) -> impl DoubleEndedIterator<Item = &[Step]> {
        self.steps.chunk_by(|a, b| a.order == b.order)
    }

    /// Of the events with the highest order, the last to arrive.
    pub fn newest(&self) -> Option<Arrival<'_>> {
        self.by_order().next()?.iter().map(Step::last).max()
    }

    pub(super) fn insert(&mut self, new: Step) {
        self.next_place = self.next_place.max(new.last.place.saturating_add(1));
        let start = self.steps.partition_point(|step| step.order > new.order);
        let end = self.steps.partition_point(|step| step.order >= new.order);
        let is_equal =
            |step: &&mut Step| step.status == new.status && step.previous == new.previous;
        if let Some(step) = self.steps[start..end].iter_mut().find(is_equal) {
            return step.merge(&new);
        }
        self.steps.insert(end, new);
        if end - start == STEPS_PER_ORDER {
            let stalest = (start + 1..=end).min_by_key(|&index| self.steps[index].last);
            self.steps.remove(stalest.unwrap_or(end));
        }
    }

    /// Forgets the orders that are not kept.
    pub(super) fn trim(&mut self) {
        let highest = self.by_order().take(ORDERS).map(<[_]>::len).sum();
        let older = self.steps[highest..].chunk_by(|a, b| a.order == b.order);
        let mut not_loops = older.filter(|steps| !step::is_loop(steps));
        let kept = not_loops.next().map(|steps| steps[0].order);
        let mut index = 0;
        self.steps.retain(|step| {
            index += 1;
            index <= highest || Some(step.order) == kept
        });
    }
}
