//! Files, as records.

use super::{Data, ExtractionStatus, LimAi};
use crate::Event;
use crate::event::text_enum::text_enum;
use crate::record::{Arrival, Change, History, Records};

text_enum! {
    /// A file's status: the type of its newest event. Every type that has a `fileId` counts,
    /// unknown ones too, and a failed `DOCUMENT_EXTRACTED` reads as `DOCUMENT_EXTRACTION_FAILED`.
    Status {
        Extracted = "DOCUMENT_EXTRACTED",
        ExtractionFailed = "DOCUMENT_EXTRACTION_FAILED",
        Reviewed = "DOCUMENT_REVIEWED",
        Validated = "DOCUMENT_VALIDATED",
    }
}

impl Records for LimAi {
    type Status = Status;

    fn status(_: &str, text: &str) -> Status {
        text.into()
    }
}

pub(super) fn change(event: &Event<LimAi>) -> Option<Change> {
    let file = event.meta.file_id.as_deref().filter(|id| !id.is_empty())?;
    let status = match &event.data {
        Data::DocumentExtracted(data) if data.status == ExtractionStatus::Failed => {
            Status::ExtractionFailed.as_str()
        }
        _ => &event.kind,
    };
    let order = event.time.as_microsecond();
    Some(Change::new(format!("file:{file}"), order, status))
}

/// The event that gives a file its status: the newest by `timestamp`, and among equals the last to
/// arrive.
pub fn current(history: &History) -> Option<Arrival<'_>> {
    history.newest()
}
