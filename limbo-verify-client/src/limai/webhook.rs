use std::convert::identity;

use limbo_verify::Timestamp;
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Client;
use crate::{Error, Issued, lenient};

const SECRET: &str = "secretKey";

/// A subscription: LimAI's name for an endpoint. It serialises to LimAI's shape.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Webhook {
    /// Its id.
    #[serde(deserialize_with = "lenient::id")]
    pub id: String,
    /// The project that owns it.
    pub project_id: Option<String>,
    /// Where deliveries go. A draft has none.
    pub url: Option<String>,
    /// The types of event that it gets.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub events: Vec<String>,
    /// False for a draft, and while paused.
    pub is_active: bool,
    /// Whether it has echoed a challenge since its URL or secret last changed.
    pub is_verified: bool,
    /// When it was created.
    pub created_at: Option<Timestamp>,
    /// When it last changed.
    pub updated_at: Option<Timestamp>,
    /// The deployments that it listens to.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub deployments: Vec<Route>,
    /// The agents that it listens to.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub agents: Vec<Route>,
    /// The classifiers that it listens to.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub classifiers: Vec<Route>,
    /// The splitters that it listens to.
    #[serde(default, deserialize_with = "lenient::or_default")]
    pub splitters: Vec<Route>,
}

impl Webhook {
    /// Whether LimAI delivers to it, which takes being both active and verified.
    pub fn is_receiving(&self) -> bool {
        self.is_active && self.is_verified
    }
}

/// A deployment, agent, classifier or splitter that a webhook listens to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Route {
    /// Its id.
    #[serde(deserialize_with = "lenient::id")]
    pub id: String,
    /// Its name.
    #[serde(default, deserialize_with = "lenient::text")]
    pub name: Option<String>,
    /// A deployment's type, such as `MODEL` or `PRODUCTION`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
}

/// The fields to [create](Client::create) a webhook with, or to [update](Client::update).
///
/// A list that is not named is left as it is. One that is named is replaced whole, so an empty one
/// clears it. A list of routes holds at most 100 ids, all different.
///
/// ```
/// use limbo_verify_client::limai::Settings;
///
/// let no_agents: [&str; 0] = [];
/// let settings = Settings::new().deployments(["dep_payslips"]).agents(no_agents);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Settings(Map<String, Value>);

impl Settings {
    /// No field yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Where deliveries go. A new URL stops them until the webhook is verified again.
    pub fn url(mut self, url: impl Into<String>) -> Self {
        self.0.insert("url".to_owned(), url.into().into());
        self
    }

    /// The types of event. Each needs a route of its family: a document event, a deployment.
    pub fn events(self, kinds: impl IntoIterator<Item: Into<String>>) -> Self {
        self.list("events", kinds)
    }

    /// The deployments to listen to.
    pub fn deployments(self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.list("deploymentIds", ids)
    }

    /// The agents to listen to.
    pub fn agents(self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.list("agentIds", ids)
    }

    /// The classifiers to listen to.
    pub fn classifiers(self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.list("classifierIds", ids)
    }

    /// The splitters to listen to.
    pub fn splitters(self, ids: impl IntoIterator<Item: Into<String>>) -> Self {
        self.list("splitterIds", ids)
    }

    fn list(mut self, field: &str, items: impl IntoIterator<Item: Into<String>>) -> Self {
        let items = items.into_iter().map(Into::<String>::into);
        self.0.insert(field.to_owned(), items.collect());
        self
    }

    fn body(&self) -> Option<Value> {
        Some(self.0.clone().into())
    }
}

impl Client {
    /// Every webhook of the project, newest first.
    pub async fn webhooks(&self) -> Result<Vec<Webhook>, Error> {
        #[derive(Deserialize)]
        struct Listing {
            webhooks: Vec<Webhook>,
        }
        let listing: Listing = self.api.get(self.url(&[])?).await?;
        Ok(listing.webhooks)
    }

    /// One webhook.
    pub async fn webhook(&self, id: &str) -> Result<Webhook, Error> {
        self.api.get(self.url(&[id])?).await
    }

    /// Creates a webhook. Never retried.
    ///
    /// It is active only if it has a URL, an event and a route, and gets nothing until you have
    /// deployed the secret and called [`verify`](Self::verify).
    pub async fn create(&self, settings: &Settings) -> Result<Issued<Webhook>, Error> {
        let url = self.url(&[])?;
        let reply = self.api.send(Method::POST, url, settings.body()).await?;
        Issued::read(reply, SECRET, identity)
    }

    /// Changes a webhook, and returns it as it now is. Settings with no field are a 400.
    pub async fn update(&self, id: &str, settings: &Settings) -> Result<Webhook, Error> {
        let url = self.url(&[id])?;
        let reply = self.api.send(Method::PATCH, url, settings.body()).await?;
        reply.json()
    }

    /// Deletes a webhook for good.
    pub async fn delete(&self, id: &str) -> Result<(), Error> {
        let url = self.url(&[id])?;
        self.api.send(Method::DELETE, url, None).await.map(drop)
    }

    /// Stops deliveries, and keeps everything else.
    pub async fn pause(&self, id: &str) -> Result<Webhook, Error> {
        let url = self.url(&[id, "pause"])?;
        self.api.send(Method::POST, url, None).await?.json()
    }

    /// Makes a webhook active. Deliveries start only if it is also verified.
    pub async fn resume(&self, id: &str) -> Result<Webhook, Error> {
        let url = self.url(&[id, "resume"])?;
        self.api.send(Method::POST, url, None).await?.json()
    }

    /// Replaces the webhook's secret. Never retried.
    ///
    /// **Deliveries stop** until [`finish_rotation`](Self::finish_rotation) has verified it again.
    /// Keep the old secret too: whatever is already queued stays signed with it, retries included.
    pub async fn rotate_secret(&self, id: &str) -> Result<Issued<Webhook>, Error> {
        let url = self.url(&[id, "rotate-secret"])?;
        let reply = self.api.send(Method::POST, url, None).await?;
        Issued::read(reply, SECRET, identity)
    }
}
