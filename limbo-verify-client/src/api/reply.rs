//! One HTTP answer: read within a bound, then decoded or turned into an error.

use std::time::{Duration, SystemTime};

use reqwest::RequestBuilder;
use reqwest::header::RETRY_AFTER;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{ApiError, Error, Problem};

/// More problems than anyone reads, and more of each.
const MAX_PROBLEMS: usize = 20;
const MAX_WORDS: usize = 1000;

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) retry_after: Option<Duration>,
    /// As much of the body as arrived, which may hold a secret that is shown once.
    pub(crate) body: Vec<u8>,
    /// Why the body is not whole.
    pub(super) cut: Option<Error>,
}

impl Reply {
    pub(crate) async fn to(request: RequestBuilder, limit: usize) -> Result<Self, Error> {
        let mut response = request.send().await.map_err(Error::transport)?;
        let retry_after = response.headers().get(RETRY_AFTER);
        let retry_after = retry_after.and_then(|value| wait_in(value.to_str().ok()?));
        let mut body = Vec::new();
        let cut = loop {
            match response.chunk().await {
                Ok(None) => break None,
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Err(error) => break Some(Error::transport(error)),
            }
            if body.len() > limit {
                let problem = format!("it is over the limit of {limit} bytes");
                break Some(Error::Decode(problem));
            }
        };
        Ok(Self {
            status: response.status().as_u16(),
            retry_after,
            body,
            cut,
        })
    }

    pub(crate) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub(crate) fn json<T: DeserializeOwned>(self) -> Result<T, Error> {
        if let Some(error) = self.cut {
            return Err(error);
        }
        let body = self.body.strip_prefix(b"\xEF\xBB\xBF");
        let body = body.unwrap_or(&self.body).trim_ascii();
        let problem = match body.first() {
            None => "expected JSON, found an empty body".to_owned(),
            Some(b'<') => "expected JSON, found a web page: check the base URL".to_owned(),
            _ => {
                let mut json = serde_json::Deserializer::from_slice(body);
                match serde_path_to_error::deserialize(&mut json) {
                    Ok(value) => return Ok(value),
                    Err(error) => format!("at `{}`: {}", error.path(), explain(error.inner())),
                }
            }
        };
        Err(Error::Decode(problem.escape_debug().to_string()))
    }

    /// Reads JSON:API's `errors`, or else OAuth's or LimAI's fields. `hide` takes out of each text
    /// the credential that was sent.
    pub(super) fn refusal(&self, hide: impl Fn(&str) -> String) -> ApiError {
        let text = |object: &Value, pointer: &str| {
            let text = hide(object.pointer(pointer)?.as_str()?);
            Some(text.chars().take(MAX_WORDS).collect())
        };
        let problem = |object: &Value| Problem {
            code: text(object, "/code"),
            title: text(object, "/title"),
            detail: ["/detail", "/error_description", "/error", "/message"]
                .iter()
                .find_map(|pointer| text(object, pointer)),
            pointer: text(object, "/source/pointer"),
            parameter: text(object, "/source/parameter"),
        };
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let objects = body["errors"].as_array();
        let objects = objects.map_or(std::slice::from_ref(&body), Vec::as_slice);
        let problems = objects.iter().take(MAX_PROBLEMS).map(problem);
        ApiError {
            status: self.status,
            problems: problems.filter(|p| *p != Problem::default()).collect(),
            retry_after: self.retry_after,
            advice: None,
            had_no_effect: self.status < 500,
        }
    }
}

fn wait_in(retry_after: &str) -> Option<Duration> {
    if let Ok(seconds) = retry_after.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let end = httpdate::parse_http_date(retry_after).ok()?;
    Some(end.duration_since(SystemTime::now()).unwrap_or_default())
}

/// serde's message without the value that it quotes, which could be a secret.
fn explain(error: &serde_json::Error) -> String {
    let message = error.to_string();
    if !error.is_data() || message.starts_with("missing field") {
        return message;
    }
    match message.rsplit_once(", expected ") {
        Some((_, expected)) => format!("expected {expected}"),
        None => "the value is not in the documented form".to_owned(),
    }
}
