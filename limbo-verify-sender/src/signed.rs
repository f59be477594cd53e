use std::fmt;

use http::{HeaderValue, Request};
use http_body_util::Full;
use limbo_verify::Bytes;

use crate::Error;

/// One attempt's headers and body, from [`Sample::sign`](crate::Sample::sign).
#[derive(Clone, PartialEq, Eq)]
pub struct Signed {
    /// The signature comes first. One with no value is not sent.
    headers: Vec<(&'static str, String)>,
    body: Bytes,
}

impl Signed {
    pub(crate) fn new(
        signature: (&'static str, String),
        mut others: Vec<(&'static str, String)>,
        body: Bytes,
    ) -> Self {
        // These repeat text from the body, which may be anything. Receivers do not need them.
        others.retain(|(_, value)| HeaderValue::from_str(value).is_ok());
        let mut headers = vec![signature, ("content-type", "application/json".to_owned())];
        headers.append(&mut others);
        Self { headers, body }
    }

    /// The request's method, `POST`.
    pub fn method(&self) -> &'static str {
        "POST"
    }

    /// The vendor's headers, as lower-case names and their values.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let headers = self.headers.iter().map(|(name, value)| (*name, &**value));
        headers.filter(|(_, value)| !value.is_empty())
    }

    /// The value of the signature header; empty if the sample is unsigned.
    pub fn signature(&self) -> &str {
        &self.headers[0].1
    }

    /// The bytes to send.
    pub fn body(&self) -> Bytes {
        self.body.clone()
    }

    /// A request for `uri`, which a tower service such as an axum `Router` takes as it is.
    pub fn request(&self, uri: &str) -> Result<Request<Full<Bytes>>, Error> {
        let request = Request::post(uri).header("content-length", self.body.len());
        self.headers()
            .fold(request, |request, (name, value)| {
                request.header(name, value)
            })
            .body(Full::new(self.body()))
            .map_err(|cause| Error::Url(cause.to_string()))
    }
}

impl fmt::Debug for Signed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signed")
            .field("bytes", &self.body.len())
            .finish_non_exhaustive()
    }
}
