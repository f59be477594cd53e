//! Albums, distribution requests and analytics reports, as records.

use std::fmt;

use serde::Serialize;

use super::{AlbumStatus, Data, Limbo, ReportStatus, RequestStatus};
use crate::Event;
use crate::record::{Arrival, Change, History, Records, Step};

const ALBUM: &str = "album";
const REQUEST: &str = "distribution_request";
const REPORT: &str = "analytics_report";

/// The status of one of Limbo's records.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Status {
    /// Of `album:<id>`
    Album(AlbumStatus),
    /// Of `distribution_request:<id>`
    DistributionRequest(RequestStatus),
    /// Of `analytics_report:<id>`
    AnalyticsReport(ReportStatus),
    /// Of a kind of record that this version does not know.
    Other(String),
}

impl Status {
    /// The vendor's text for this value.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Album(status) => status.as_str(),
            Self::DistributionRequest(status) => status.as_str(),
            Self::AnalyticsReport(status) => status.as_str(),
            Self::Other(text) => text,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Records for Limbo {
    type Status = Status;

    fn status(record: &str, text: &str) -> Status {
        match record.split_once(':') {
            Some((ALBUM, _)) => Status::Album(text.into()),
            Some((REQUEST, _)) => Status::DistributionRequest(text.into()),
            Some((REPORT, _)) => Status::AnalyticsReport(text.into()),
            _ => Status::Other(text.to_owned()),
        }
    }
}

pub(super) fn change(event: &Event<Limbo>) -> Option<Change> {
    let (kind, id, status, previous) = match &event.data {
        Data::AlbumStatusChanged(data) => {
            let previous = data.previous_status.as_ref().map(AlbumStatus::as_str);
            (ALBUM, data.album.id, data.status.as_str(), previous)
        }
        Data::DistributionRequestStatusChanged(data) => {
            let previous = data.previous_status.as_ref().map(RequestStatus::as_str);
            let id = data.distribution_request.id;
            (REQUEST, id, data.status.as_str(), previous)
        }
        Data::AnalyticsReportCompleted(report) | Data::AnalyticsReportFailed(report) => {
            (REPORT, report.id, report.status.as_str(), None)
        }
        Data::DeliveryCreated(_) | Data::WebhookTest(_) | Data::Unknown(_) => return None,
    };
    let change = Change::new(format!("{kind}:{id}"), event.time.as_second(), status);
    Some(change.with_previous(previous))
}

/// The event that gives a Limbo record its status.
///
/// Times are whole seconds, and no comparison of two events settles a tie. So the status is the
/// one that the newest second's changes enter more often than they leave; of several, the last to
/// arrive. With none they form a loop, which ends where the earlier seconds left off, or failing
/// that at the last to arrive.
pub fn current(history: &History) -> Option<Arrival<'_>> {
    history.by_order().rev().fold(None, |earlier, second| {
        let last =
            |is_end: &dyn Fn(&&Step) -> bool| second.iter().filter(is_end).map(Step::last).max();
        last(&|step| step.surplus(second) > 0)
            .or_else(|| last(&|step| Some(step.status()) == earlier.map(Arrival::status)))
            .or_else(|| last(&|_| true))
    })
}
