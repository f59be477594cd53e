use limbo_verify::Timestamp;
use serde::{Deserialize, Serialize};

use super::Client;
use crate::{Error, lenient};

/// Counts of one webhook's deliveries over a window. It serialises to LimAI's shape.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metrics {
    /// The organisation that owns the project.
    pub organization_id: Option<String>,
    /// All deliveries.
    pub total_events: u64,
    /// Those that were acknowledged.
    pub successful_events: u64,
    /// Those that failed or were dead-lettered.
    pub failed_events: u64,
    /// Those that are under way.
    pub pending_events: u64,
    /// The successful share, from 0 to 100.
    pub success_rate: Option<f64>,
    /// How long the endpoint took to answer, on average. LimAI states no unit.
    pub average_response_time: Option<f64>,
    /// The counts for each route.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub per_route: Vec<RouteMetrics>,
    /// The counts over time.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub series: Vec<Bucket>,
    /// The window, such as `7d`.
    pub window: Option<String>,
    /// The length of a bucket, such as `day`.
    pub bucket: Option<String>,
}

/// Counts of the deliveries that came by one route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RouteMetrics {
    /// The route's family.
    pub route_family: Option<RouteFamily>,
    /// The route's id.
    pub route_id: Option<String>,
    /// Its name, or its id if it has been deleted.
    #[serde(default, deserialize_with = "lenient::text")]
    pub route_name: Option<String>,
    /// All deliveries.
    pub total_events: u64,
    /// Those that were acknowledged.
    pub successful_events: u64,
    /// Those that failed or were dead-lettered.
    pub failed_events: u64,
    /// Those that are under way.
    pub pending_events: u64,
    /// The successful share, from 0 to 100.
    pub success_rate: Option<f64>,
}

/// Counts of the deliveries in one stretch of time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Bucket {
    /// When it starts.
    #[serde(rename = "bucket")]
    pub start: Timestamp,
    /// Deliveries that were acknowledged.
    pub successful: u64,
    /// Those that failed or were dead-lettered.
    pub failed: u64,
    /// Those that are under way.
    pub pending: u64,
}

/// The kind of thing that an event comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RouteFamily {
    /// A deployment.
    Deployment,
    /// An agent.
    Agent,
    /// A classifier.
    Classifier,
    /// A splitter.
    Splitter,
    /// A family that this version does not know.
    #[serde(untagged)]
    Other(String),
}

impl Client {
    /// The webhook's metrics. `window` is a length such as `7d`, and `bucket` a unit such as
    /// `day`. `None` leaves either to LimAI.
    pub async fn metrics(
        &self,
        id: &str,
        window: Option<&str>,
        bucket: Option<&str>,
    ) -> Result<Metrics, Error> {
        let mut url = self.url(&[id, "metrics"])?;
        for (name, value) in [("window", window), ("bucket", bucket)] {
            if let Some(value) = value {
                url.query_pairs_mut().append_pair(name, value);
            }
        }
        self.api.get(url).await
    }
}
