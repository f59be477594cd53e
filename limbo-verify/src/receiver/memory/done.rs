//! Done ids in the order they finished, with an index to find them by.

use std::collections::VecDeque;

use hashbrown::HashTable;

use super::{Digest, Moment};

#[derive(Default)]
pub(super) struct Done {
    /// Oldest first. An id that expired and was done again stands twice; the index has the later.
    marks: VecDeque<Mark>,
    /// Serial numbers of marks, which cost 4 bytes a slot where the marks would cost 24.
    index: HashTable<u32>,
    /// The serial number of the oldest mark. They wrap.
    first: u32,
}

struct Mark {
    digest: Digest,
    end: Moment,
}

impl Done {
    #[inline]
    pub(super) fn holds(&self, digest: Digest, now: Moment) -> bool {
        let is_it = |&serial: &u32| self.marks[place(serial, self.first)].digest == digest;
        let found = self.index.find(digest[0], is_it);
        found.is_some_and(|&serial| self.marks[place(serial, self.first)].end > now)
    }

    /// Moves the end of the id's live mark, and says whether it had one. An expired mark is
    /// dropped from the index, to make way for a new one.
    #[inline]
    pub(super) fn extend(&mut self, digest: Digest, now: Moment, end: Moment) -> bool {
        let is_it = |&serial: &u32| self.marks[place(serial, self.first)].digest == digest;
        let Ok(entry) = self.index.find_entry(digest[0], is_it) else {
            return false;
        };
        let mark = &mut self.marks[place(*entry.get(), self.first)];
        if mark.end <= now {
            entry.remove();
            return false;
        }
        mark.end = mark.end.max(end);
        true
    }

    /// Adds an id that is not in the index.
    #[inline]
    pub(super) fn push(&mut self, digest: Digest, end: Moment) {
        let length = self.marks.len();
        if length == self.marks.capacity() {
            // A quarter more, where doubling would leave half the room unused.
            self.marks.reserve_exact(length / 4 + 4);
        }
        self.marks.push_back(Mark { digest, end });
        let hash = |&serial: &u32| self.marks[place(serial, self.first)].digest[0];
        let serial = self.first.wrapping_add(length as u32);
        self.index.insert_unique(digest[0], serial, hash);
    }

    /// Forgets the oldest mark if it ends by `moment`, and says whether it did.
    #[inline]
    pub(super) fn forget_oldest(&mut self, moment: Moment) -> bool {
        let Some(mark) = self.marks.pop_front_if(|mark| mark.end <= moment) else {
            return false;
        };
        let is_it = |&serial: &u32| serial == self.first;
        if let Ok(entry) = self.index.find_entry(mark.digest[0], is_it) {
            entry.remove();
        }
        self.first = self.first.wrapping_add(1);
        true
    }
}

#[inline]
fn place(serial: u32, first: u32) -> usize {
    serial.wrapping_sub(first) as usize
}
