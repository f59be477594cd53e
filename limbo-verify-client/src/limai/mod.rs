//! LimAI's management API: webhooks, their delivery log and metrics, and catch-up by retry.

mod gap;
mod log;
mod metrics;
mod missed;
mod requeue;
mod verify;
mod webhook;

use url::Url;

pub use self::gap::Gap;
pub use self::log::{DeliveryStatus, LogEntry, Retried, Retry, SkipReason, Skipped};
pub use self::metrics::{Bucket, Metrics, RouteFamily, RouteMetrics};
pub use self::missed::Missed;
pub use self::requeue::{Fate, Report, Stop, Unfinished};
pub use self::verify::Unverified;
pub use self::webhook::{Route, Settings, Webhook};
use crate::{Api, Error};

/// The base URL of LimAI's own service.
pub const BASE_URL: &str = "https://app.limai.io/api/v1";

/// A client of one LimAI project's webhooks. Clones share their connections.
///
/// The token must be an owner's or a developer's, even for reading.
///
/// ```
/// use limbo_verify_client::{Api, ApiToken, Error, limai};
///
/// async fn list() -> Result<(), Error> {
///     let api = Api::new(limai::BASE_URL, ApiToken::from_env("LIMAI_API_TOKEN")?)?;
///     for webhook in limai::Client::new(api, "proj_ledger").webhooks().await? {
///         println!("{} receiving: {}", webhook.id, webhook.is_receiving());
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    api: Api,
    project: String,
}

impl Client {
    /// A client for the project with this id.
    pub fn new(api: Api, project_id: impl Into<String>) -> Self {
        Self {
            api,
            project: project_id.into(),
        }
    }

    fn url(&self, segments: &[&str]) -> Result<Url, Error> {
        let webhooks = ["projects", &self.project, "webhooks"];
        self.api.url(&[&webhooks, segments].concat())
    }
}
