use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::Mutex;
use url::Url;

use super::login::Login;
use super::token::ApiToken;
use crate::Error;
use crate::error::Cause;

/// Where an [`Api`](crate::Api) gets its tokens. Limbo's expire, after 50 minutes in its example.
///
/// A token is fetched for the first call and kept. When the API answers 401, one new token is
/// fetched, however many calls are under way, and each call is made once more. Clones share the
/// token. An [`ApiToken`] converts to a source that has only that one.
///
/// ```
/// use limbo_verify_client::{Api, ApiToken, TokenSource};
///
/// let login = TokenSource::limbo_login("label@shop.example", "correct horse")?;
/// let api = Api::new("https://limbo.example/api/v1", login)?;
///
/// let mounted = TokenSource::from_fn(|| async {
///     let text = std::fs::read_to_string("/run/secrets/limbo-token")?;
///     Ok::<_, Box<dyn std::error::Error + Send + Sync>>(ApiToken::new(text)?)
/// });
/// # Ok::<(), limbo_verify_client::Error>(())
/// ```
#[derive(Clone)]
pub struct TokenSource(Arc<Shared>);

struct Shared {
    kind: Kind,
    current: Mutex<Option<ApiToken>>,
}

enum Kind {
    Fixed(ApiToken),
    Login(Login),
    Function(Box<dyn Fn() -> BoxFuture<'static, Result<ApiToken, Cause>> + Send + Sync>),
}

impl TokenSource {
    /// Logs in to Limbo, by `POST /oauth/token` at the origin of the API's base URL.
    pub fn limbo_login(email: &str, password: &str) -> Result<Self, Error> {
        Ok(Self::new(Kind::Login(Login::new(email, password)?)))
    }

    /// Calls `fetch` for each token. It has the API's [timeout](crate::Api::timeout).
    pub fn from_fn<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<ApiToken, E>> + Send + 'static,
        E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static,
    {
        let fetch = move || fetch().map_err(Into::into).boxed();
        Self::new(Kind::Function(Box::new(fetch)))
    }

    fn new(kind: Kind) -> Self {
        let current = Mutex::default();
        Self(Arc::new(Shared { kind, current }))
    }

    /// The token to send. If that is still the one that was `refused`, it is replaced first.
    pub(super) async fn get(
        &self,
        refused: Option<&ApiToken>,
        http: &reqwest::Client,
        base: &Url,
        timeout: Duration,
    ) -> Result<ApiToken, Error> {
        // Held while fetching, so that calls which were refused together share one log-in.
        let mut current = self.0.current.lock().await;
        current.take_if(|token| Some(&*token) == refused);
        if let Some(token) = &*current {
            return Ok(token.clone());
        }
        let fetched = match &self.0.kind {
            Kind::Fixed(token) => Ok(token.clone()),
            Kind::Login(login) => login.token(http, base, timeout).await.map_err(Cause::from),
            Kind::Function(fetch) => match tokio::time::timeout(timeout, fetch()).await {
                Ok(fetched) => fetched,
                Err(elapsed) => Err(elapsed.into()),
            },
        };
        Ok(current.insert(fetched.map_err(Error::NoToken)?).clone())
    }
}

impl From<ApiToken> for TokenSource {
    fn from(token: ApiToken) -> Self {
        Self::new(Kind::Fixed(token))
    }
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenSource(..)")
    }
}
