use std::fmt;
use std::time::Duration;

use limbo_verify::{Bytes, Provider, Secret, Timestamp, sign};
use reqwest::header::{CONNECTION, CONTENT_TYPE};
use reqwest::{RequestBuilder, StatusCode};
use serde_json::Value;
use url::Url;

use crate::Error;
use crate::api::{Reply, origin};

const MAX_BODY: usize = 16 * 1024;

/// A running receiver's route, to which catch-up and rotation post signed requests.
///
/// It is sent no token, so plain HTTP to one replica on a private network is allowed. Redirects
/// are not followed.
///
/// ```
/// let url = limbo_verify_client::ReceiverUrl::new("http://10.0.4.7:3000/webhooks/limbo?key=k")?;
/// assert_eq!(url.to_string(), "http://10.0.4.7:3000/webhooks/limbo");
/// # Ok::<(), limbo_verify_client::Error>(())
/// ```
#[derive(Clone)]
pub struct ReceiverUrl {
    http: reqwest::Client,
    url: Url,
    timeout: Duration,
}

/// What a receiver said.
pub(crate) struct Answer {
    pub(crate) status: u16,
    /// The `error` of a refusal by this library's receiver.
    pub(crate) code: Option<String>,
    pub(crate) retry_after: Option<Duration>,
}

impl ReceiverUrl {
    /// Takes the route's whole URL.
    pub fn new(url: &str) -> Result<Self, Error> {
        let url = origin::parse(url, "the receiver's URL")?;
        Ok(Self {
            http: origin::client_for(&url).build().map_err(Error::transport)?,
            url,
            timeout: Duration::from_secs(30),
        })
    }

    /// How long the receiver may take to answer one request. The default is 30 s.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    pub(crate) async fn deliver<P: Provider>(
        &self,
        body: Bytes,
        secret: &Secret,
    ) -> Result<Answer, Error> {
        Answer::to(self.signed::<P>(body, secret)).await
    }

    /// Posts a signed body that is no event, so no handler runs. It closes the connection, which
    /// would otherwise keep a load balancer on one replica.
    pub(crate) async fn probe<P: Provider>(&self, secret: &Secret) -> Result<Answer, Error> {
        let body = Bytes::from_static(br#"{"probe":"limbo-verify"}"#);
        Answer::to(self.signed::<P>(body, secret).header(CONNECTION, "close")).await
    }

    fn signed<P: Provider>(&self, body: Bytes, secret: &Secret) -> RequestBuilder {
        let signature = sign::<P>(&body, secret, Timestamp::now().as_second());
        let request = self.http.post(self.url.clone()).timeout(self.timeout);
        request
            .header(CONTENT_TYPE, "application/json")
            .header(P::SIGNATURE_HEADER, signature)
            .body(body)
    }
}

impl Answer {
    async fn to(request: RequestBuilder) -> Result<Self, Error> {
        let reply = Reply::to(request, MAX_BODY).await?;
        let body: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
        let is_code = |code: &&str| {
            code.len() <= 40 && code.bytes().all(|b| b.is_ascii_lowercase() || b == b'_')
        };
        Ok(Self {
            status: reply.status,
            code: body["error"].as_str().filter(is_code).map(str::to_owned),
            retry_after: reply.retry_after,
        })
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = StatusCode::from_u16(self.status).ok();
        let reason = reason.and_then(|status| status.canonical_reason());
        let words = self.code.as_deref().or(reason).unwrap_or("unknown");
        write!(f, "the receiver answered {} ({words})", self.status)
    }
}

/// Leaves out the password and the query, either of which may be a credential.
impl fmt::Display for ReceiverUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        write!(f, "{origin}{}", self.url.path())
    }
}

impl fmt::Debug for ReceiverUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReceiverUrl({self})")
    }
}
