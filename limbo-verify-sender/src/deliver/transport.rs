//! One request, sent the way the vendors send: no redirects, no hidden retries, a deadline.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Body;
use limbo_verify::{Bytes, Secret, Timestamp};
use reqwest::{Client, redirect, retry};
use tokio::time::timeout;
use url::{Host, Url};

use crate::{Answer, Attempt, Error, Failure, Sample, Signed, TestClock, Vendor};

const MAX_ANSWER: usize = 64 * 1024;

pub(crate) fn parse_url(text: &str) -> Result<Url, Error> {
    let expected = "expected an absolute URL that starts with http:// or https://";
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) => Err(Error::Url(expected.to_owned())),
        Err(cause) => Err(Error::Url(format!("{expected}: {cause}"))),
    }
}

/// The host's address, where that takes no look-up. `localhost` is always loopback.
pub(crate) fn address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Domain(name) => (name == "localhost").then_some(Ipv4Addr::LOCALHOST.into()),
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.to_canonical()),
    }
}

/// HTTP clients, each built when first needed, since loading root certificates is slow.
#[derive(Debug, Default)]
pub(crate) struct Transport {
    local: OnceLock<Result<Client, Failure>>,
    local_tls: OnceLock<Result<Client, Failure>>,
    remote: OnceLock<Result<Client, Failure>>,
}

impl Transport {
    pub(crate) async fn post(
        &self,
        url: &Url,
        signed: Signed,
        deadline: Duration,
    ) -> Result<Answer, Failure> {
        let request = self.client(url)?.post(url.clone()).body(signed.body());
        let request = signed.headers().fold(request, |request, (name, value)| {
            request.header(name, value)
        });
        let started = Instant::now();
        let response = timeout(deadline, request.send())
            .await
            .map_err(|_| Failure::Timeout)?
            .map_err(|error| Failure::connection(error.without_url()))?;
        let response = http::Response::<reqwest::Body>::from(response);
        Ok(read(response, deadline.saturating_sub(started.elapsed())).await)
    }

    fn client(&self, url: &Url) -> Result<Client, Failure> {
        let local = address(url).is_some_and(|ip| ip.is_loopback() || ip.is_unspecified());
        let plain = url.scheme() == "http";
        let slot = match (local, plain) {
            (true, true) => &self.local,
            (true, false) => &self.local_tls,
            (false, _) => &self.remote,
        };
        let build = || {
            let mut client = Client::builder()
                .redirect(redirect::Policy::none())
                .retry(retry::never())
                .http1_title_case_headers();
            if local {
                let loopback = [
                    IpAddr::from(Ipv4Addr::LOCALHOST),
                    Ipv6Addr::LOCALHOST.into(),
                ];
                let loopback = loopback.map(|ip| SocketAddr::new(ip, 0));
                client = client.no_proxy().resolve_to_addrs("localhost", &loopback);
            }
            if local && plain {
                client = client.tls_certs_only([]);
            }
            client.build().map_err(Failure::connection)
        };
        slot.get_or_init(build).clone()
    }
}

/// Stamps and signs `sample` at the last moment, and times what `exchange` does with it.
pub(crate) async fn attempt<P: Vendor, F: Future<Output = Result<Answer, Failure>>>(
    sample: &Sample<P>,
    secret: &Secret,
    clock: Option<&TestClock>,
    exchange: impl FnOnce(Signed) -> F,
) -> Attempt {
    let _no_skips = match clock {
        Some(clock) => Some(clock.hold().await),
        None => None,
    };
    let sent_at = clock.map_or_else(Timestamp::now, TestClock::now);
    let request = sample.sign_at(secret, sent_at);
    let started = Instant::now();
    // Boxed, so that thousands of deliveries that wait their turn stay small.
    let answer = Box::pin(exchange(request.clone())).await;
    Attempt {
        target: 0,
        waited: Duration::ZERO,
        sent_at,
        request,
        elapsed: started.elapsed(),
        answer,
    }
}

/// The status has decided the attempt, so a body that stalls or breaks is kept as far as it came.
pub(super) async fn read(
    response: http::Response<impl Body<Data = Bytes> + Unpin>,
    time_left: Duration,
) -> Answer {
    let (head, mut frames) = response.into_parts();
    let mut body = Vec::new();
    let _ = timeout(time_left, async {
        while body.len() < MAX_ANSWER
            && let Some(Ok(frame)) = frames.frame().await
        {
            body.extend_from_slice(&frame.into_data().unwrap_or_default());
        }
    })
    .await;
    body.truncate(MAX_ANSWER);
    // Copied, since each value would otherwise keep the connection's whole buffer alive.
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    let headers = head.headers.iter();
    Answer {
        status: head.status.as_u16(),
        body: body.into(),
        headers: headers
            .map(|(name, value)| (name.clone(), text(value)))
            .collect(),
    }
}
