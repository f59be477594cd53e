//! Limbo's management API: endpoints, the history of events, and catch-up from it.

mod catch_up;
mod endpoint;
mod gap;
mod history;
mod missed;
mod spool;

use limbo_verify::Clock;
use serde::Deserialize;

pub use self::catch_up::{Report, Unfinished};
pub use self::endpoint::{Endpoint, EndpointUpdate, NewEndpoint};
pub use self::gap::Gap;
pub use self::history::{DeliveryStatus, EndpointDelivery, EventFilter, SentEvent};
pub use self::missed::Missed;
use crate::{Api, lenient};

/// A client of Limbo's management API. Clones share their connections.
///
/// Limbo publishes no base URL, so there is no default.
///
/// ```
/// use limbo_verify_client::{Api, Error, TokenSource, limbo};
///
/// async fn list(base_url: &str, email: &str, password: &str) -> Result<(), Error> {
///     let login = TokenSource::limbo_login(email, password)?;
///     let client = limbo::Client::new(Api::new(base_url, login)?);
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
