//! Done ids in the order they finished, with an index to find them by.

use std::collections::VecDeque;

use hashbrown::HashTable;

use super::{Digest, Moment};

#[derive(Default)]
pub(super) struct Done {
    /// Oldest first. An id that expired and was done again stands twice.
    marks: VecDeque<Mark>,
    /// Serial numbers of marks, which cost 4 bytes a slot where the marks would cost 24. Those of
    /// forgotten marks stay until it is full and rebuilt, since each removal would miss the cache.
    index: HashTable<u32>,
    /// The serial number of the oldest mark. They wrap.
    first: u32,
}

struct Mark {
    digest: Digest,
    end: Moment,
}

impl Done {
    /// The end of the id's mark, if it has one that has not expired.
    #[inline]
    pub(super) fn end_of(&mut self, digest: Digest, now: Moment) -> Option<&mut Moment> {
        let place = |serial: &u32| serial.wrapping_sub(self.first) as usize;
        let serial = self.index.find(digest[0], |serial| {
            let mark = self.marks.get(place(serial));
            mark.is_some_and(|mark| mark.digest == digest && mark.end > now)
        })?;
        Some(&mut self.marks[place(serial)].end)
    }

    #[inline]
    pub(super) fn push(&mut self, digest: Digest, end: Moment) {
        let length = self.marks.len();
        if length == self.marks.capacity() {
            // A quarter more, where doubling would leave half the room unused.
            self.marks.reserve_exact(length / 4 + 4);
        }
        self.marks.push_back(Mark { digest, end });
        if self.index.len() == self.index.capacity() {
            self.index = HashTable::with_capacity(length + length / 2 + 1);
            (0..length).for_each(|place| self.add_to_index(place));
        }
        self.add_to_index(length);
    }

    /// Forgets the oldest mark if it ends by `moment`, and says whether it did.
    #[inline]
    pub(super) fn forget_oldest(&mut self, moment: Moment) -> bool {
        let forgot = self.marks.pop_front_if(|mark| mark.end <= moment).is_some();
        self.first = self.first.wrapping_add(forgot.into());
        forgot
    }

    #[inline]
    fn add_to_index(&mut self, place: usize) {
        let (hash, serial) = (
            self.marks[place].digest[0],
            self.first.wrapping_add(place as u32),
        );
        let never = |_: &u32| unreachable!("the index is rebuilt before it would grow");
        self.index.insert_unique(hash, serial, never);
    }
}
