//! Requests to a vendor's API: where they may go, how long they may take and when they repeat.

mod issued;
mod login;
pub(crate) mod origin;
mod reply;
mod token;
mod token_source;

use std::fmt;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

pub use self::issued::Issued;
pub(crate) use self::reply::Reply;
pub use self::token::ApiToken;
pub use self::token_source::TokenSource;
use crate::Error;

const MAX_BODY: usize = 16 * 1024 * 1024;
/// A longer `Retry-After` is left to the caller, who finds it in the error.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(120);

/// Where a vendor's API is, and the [tokens](TokenSource) for it. Give it to a
/// [Limbo](crate::limbo::Client) or [LimAI](crate::limai::Client) client.
///
/// Every URL is built from the base URL. Redirects and the `links` in an answer are never followed.
///
/// ```
/// use std::time::Duration;
/// use limbo_verify_client::{Api, ApiToken};
///
/// let token = ApiToken::new("tok_51f0")?;
/// let api = Api::new("http://127.0.0.1:8700/api/v1", token.clone())?.timeout(Duration::from_secs(5));
/// assert!(Api::new("http://limbo.example/api/v1", token).is_err());
/// # Ok::<(), limbo_verify_client::Error>(())
/// ```
#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    base: Url,
    tokens: TokenSource,
    timeout: Duration,
    retries: usize,
    pub(crate) media_type: &'static str,
}

impl Api {
    /// `base_url` ends in `/api/v1`, and must be HTTPS unless it is on loopback.
    pub fn new(base_url: &str, tokens: impl Into<TokenSource>) -> Result<Self, Error> {
        let base = origin::parse_base(base_url)?;
        let http = origin::client_for(&base).build();
        Ok(Self {
            http: http.map_err(Error::transport)?,
            base,
            tokens: tokens.into(),
            timeout: Duration::from_secs(30),
            retries: 4,
            media_type: "application/json",
        })
    }

    /// How long one attempt may take, from connecting to the last byte. The default is 30 s.
    #[must_use]
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// How often a read is repeated after a broken connection, a timeout, a 408, a 429 or a 5xx.
    /// The default is 4. Waits double from 250 ms, and last at least as long as `Retry-After` asks,
    /// up to 2 minutes.
    #[must_use]
    pub fn retries(mut self, retries: usize) -> Self {
        self.retries = retries;
        self
    }

    /// The base URL with `segments` after it, each escaped.
    pub(crate) fn url(&self, segments: &[&str]) -> Result<Url, Error> {
        // `url` drops these rather than escape them, which would address another resource.
        let dropped = |id: &&&str| matches!(**id, "" | "." | "..") || id.contains(char::is_control);
        if let Some(id) = segments.iter().find(dropped) {
            return Err(Error::invalid(format!("{id:?}"), "cannot be an id"));
        }
        let mut url = self.base.clone();
        url.path_segments_mut()
            .expect("an HTTP URL has a path")
            .pop_if_empty()
            .extend(segments);
        Ok(url)
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, url: Url) -> Result<T, Error> {
        let read = || async { self.send(Method::GET, url.clone(), None).await?.json() };
        self.repeat(read, Error::is_transient).await
    }

    /// Makes one attempt, and fails on any status but 2xx.
    pub(crate) async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<Value>,
    ) -> Result<Reply, Error> {
        match self.attempt(method, url, body).await? {
            (reply, _) if reply.is_success() => Ok(reply),
            (reply, token) => Err(Error::Api(token.refusal_in(&reply))),
        }
    }

    /// Gives the answer, and the token that it is to. A call that got 401 was not carried out, so
    /// even a write is made again if there is a new token.
    pub(crate) async fn attempt(
        &self,
        method: Method,
        url: Url,
        body: Option<Value>,
    ) -> Result<(Reply, ApiToken), Error> {
        let call = |token: &ApiToken| self.call(method.clone(), url.clone(), body.as_ref(), token);
        let token = self.token(None).await?;
        let reply = Reply::to(call(&token), MAX_BODY).await?;
        if reply.status == 401 {
            let new = self.token(Some(&token)).await?;
            if new != token {
                return Ok((Reply::to(call(&new), MAX_BODY).await?, new));
            }
        }
        Ok((reply, token))
    }

    async fn token(&self, refused: Option<&ApiToken>) -> Result<ApiToken, Error> {
        let (http, base) = (&self.http, &self.base);
        self.tokens.get(refused, http, base, self.timeout).await
    }

    fn call(
        &self,
        method: Method,
        url: Url,
        body: Option<&Value>,
        token: &ApiToken,
    ) -> RequestBuilder {
        let is_post = method == Method::POST;
        let request = self.http.request(method, url).timeout(self.timeout);
        let request = request
            .header(AUTHORIZATION, token.header())
            .header(ACCEPT, self.media_type);
        match body {
            Some(body) => request
                .header(CONTENT_TYPE, self.media_type)
                .body(body.to_string()),
            // Some load balancers answer 411 to a POST that states no length.
            None if is_post => request.header(reqwest::header::CONTENT_LENGTH, 0),
            None => request,
        }
    }

    /// Calls again, with backoff, for as long as the error is worth it and retries remain.
    pub(crate) async fn repeat<T, F: Future<Output = Result<T, Error>>>(
        &self,
        call: impl FnMut() -> F,
        worth_it: fn(&Error) -> bool,
    ) -> Result<T, Error> {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_times(self.retries)
            .with_jitter();
        let wait = |error: &Error, planned: Option<Duration>| {
            let asked = match error.or_login_error() {
                Error::Api(error) => error.retry_after.unwrap_or_default(),
                _ => Duration::ZERO,
            };
            (asked <= MAX_WAIT).then_some(planned?.max(asked))
        };
        call.retry(backoff).when(worth_it).adjust(wait).await
    }
}

impl fmt::Debug for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Api")
            .field("base", &self.base.as_str())
            .field("timeout", &self.timeout)
            .field("retries", &self.retries)
            .finish_non_exhaustive()
    }
}
