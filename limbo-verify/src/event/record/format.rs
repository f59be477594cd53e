//! How a history is stored. Inboxes hold these bytes, so what is written today must always read.

use std::borrow::Cow;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::history::{History, MAX_STEPS};
use super::step::{Mark, Step, cut};

/// Order, status, previous status, count, first event, and last event if that is another.
type Line<S> = (i64, S, Option<S>, u32, Mark, Option<Mark>);

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl History {
    /// The stored form: UTF-8 with no NUL, a line for each step. The bytes of two histories, one
    /// after the other, read as the events of the first and then those of the second.
    pub fn to_bytes(&self) -> Vec<u8> {
        self.to_text().into_bytes()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, passing over any line that it did not.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut history = Self::default();
        let (mut start, mut previous_place) = (0, 0);
        for mut step in bytes.split(|&byte| byte == b'\n').filter_map(read_line) {
            // Places rise from line to line, until another history begins.
            if step.first.place <= previous_place {
                start = history.next_place;
                history.trim();
            } else if history.steps.len() > 2 * MAX_STEPS {
                history.trim();
            }
            previous_place = step.first.place;
            step.first.place = step.first.place.saturating_add(start);
            step.last.place = step.last.place.saturating_add(start);
            history.insert(step);
        }
        history.trim();
        history
    }

    fn to_text(&self) -> String {
        let mut steps: Vec<_> = self.steps.iter().collect();
        steps.sort_by_key(|step| step.first);
        let mut marks: Vec<_> = steps.iter().flat_map(|s| [s.first, s.last]).collect();
        marks.sort_unstable();
        marks.dedup();
        let renumber = |mark: Mark| Mark {
            place: marks.partition_point(|other| *other < mark) as u64,
            ..mark
        };
        let write_line = |step: &Step| {
            let (status, previous) = (step.status(), step.previous());
            let first = renumber(step.first);
            let last = (step.last != step.first).then(|| renumber(step.last));
            let line: Line<&str> = (step.order, status, previous, step.count, first, last);
            serde_json::to_string(&line).expect("numbers and text serialise") + "\n"
        };
        steps.into_iter().map(write_line).collect()
    }
}

fn read_line(line: &[u8]) -> Option<Step> {
    // Every history ends in an empty one, and serde_json's errors allocate.
    if line.is_empty() {
        return None;
    }
    let (order, status, previous, count, first, last): Line<Text<'_>> =
        serde_json::from_slice(line).ok()?;
    (count > 0).then(|| Step {
        order,
        status: cut(&status.0),
        previous: previous.map(|previous| cut(&previous.0)),
        count,
        first,
        last: last.unwrap_or(first).max(first),
    })
}

impl PartialEq for History {
    fn eq(&self, other: &Self) -> bool {
        self.to_text() == other.to_text()
    }
}

impl Eq for History {}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.to_text())
    }
}

impl<'de> Deserialize<'de> for History {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from).map(|text| Self::from_bytes(text.as_bytes()))
    }
}
