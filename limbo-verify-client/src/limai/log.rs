//! The delivery log, and retries of what it shows as failed.

use futures_util::Stream;
use limbo_verify::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Client, RouteFamily};
use crate::paging::{self, List, Page};
use crate::{Error, lenient};

/// The one page size that LimAI's documentation shows.
const PAGE: &str = "50";

/// A row of the delivery log. It serialises under LimAI's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LogEntry {
    /// The event's id.
    #[serde(deserialize_with = "lenient::id")]
    pub event_id: String,
    /// The webhook's id.
    pub subscription_id: Option<String>,
    /// The event's type.
    #[serde(rename = "eventType")]
    pub kind: String,
    /// The row's time.
    pub timestamp: Timestamp,
    /// The URL that was captured when it was queued. A retry goes there too.
    pub url: Option<String>,
    /// How far it got.
    pub status: DeliveryStatus,
    /// Attempts after the first.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub retry_count: u64,
    /// The family of the route that it came by.
    pub route_family: Option<RouteFamily>,
    /// The HTTP status of the last answer.
    pub response_code: Option<u16>,
    /// The body of the last answer.
    #[serde(default, deserialize_with = "lenient::text")]
    pub response_body: Option<String>,
    /// The kind of failure, such as `ENDPOINT_ERROR`.
    pub error_type: Option<String>,
    /// How long the last attempt took, in milliseconds.
    pub duration_ms: Option<f64>,
    /// The deployment that it came from.
    pub deployment_id: Option<String>,
    /// That deployment's name.
    #[serde(default, deserialize_with = "lenient::text")]
    pub deployment_name: Option<String>,
}

impl LogEntry {
    /// Whether it ended `failed` or `dead_lettered`, and so can be retried.
    pub fn is_failed(&self) -> bool {
        !matches!(self.status, DeliveryStatus::Other(_))
    }

    /// Whether the endpoint acknowledged it. LimAI does not document the status for that, so
    /// this goes by the endpoint's answer, or failing one, by the usual words for success.
    pub fn is_delivered(&self) -> bool {
        let by_name = matches!(self.status.as_str(), "success" | "succeeded" | "delivered");
        !self.is_failed() && (by_name || matches!(self.response_code, Some(200..300)))
    }
}

/// How far a delivery got. LimAI documents only the two ways to fail.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliveryStatus {
    /// Its last attempt failed.
    Failed,
    /// It failed, and is now on the dead-letter queue.
    DeadLettered,
    /// Any other. Compare [`as_str`](Self::as_str), since a later version may give it a variant.
    #[serde(untagged)]
    Other(String),
}

impl DeliveryStatus {
    /// LimAI's text for this status.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Failed => "failed",
            Self::DeadLettered => "dead_lettered",
            Self::Other(text) => text,
        }
    }
}

/// LimAI's answer to a [retry](Client::retry). An id in neither list is not a failed delivery.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Retry {
    /// How many went back on the queue.
    pub retried_count: u64,
    /// Those that did. They have not necessarily been delivered.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub retried: Vec<Retried>,
    /// Those that did not.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub skipped: Vec<Skipped>,
    /// LimAI's summary.
    pub message: Option<String>,
}

/// A delivery that went back on the queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Retried {
    /// The event's id.
    pub event_id: String,
    /// Where it will go.
    pub url: Option<String>,
}

/// A delivery that did not go back on the queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Skipped {
    /// The event's id.
    pub event_id: String,
    /// Where it would have gone.
    pub url: Option<String>,
    /// Why not.
    pub reason: Option<SkipReason>,
}

/// Why a delivery did not go back on the queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SkipReason {
    /// LimAI keeps the payloads of its newest 5,000 failures, for 7 days. This one is gone.
    PayloadUnavailable,
    /// Any other reason, such as that it is in flight.
    #[serde(untagged)]
    Other(String),
}

impl Client {
    /// The webhook's delivery log, newest first, over all its pages: every row, or those with
    /// one `status`. The stream ends at its first error.
    pub fn deliveries(
        &self,
        id: &str,
        status: Option<DeliveryStatus>,
    ) -> impl Stream<Item = Result<LogEntry, Error>> + Send + Unpin + use<> {
        Box::pin(paging::rows(Log {
            client: self.clone(),
            id: id.to_owned(),
            status,
        }))
    }

    /// Puts failed deliveries back on the queue, each for one further attempt, with the URL and
    /// secret that it was first queued with. [`missed`](Self::missed) does this with care.
    pub async fn retry(&self, id: &str, event_ids: &[impl AsRef<str>]) -> Result<Retry, Error> {
        let url = self.url(&[id, "retry"])?;
        // LimAI might read an empty list as every failure.
        if event_ids.is_empty() {
            return Ok(Retry::default());
        }
        let event_ids: Vec<&str> = event_ids.iter().map(AsRef::as_ref).collect();
        let body = json!({ "eventIds": event_ids });
        match self.api.send(Method::POST, url, Some(body)).await {
            // LimAI's word for a queue that it could not reach.
            Err(Error::Api(mut error)) if error.status == 500 => {
                error.had_no_effect = true;
                Err(Error::Api(error.advising(Some("nothing was requeued"))))
            }
            reply => reply?.json(),
        }
    }
}

struct Log {
    client: Client,
    id: String,
    status: Option<DeliveryStatus>,
}

impl List for Log {
    type Row = LogEntry;
    type Identity = (Box<str>, u64, DeliveryStatus);

    async fn page(&mut self, position: u64) -> Result<Page<LogEntry>, Error> {
        #[derive(Deserialize)]
        struct Listing {
            deliveries: Vec<LogEntry>,
            total: u64,
            offset: Option<u64>,
        }
        let mut url = self.client.url(&[&self.id, "deliveries"])?;
        url.query_pairs_mut()
            .extend_pairs(self.status.as_ref().map(|s| ("status", s.as_str())))
            .append_pair("limit", PAGE)
            .append_pair("offset", &position.to_string());
        let listing: Listing = self.client.api.get(url).await?;
        Ok(Page {
            start: listing.offset.unwrap_or(position),
            total: listing.total,
            rows: listing.deliveries,
        })
    }

    /// More than the event's id, since the log may hold a row for each attempt.
    fn identity(row: &LogEntry) -> Self::Identity {
        let id = row.event_id.as_str().into();
        (id, row.retry_count, row.status.clone())
    }
}
