//! Done ids in the order they finished, with an index to find them by.

use std::collections::VecDeque;

use hashbrown::HashTable;

use super::{Digest, Moment};

#[derive(Default)]
pub(super) struct Done {
    /// Oldest first. An id that expired and was done again stands twice.
    marks: VecDeque<Mark>,
    /// The oldest mark's serial number. The others count on from it.
    oldest: u32,
    /// No look for expired marks before this moment, since each look misses the cache.
    next_expiry: Moment,
    /// Serial numbers. Those of forgotten marks stay until it fills up and is rebuilt, since
    /// removing each would miss the cache.
    index: HashTable<u32>,
}

struct Mark {
    digest: Digest,
    end: Moment,
}

impl Done {
    /// The end of the id's mark, if it has one that has not expired.
    #[inline]
    pub(super) fn end_of(&mut self, digest: Digest, now: Moment) -> Option<&mut Moment> {
        let serial = self.index.find(digest[0], |&serial| {
            let mark = self.marks.get(place(serial, self.oldest));
            mark.is_some_and(|mark| mark.digest == digest && mark.end > now)
        })?;
        Some(&mut self.marks[place(*serial, self.oldest)].end)
    }

    #[inline]
    pub(super) fn push(&mut self, digest: Digest, end: Moment) {
        let length = self.marks.len();
        if length == self.marks.capacity() {
            // A quarter more, where doubling would leave half the room unused.
            self.marks.reserve_exact(length / 4 + 4);
        }
        self.marks.push_back(Mark { digest, end });
        let mut unindexed = length;
        if self.index.len() == self.index.capacity() {
            self.index = HashTable::with_capacity(length + length / 2 + 4);
            (self.oldest, unindexed) = (0, 0);
        }
        let hash = |&serial: &u32| self.marks[place(serial, self.oldest)].digest[0];
        for serial in (unindexed..=length).map(|place| self.oldest + place as u32) {
            self.index.insert_unique(hash(&serial), serial, hash);
        }
    }

    /// Forgets the oldest mark if it has expired, and says whether it did.
    #[inline]
    pub(super) fn forget_expired(&mut self, now: Moment) -> bool {
        if now < self.next_expiry {
            return false;
        }
        self.next_expiry = self.marks.front().map_or(now, |mark| mark.end);
        self.next_expiry <= now && self.forget_oldest()
    }

    /// Forgets the oldest mark, and says whether there was one.
    #[inline]
    pub(super) fn forget_oldest(&mut self) -> bool {
        let forgot = self.marks.pop_front().is_some();
        self.oldest += u32::from(forgot);
        forgot
    }
}

/// A forgotten mark's place is past the end.
#[inline]
fn place(serial: u32, oldest: u32) -> usize {
    serial.wrapping_sub(oldest) as usize
}
