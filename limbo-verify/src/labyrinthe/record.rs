//! Messages, as records.

use super::{Data, Labyrinthe, MessageStatus};
use crate::Event;
use crate::record::{Arrival, Change, History, Records, Step};

impl Records for Labyrinthe {
    type Status = MessageStatus;

    fn status(_: &str, text: &str) -> MessageStatus {
        text.into()
    }
}

pub(super) fn change(event: &Event<Labyrinthe>) -> Option<Change> {
    match &event.data {
        Data::MessageStatusChanged(data) if !data.message_id.is_empty() => {
            let record = format!("message:{}", data.message_id);
            Some(Change::new(
                record,
                stage(&data.status),
                data.status.as_str(),
            ))
        }
        _ => None,
    }
}

/// From 0 for `queued` to 4 for a final status. Histories store it, so it must not change.
fn stage(status: &MessageStatus) -> i64 {
    use MessageStatus::{Other, Queued, Sent, Submitted};
    let stages = [Queued, Submitted, Sent, Other(String::new())];
    stages.iter().map(|s| i64::from(status.supersedes(s))).sum()
}

/// The event that gives a message its status: the furthest by [`MessageStatus::supersedes`], so
/// among equals the first to arrive.
pub fn current(history: &History) -> Option<Arrival<'_>> {
    history.by_order().next()?.iter().map(Step::first).min()
}
