use jiff::civil::Date;
use serde::{Deserialize, Serialize, Serializer};

use crate::RawJson;
use crate::event::text_enum::text_enum;

/// The `data` of a Limbo event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Data {
    /// `album.status_changed`
    AlbumStatusChanged(AlbumStatusChanged),
    /// `distribution_request.status_changed`
    DistributionRequestStatusChanged(DistributionRequestStatusChanged),
    /// `delivery.created`: one for each store that an album goes to.
    #[serde(serialize_with = "in_delivery")]
    DeliveryCreated(Delivery),
    /// `analytics_report.completed`
    #[serde(serialize_with = "in_report")]
    AnalyticsReportCompleted(AnalyticsReport),
    /// `analytics_report.failed`
    #[serde(serialize_with = "in_report")]
    AnalyticsReportFailed(AnalyticsReport),
    /// `webhook.test`
    WebhookTest(WebhookTest),
    /// A type that this version does not know; [`Event::kind`](crate::Event::kind) names it.
    Unknown(RawJson),
}

/// An album moved to another status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AlbumStatusChanged {
    /// The album.
    pub album: Album,
    /// The status it left.
    pub previous_status: Option<AlbumStatus>,
    /// The status it has now.
    pub status: AlbumStatus,
}

/// An album, in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Album {
    /// Its id in Limbo's API.
    pub id: u64,
    /// Its barcode, once it has one.
    pub upc: Option<String>,
    /// Its title.
    pub title: String,
}

/// A distribution request was made, or moved to another status.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DistributionRequestStatusChanged {
    /// The request.
    pub distribution_request: DistributionRequest,
    /// The status it left; none if the request is new.
    pub previous_status: Option<RequestStatus>,
    /// The status it has now.
    pub status: RequestStatus,
}

/// A request to send an album to stores, or to change or withdraw it there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DistributionRequest {
    /// Its id in Limbo's API.
    pub id: u64,
    /// What was asked for.
    #[serde(rename = "type")]
    pub kind: RequestKind,
    /// The album it concerns.
    pub album_id: u64,
}

/// An album's delivery to one store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delivery {
    /// Its id in Limbo's API.
    pub id: u64,
    /// The album.
    pub album_id: u64,
    /// The store.
    pub dsp: Dsp,
    /// What the store was asked to do.
    #[serde(rename = "type")]
    pub kind: RequestKind,
    /// How it went.
    pub status: DeliveryStatus,
    /// Why it failed. Limbo does not document the form.
    pub errors: Option<RawJson>,
}

/// A digital service provider: a music store or streaming service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Dsp {
    /// Its id in Limbo's API.
    pub id: u64,
    /// Its name.
    pub name: String,
}

/// One store's figures for one day. The report itself is fetched from Limbo's API.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AnalyticsReport {
    /// Its id in Limbo's API.
    pub id: u64,
    /// The store.
    pub dsp_id: u64,
    /// The day.
    pub date: Date,
    /// How it went.
    pub status: ReportStatus,
    /// Its number of records; none if it failed.
    pub total_records: Option<u64>,
}

/// A test event that someone asked Limbo for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WebhookTest {
    /// The endpoint under test.
    pub webhook_endpoint: WebhookEndpoint,
    /// A line for people.
    pub message: String,
}

/// A registered endpoint, in brief.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct WebhookEndpoint {
    /// Its id in Limbo's API.
    pub id: u64,
}

text_enum! {
    /// An album's status. Limbo publishes no full list, so expect others.
    AlbumStatus {
        InReview = "in_review",
        Approved = "approved",
        Delivered = "delivered",
    }
}

text_enum! {
    /// A distribution request's status.
    RequestStatus {
        Pending = "pending",
        Preapproved = "preapproved",
        Rejected = "rejected",
        Sent = "sent",
        Error = "error",
    }
}

text_enum! {
    /// What a request or delivery asks of a store.
    RequestKind {
        Delivery = "delivery",
        Update = "update",
        Redelivery = "redelivery",
        Takedown = "takedown",
    }
}

text_enum! {
    /// How a delivery to a store went.
    DeliveryStatus {
        Sent = "sent",
        Error = "error",
    }
}

text_enum! {
    /// How an analytics report went.
    ReportStatus {
        Completed = "completed",
        Failed = "failed",
    }
}

/// The object that Limbo puts around a delivery, and users are spared.
#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct InDelivery<T = Delivery> {
    pub(super) delivery: T,
}

/// The same around a report.
#[derive(Serialize, Deserialize)]
#[serde(expecting = "an object")]
pub(super) struct InReport<T = AnalyticsReport> {
    pub(super) analytics_report: T,
}

fn in_delivery<S: Serializer>(delivery: &Delivery, to: S) -> Result<S::Ok, S::Error> {
    InDelivery { delivery }.serialize(to)
}

fn in_report<S: Serializer>(analytics_report: &AnalyticsReport, to: S) -> Result<S::Ok, S::Error> {
    InReport { analytics_report }.serialize(to)
}
