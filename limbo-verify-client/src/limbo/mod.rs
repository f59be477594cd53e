//! Limbo's management API: endpoints, the history of events, and catch-up from it.

mod endpoint;
mod history;
mod missed;
mod replay;
mod spool;

use limbo_verify::Clock;
use serde::Deserialize;

pub use self::endpoint::{Endpoint, EndpointUpdate, NewEndpoint};
pub use self::history::{Delivery, DeliveryStatus, EventFilter, SentEvent};
pub use self::missed::{Gap, Missed};
pub use self::replay::{Report, Unfinished};
use crate::{Api, lenient};

/// A client of Limbo's management API. Clones share their connections.
///
/// Limbo publishes no base URL, so there is no default.
///
/// ```
/// use limbo_verify_client::{Api, ApiToken, Error, limbo};
///
/// async fn list(base_url: &str) -> Result<(), Error> {
///     let client = limbo::Client::new(Api::new(base_url, ApiToken::from_env("LIMBO_API_TOKEN")?)?);
///     for endpoint in client.endpoints().await? {
///         println!("{} active: {}", endpoint.id, endpoint.is_active);
///     }
///     Ok(())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    api: Api,
    clock: Clock,
}

impl Client {
    /// A client for the account that owns the token.
    pub fn new(mut api: Api) -> Self {
        api.media_type = "application/vnd.api+json";
        Self {
            api,
            clock: Clock::default(),
        }
    }

    /// The clock by which catch-up tells how far back the history reaches.
    #[must_use]
    pub fn clock(mut self, clock: Clock) -> Self {
        self.clock = clock;
        self
    }
}

/// JSON:API's outer object.
#[derive(Deserialize)]
struct Document<T> {
    data: T,
}

/// JSON:API's wrapping of one object, which keeps the id apart from the other fields.
#[derive(Deserialize)]
struct Resource<T> {
    #[serde(deserialize_with = "lenient::id")]
    id: String,
    attributes: T,
}
