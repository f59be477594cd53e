use std::fmt;
use std::sync::Arc;

use reqwest::header::HeaderValue;
use zeroize::Zeroizing;

use super::reply::Reply;
use crate::{ApiError, Error};

/// A vendor's API token. It is never printed.
///
/// ```
/// let token = limbo_verify_client::ApiToken::new("tok_51f0\n")?;
/// assert!(!format!("{token:?}").contains("51f0"));
/// # Ok::<(), limbo_verify_client::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq)]
pub struct ApiToken(Arc<Zeroizing<String>>);

impl ApiToken {
    /// Takes a token as the vendor shows it, less any white space or byte-order mark around it.
    pub fn new(text: impl Into<String>) -> Result<Self, Error> {
        Self::parse(&Zeroizing::new(text.into()), "the API token")
    }

    /// Reads a token from the environment variable `name`.
    pub fn from_env(name: &str) -> Result<Self, Error> {
        let text = std::env::var_os(name).ok_or_else(|| Error::invalid(name, "is not set"))?;
        Self::parse(&text.to_string_lossy(), name)
    }

    fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let problem = if text.is_empty() {
            "is empty"
        } else if text.starts_with(['"', '\'']) {
            "is in quotes: remove them"
        } else if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            "must be one word of ASCII, with no `Bearer` before it"
        } else {
            return Ok(Self(Arc::new(Zeroizing::new(text.to_owned()))));
        };
        Err(Error::invalid(origin, problem))
    }

    pub(super) fn header(&self) -> HeaderValue {
        let text = Zeroizing::new(format!("Bearer {}", self.0.as_str()));
        let mut value = HeaderValue::from_str(&text).expect("a token is visible ASCII");
        value.set_sensitive(true);
        value
    }

    /// The refusal without this token, which an API or a proxy may quote back.
    pub(crate) fn refusal_in(&self, reply: &Reply) -> ApiError {
        reply.refusal(|text| self.hide_in(text))
    }

    fn hide_in(&self, text: &str) -> String {
        // A shorter one is a stand-in for a sandbox, and would match parts of ordinary words.
        if self.0.len() < 8 {
            return text.to_owned();
        }
        text.replace(self.0.as_str(), "<token>")
    }
}

impl fmt::Debug for ApiToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ApiToken(..)")
    }
}
