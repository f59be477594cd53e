use limbo_verify::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::{Client, Document, Resource, SentEvent};
use crate::{Error, Issued, lenient};

const ENDPOINTS: &str = "webhook-endpoints";
const SECRET: &str = "signing-secret";

/// A URL that Limbo delivers to. It serialises as Limbo's attributes, with the id among them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Endpoint {
    /// Its id.
    #[serde(default)]
    pub id: String,
    /// Where deliveries go.
    pub url: String,
    /// The types of event that it gets.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub events: Vec<String>,
    /// Your note on it.
    pub description: Option<String>,
    /// Whether events are addressed to it. Those that happen while it is not are in no history.
    pub is_active: bool,
    /// When it was disabled.
    pub disabled_at: Option<Timestamp>,
    /// Deliveries in a row that ran out of attempts. At five, Limbo disables it.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub consecutive_failures: u64,
    /// When it was registered.
    pub created_at: Option<Timestamp>,
    /// When it last changed.
    pub updated_at: Option<Timestamp>,
}

/// An endpoint to [register](Client::register).
#[derive(Clone, Debug, Serialize)]
pub struct NewEndpoint(EndpointUpdate);

impl NewEndpoint {
    /// An HTTPS `url` on a public address, and the types of event to send there.
    pub fn new(url: impl Into<String>, events: impl IntoIterator<Item: Into<String>>) -> Self {
        Self(EndpointUpdate::new().url(url).events(events))
    }

    /// Adds a note of your own.
    #[must_use]
    pub fn description(self, text: impl Into<String>) -> Self {
        Self(self.0.description(text))
    }
}

/// Changes to an endpoint. What is not named is left as it is.
///
/// ```
/// use limbo_verify_client::limbo::EndpointUpdate;
///
/// let update = EndpointUpdate::new().events(["delivery.created"]).clear_description();
/// ```
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct EndpointUpdate {
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    events: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<Option<String>>,
    #[serde(rename = "is-active", skip_serializing_if = "Option::is_none")]
    active: Option<bool>,
}

impl EndpointUpdate {
    /// No change yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Moves it to another URL.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.url = Some(url.into());
        self
    }

    /// Replaces the whole list of event types.
    pub fn events(mut self, events: impl IntoIterator<Item: Into<String>>) -> Self {
        self.events = Some(events.into_iter().map(Into::into).collect());
        self
    }

    /// Replaces the description.
    pub fn description(mut self, text: impl Into<String>) -> Self {
        self.description = Some(Some(text.into()));
        self
    }

    /// Removes the description.
    pub fn clear_description(mut self) -> Self {
        self.description = Some(None);
        self
    }

    /// Enables it, which resets its count of failures, or disables it.
    pub fn active(mut self, active: bool) -> Self {
        self.active = Some(active);
        self
    }
}

impl From<Resource<Endpoint>> for Endpoint {
    fn from(Resource { id, attributes }: Resource<Endpoint>) -> Self {
        Self { id, ..attributes }
    }
}

fn unwrap(document: Document<Resource<Endpoint>>) -> Endpoint {
    document.data.into()
}

impl Client {
    /// Every endpoint of the account, active or not. There are at most five.
    pub async fn endpoints(&self) -> Result<Vec<Endpoint>, Error> {
        let list: Document<Vec<Resource<Endpoint>>> =
            self.api.get(self.api.url(&[ENDPOINTS])?).await?;
        Ok(list.data.into_iter().map(Endpoint::from).collect())
    }

    /// One endpoint.
    pub async fn endpoint(&self, id: &str) -> Result<Endpoint, Error> {
        self.api.get(self.endpoint_url(id)?).await.map(unwrap)
    }

    /// Registers an endpoint, which is active at once. Never retried.
    ///
    /// ```
    /// use limbo_verify_client::{Error, KeyFile, limbo};
    ///
    /// async fn set_up(client: &limbo::Client) -> Result<limbo::Endpoint, Error> {
    ///     let key_file = KeyFile::open_or_new("limbo.keys")?;
    ///     let new = limbo::NewEndpoint::new("https://shop.example/limbo", ["delivery.created"]);
    ///     let issued = client.register(&new).await?;
    ///     key_file.prepend(&issued.secret)?;
    ///     issued.resource
    /// }
    /// ```
    pub async fn register(&self, endpoint: &NewEndpoint) -> Result<Issued<Endpoint>, Error> {
        let url = self.api.url(&[ENDPOINTS])?;
        let body = json!({ "data": { "type": ENDPOINTS, "attributes": endpoint } });
        let reply = self.api.send(Method::POST, url, Some(body)).await?;
        Issued::read(reply, SECRET, unwrap)
    }

    /// Changes an endpoint, and returns it as it now is.
    pub async fn update(&self, id: &str, update: &EndpointUpdate) -> Result<Endpoint, Error> {
        let url = self.endpoint_url(id)?;
        let body = json!({ "data": { "type": ENDPOINTS, "id": id, "attributes": update } });
        let reply = self.api.send(Method::PATCH, url, Some(body)).await?;
        reply.json().map(unwrap)
    }

    /// Deletes an endpoint, with its pending retries and its history. Catch up first.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        let url = self.endpoint_url(id)?;
        self.api.send(Method::DELETE, url, None).await.map(drop)
    }

    /// Replaces the endpoint's secret. Never retried. [`Replicas`](crate::Replicas) shows the
    /// steps around it.
    pub async fn rotate_secret(&self, id: &str) -> Result<Issued<Endpoint>, Error> {
        let url = self.api.url(&[ENDPOINTS, id, "rotate-secret"])?;
        let reply = self.api.send(Method::POST, url, None).await?;
        Issued::read(reply, SECRET, unwrap)
    }

    /// Has Limbo send a `webhook.test` event to this endpoint. A disabled one is a 409.
    pub async fn send_test(&self, id: &str) -> Result<SentEvent, Error> {
        let url = self.api.url(&[ENDPOINTS, id, "test"])?;
        let reply = self.api.send(Method::POST, url, None).await?;
        reply.json().map(super::history::unwrap)
    }

    fn endpoint_url(&self, id: &str) -> Result<Url, Error> {
        self.api.url(&[ENDPOINTS, id])
    }
}
