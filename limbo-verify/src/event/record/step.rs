use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Change;

/// The most that is kept of a status.
const STATUS_BYTES: usize = 255;

/// All of a record's changes that have one order, status and previous status.
#[derive(Clone, Debug)]
pub struct Step {
    pub(super) order: i64,
    pub(super) status: String,
    pub(super) previous: Option<String>,
    pub(super) count: u32,
    pub(super) first: Mark,
    pub(super) last: Mark,
}

/// One event of a [`Step`]. Of two in a history, the greater arrived later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival<'a> {
    pub(super) mark: Mark,
    pub(super) status: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
pub(super) struct Mark {
    /// Its place in arrival order.
    pub(super) place: u64,
    pub(super) id_hash: u64,
}

impl Step {
    /// Its [`Change::order`].
    pub fn order(&self) -> i64 {
        self.order
    }

    /// The status that it enters.
    pub fn status(&self) -> &str {
        &self.status
    }

    /// The status that it leaves.
    pub fn previous(&self) -> Option<&str> {
        self.previous.as_deref()
    }

    /// How many events it stands for.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The first of them to arrive.
    pub fn first(&self) -> Arrival<'_> {
        self.arrival(self.first)
    }

    /// The last of them to arrive.
    pub fn last(&self) -> Arrival<'_> {
        self.arrival(self.last)
    }

    fn arrival(&self, mark: Mark) -> Arrival<'_> {
        let status = &self.status;
        Arrival { mark, status }
    }

    pub(super) fn new(id: &str, change: &Change, place: u64) -> Self {
        let id_hash = hash(id);
        let mark = Mark { place, id_hash };
        Self {
            order: change.order,
            status: cut(&change.status),
            previous: change.previous.as_deref().map(cut),
            count: 1,
            first: mark,
            last: mark,
        }
    }

    /// Takes in the events of an equal step that arrived later, less those it can tell it has.
    pub(super) fn merge(&mut self, later: &Self) {
        let known = [self.first.id_hash, self.last.id_hash];
        let mut added = later.count;
        for mark in [later.first, later.last].iter().take(later.count as usize) {
            if known.contains(&mark.id_hash) {
                added -= 1;
            } else {
                self.last = *mark;
            }
        }
        self.count = self.count.saturating_add(added);
    }

    /// How many more times `steps` enter this step's status than they leave it.
    pub(crate) fn surplus(&self, steps: &[Self]) -> i64 {
        let status = Some(self.status());
        let of = |step: &Self| {
            let (enters, leaves) = (step.status == self.status, step.previous() == status);
            (i64::from(enters) - i64::from(leaves)) * i64::from(step.count)
        };
        steps.iter().map(of).sum()
    }
}

/// Whether `steps` leave every status as often as they enter it.
pub(super) fn is_loop(steps: &[Step]) -> bool {
    steps.iter().all(|step| step.surplus(steps) <= 0)
}

pub(super) fn hash(id: &str) -> u64 {
    let digest = Sha256::digest(id);
    u64::from_be_bytes(std::array::from_fn(|index| digest[index]))
}

pub(super) fn cut(status: &str) -> String {
    status[..status.floor_char_boundary(STATUS_BYTES)].to_owned()
}

impl<'a> Arrival<'a> {
    /// The status that the event enters.
    pub fn status(self) -> &'a str {
        self.status
    }
}

impl From<(u64, u64)> for Mark {
    fn from((place, id_hash): (u64, u64)) -> Self {
        Self { place, id_hash }
    }
}

impl From<Mark> for (u64, u64) {
    fn from(mark: Mark) -> Self {
        (mark.place, mark.id_hash)
    }
}
