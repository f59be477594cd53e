//! Turns a newest-first list of any length round, without holding the events in memory.

use std::io::{self, Read, Seek, SeekFrom, Write};

use limbo_verify::Timestamp;
use tempfile::SpooledTempFile;

use super::SentEvent;

/// Past this, events go to a file that has no name, and so is gone when the process ends.
const IN_MEMORY: usize = 16 * 1024 * 1024;

pub(super) struct Spool {
    file: SpooledTempFile,
    /// Newest first, so that the next one to take is the last.
    entries: Vec<Entry>,
    end: u64,
}

struct Entry {
    time: Timestamp,
    start: u64,
    length: usize,
}

impl Spool {
    pub(super) fn new() -> Self {
        Self {
            file: SpooledTempFile::new(IN_MEMORY),
            entries: Vec::new(),
            end: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn push(&mut self, event: &SentEvent) -> io::Result<()> {
        let json = serde_json::to_vec(event)?;
        self.file.write_all(&json)?;
        self.entries.push(Entry {
            time: event.created_at,
            start: self.end,
            length: json.len(),
        });
        self.end += json.len() as u64;
        Ok(())
    }

    /// Ends the pushing. Events of the same time keep Limbo's order.
    pub(super) fn sort(&mut self) {
        self.entries
            .sort_by_key(|entry| std::cmp::Reverse(entry.time));
    }

    pub(super) fn pop_oldest(&mut self) -> Option<io::Result<SentEvent>> {
        let entry = self.entries.pop()?;
        Some(self.read(&entry))
    }

    fn read(&mut self, entry: &Entry) -> io::Result<SentEvent> {
        let mut json = vec![0; entry.length];
        self.file.seek(SeekFrom::Start(entry.start))?;
        self.file.read_exact(&mut json)?;
        Ok(serde_json::from_slice(&json)?)
    }
}
