use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_LENGTH, RETRY_AFTER};
use axum::middleware::Next;
use axum::response::{Html, IntoResponse, Response};
use futures_util::stream::{self, StreamExt};

/// Writes an error in one API's shape.
pub(super) type Refuse = fn(StatusCode, &str) -> Response;

/// A way to fail calls to the management APIs, for [`Sandbox::inject`](super::Sandbox::inject).
///
/// ```
/// use limbo_verify_sender::sandbox::Fault;
///
/// let busy = Fault::status(429).retry_after(2).times(3);
/// let gateway = Fault::status(502).body("<h1>Bad Gateway</h1>");
/// let third_call = Fault::cut_off().after(2);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Fault {
    /// With none, the answer is cut off.
    status: Option<StatusCode>,
    retry_after: Option<u64>,
    body: Option<String>,
    times: u64,
    after: u64,
}

impl Fault {
    /// Answers one call with `status` and an error in the vendor's shape. The call has no effect.
    /// A number outside 200 to 999 reads as 500.
    pub fn status(status: u16) -> Self {
        let status = StatusCode::from_u16(status).ok();
        let status = status.filter(|status| !status.is_informational());
        Self {
            status: Some(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)),
            ..Self::cut_off()
        }
    }

    /// Carries out one call, then breaks the connection halfway through the answer's body.
    pub fn cut_off() -> Self {
        Self {
            status: None,
            retry_after: None,
            body: None,
            times: 1,
            after: 0,
        }
    }

    /// Adds a `Retry-After` header to a [`status`](Self::status).
    pub fn retry_after(mut self, seconds: u64) -> Self {
        self.retry_after = Some(seconds);
        self
    }

    /// Gives a [`status`](Self::status) this body instead, as `text/html`. It may be empty.
    pub fn body(mut self, body: impl Into<String>) -> Self {
        self.body = Some(body.into());
        self
    }

    /// Fails this many calls in a row.
    pub fn times(mut self, calls: u64) -> Self {
        self.times = calls;
        self
    }

    /// Lets this many calls through first.
    pub fn after(mut self, calls: u64) -> Self {
        self.after = calls;
        self
    }

    pub(super) async fn apply(self, refuse: Refuse, request: Request, next: Next) -> Response {
        let Some(status) = self.status else {
            return cut_off(next.run(request).await).await;
        };
        let mut response = match self.body {
            Some(body) => (status, Html(body)).into_response(),
            None => refuse(status, "The sandbox was told to fail this call."),
        };
        if let Some(seconds) = self.retry_after {
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}

async fn cut_off(response: Response) -> Response {
    let (mut head, body) = response.into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    head.headers.insert(CONTENT_LENGTH, body.len().into());
    let broken = stream::once(async {
        // The server writes out what it holds only when the body makes it wait.
        tokio::time::sleep(Duration::from_millis(10)).await;
        Err(io::Error::other("cut off"))
    });
    let half = stream::iter([Ok(body.slice(..body.len() / 2))]);
    Response::from_parts(head, Body::from_stream(half.chain(broken)))
}

#[derive(Default)]
pub(super) struct Faults(VecDeque<Fault>);

impl Faults {
    pub(super) fn push(&mut self, fault: Fault) {
        if fault.times > 0 {
            self.0.push_back(fault);
        }
    }

    /// Counts a call, and returns the fault that it meets.
    pub(super) fn next_call(&mut self) -> Option<Fault> {
        let fault = self.0.front_mut()?;
        if fault.after > 0 {
            fault.after -= 1;
            return None;
        }
        fault.times -= 1;
        match fault.times {
            0 => self.0.pop_front(),
            _ => Some(fault.clone()),
        }
    }
}
