//! Reads a newest-first list by position while it changes, without a gap.
//!
//! An arrival pushes rows back, so some are read twice, and the repeats are dropped. A removal
//! pulls rows forward, past the reader. Rows can have moved forward by no more than the total has
//! fallen, so the reader steps back by that much.

use std::collections::HashSet;
use std::hash::Hash;

use futures_util::{Stream, TryStreamExt, stream};

use crate::Error;

/// Reads in a row that get no nearer to the end, after which the list counts as unreadable.
const MAX_STALLS: u32 = 10;

pub(crate) struct Page<T> {
    /// The position of the first row. Zero is the newest.
    pub(crate) start: u64,
    /// The length of the whole list.
    pub(crate) total: u64,
    pub(crate) rows: Vec<T>,
}

pub(crate) trait List: Send {
    type Row: Send;
    type Identity: Hash + Eq + Send;

    /// A page that holds the row at `position`, if there is one.
    fn page(
        &mut self,
        position: u64,
    ) -> impl Future<Output = Result<Page<Self::Row>, Error>> + Send;

    fn identity(row: &Self::Row) -> Self::Identity;
}

/// Every row that is in the list from the first read to the last, once, newest first.
pub(crate) fn rows<L: List>(list: L) -> impl Stream<Item = Result<L::Row, Error>> + Send {
    let start = (list, Cursor::default(), HashSet::new());
    let pages = stream::try_unfold(start, |(mut list, mut cursor, mut seen)| async move {
        if cursor.finished {
            return Ok(None);
        }
        let page = list
            .page(cursor.next.saturating_sub(cursor.overlap))
            .await?;
        let mut rows = cursor.advance(page)?;
        rows.retain(|row| seen.insert(L::identity(row)));
        let rows = stream::iter(rows.into_iter().map(Ok));
        Ok::<_, Error>(Some((rows, (list, cursor, seen))))
    });
    pages.try_flatten()
}

#[derive(Default)]
struct Cursor {
    /// No unread row stood before this position when the list was `total` long.
    next: u64,
    total: u64,
    /// Rows to read again, so that a list which shrinks at every request still gets read.
    overlap: u64,
    stalls: u32,
    finished: bool,
}

impl Cursor {
    /// The page's rows, or none if unread rows may stand before them.
    fn advance<T>(&mut self, page: Page<T>) -> Result<Vec<T>, Error> {
        let left = self.total.saturating_sub(self.next);
        let removed = self.total.saturating_sub(page.total);
        let length = page.rows.len() as u64;
        self.next = self.next.saturating_sub(removed);
        self.total = page.total;

        let mut rows = Vec::new();
        if page.start <= self.next {
            self.next = self.next.max(page.start.saturating_add(length));
            self.finished = self.next >= self.total;
            rows = page.rows;
        } else {
            self.overlap = removed.saturating_mul(2).min(length / 3);
        }

        let nearer = self.total.saturating_sub(self.next) < left;
        self.stalls = if nearer { 0 } else { self.stalls + 1 };
        if self.stalls > MAX_STALLS {
            return Err(Error::Decode(format!(
                "the list has {} rows, but its pages do not get past row {}",
                self.total, self.next
            )));
        }
        Ok(rows)
    }
}
