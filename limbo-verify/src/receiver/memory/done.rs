//! Done ids in the order they finished, with an index to find them by.
//!
//! A full store is far larger than the cache, so its cost is its misses. The index is made for
//! one miss an event: a claim reads the line that its mark will be written to, and nothing is ever
//! removed. Entries of forgotten marks stay until the index fills up and is rebuilt.

use std::collections::VecDeque;

use super::{Digest, Moment};

#[derive(Default)]
pub(super) struct Done {
    /// Oldest first. An id that expired and was done again stands twice.
    marks: VecDeque<Mark>,
    /// Marks forgotten since the index was built. A mark's serial number is that plus its place.
    forgotten: usize,
    /// No look for expired marks before this moment, since each look misses the cache.
    next_expiry: Moment,
    /// Open addressing over a power of two. An entry is 0 if free; otherwise its low bits are a
    /// serial number plus one, and those left over are from the digest, to spare a look at the mark.
    index: Box<[u32]>,
}

struct Mark {
    digest: Digest,
    end: Moment,
}

impl Done {
    /// The end of the id's mark, if it has one that has not expired.
    #[inline]
    pub(super) fn end_of(&mut self, digest: Digest, now: Moment) -> Option<&mut Moment> {
        let mask = self.index.len().checked_sub(1)?;
        let is_live = |mark: &Mark| mark.digest == digest && mark.end > now;
        let place = slots(digest, mask)
            .map(|slot| self.index[slot])
            .take_while(|&entry| entry != 0)
            // Under another tag, what is left is past the last mark.
            .filter_map(|entry| {
                ((entry ^ tag(digest, mask)) as usize).checked_sub(self.forgotten + 1)
            })
            .find(|&place| self.marks.get(place).is_some_and(is_live))?;
        Some(&mut self.marks[place].end)
    }

    #[inline]
    pub(super) fn push(&mut self, digest: Digest, end: Moment) {
        let length = self.marks.len();
        if length == self.marks.capacity() {
            // A quarter more, where doubling would leave half the room unused.
            self.marks.reserve_exact(length / 4 + 4);
        }
        self.marks.push_back(Mark { digest, end });
        if self.forgotten + length >= self.index.len() / 4 * 3 {
            self.index = vec![0; (2 * length + 4).next_power_of_two()].into();
            self.forgotten = 0;
            (0..length).for_each(|place| self.add_to_index(place));
        }
        self.add_to_index(length);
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
        self.forgotten += usize::from(forgot);
        forgot
    }

    #[inline]
    fn add_to_index(&mut self, place: usize) {
        let (digest, mask) = (self.marks[place].digest, self.index.len() - 1);
        let free = slots(digest, mask).find(|&slot| self.index[slot] == 0);
        let serial = (self.forgotten + place) as u32;
        self.index[free.expect("a quarter of the index is free")] = tag(digest, mask) + serial + 1;
    }
}

#[inline]
fn slots(digest: Digest, mask: usize) -> impl Iterator<Item = usize> {
    (0..mask).map(move |step| (digest[0] as usize).wrapping_add(step) & mask)
}

#[inline]
fn tag(digest: Digest, mask: usize) -> u32 {
    (digest[0] >> 32) as u32 & !(mask as u32)
}
