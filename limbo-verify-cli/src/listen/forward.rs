//! `--forward`: posts each event to the user's app, signed as Standard Webhooks specifies.

use std::error::Error;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use limbo_verify::{RawEvent, Secret, SecretProblem, SetupError, Timestamp};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use reqwest::{Client, RequestBuilder, redirect, retry};
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use url::{Host, Url};

use super::facts;
use super::handler::Unfinished;
use crate::failure::Failure;

pub(super) const SECRET_VARIABLE: &str = "LIMBO_VERIFY_FORWARD_SECRET";
const MIN_KEY: usize = 16;
/// Keeps all the facts together within the 8 KiB that common servers allow a head.
const MAX_HEADER: usize = 1024;
/// With these and all that is not ASCII escaped, every server and URL decoder reads the same text.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b'+');
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the rest of an answer is read for, to keep its connection.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Forward {
    client: Client,
    url: Url,
    key: Option<Hmac<Sha256>>,
}

impl Forward {
    /// No error quotes `url`, which may hold a password.
    pub(super) fn new(url: &str) -> Result<Self, Failure> {
        let url = Url::parse(url).ok();
        let Some(url) = url.filter(|url| matches!(url.scheme(), "http" | "https")) else {
            return Err(Failure::setup(
                "--forward takes an http or https URL, as in http://127.0.0.1:8000/webhooks",
            ));
        };
        let key = key()?;
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            name => name == Some(Host::Domain("localhost")),
        };
        if key.is_none() && !is_loopback {
            return Err(Failure::setup(format_args!(
                "an app that is not on loopback cannot tell our requests from forged ones: set \
                 {SECRET_VARIABLE} to the output of `echo whsec_$(openssl rand -base64 32)`"
            )));
        }
        let localhost = [
            (Ipv4Addr::LOCALHOST, 0).into(),
            (Ipv6Addr::LOCALHOST, 0).into(),
        ];
        let mut client = Client::builder()
            .user_agent(concat!("limbo-verify/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .no_proxy()
            .resolve_to_addrs("localhost", &localhost)
            .connect_timeout(CONNECT_TIMEOUT);
        if url.scheme() == "http" {
            // Loading the system's certificates fails in an image that has none.
            client = client.tls_certs_only([]);
        }
        let client = client.build().map_err(|error| {
            Failure::setup(format_args!("cannot forward: {}", root_cause(&error)))
        })?;
        Ok(Self { client, url, key })
    }

    /// Succeeds if the app answers 2xx within `limit`.
    pub(super) async fn run(&self, event: &RawEvent, limit: Duration) -> Result<(), Unfinished> {
        let mut answer = match timeout(limit, self.request(event).send()).await {
            Ok(Ok(answer)) => answer,
            Ok(Err(error)) if error.is_connect() => {
                let why = format!("cannot connect to the app: {}", root_cause(&error));
                return Err(Unfinished::NotBegun(why));
            }
            Ok(Err(error)) => {
                let why = format!("the app gave no answer: {}", root_cause(&error));
                return Err(Unfinished::Failed(why));
            }
            Err(_) => {
                let why = format!("the app gave no answer within the --timeout of {limit:?}");
                return Err(Unfinished::Failed(why));
            }
        };
        let rest = async { while let Ok(Some(_)) = answer.chunk().await {} };
        let _ = timeout(ANSWER_TIMEOUT, rest).await;
        // Its body is not kept: an error page may show the app's environment, our secret included.
        match answer.status() {
            status if status.is_success() => Ok(()),
            status => Err(Unfinished::Failed(format!("the app answered {status}"))),
        }
    }

    fn request(&self, event: &RawEvent) -> RequestBuilder {
        let (id, now) = (message_id(event), Timestamp::now().as_second());
        let mut request = (self.client.post(self.url.clone()))
            .header("content-type", "application/json")
            .header("webhook-id", &id)
            .header("webhook-timestamp", now);
        if let Some(key) = self.key.clone() {
            let mac = key.chain_update(format!("{id}.{now}."));
            let mac = mac.chain_update(&event.body).finalize().into_bytes();
            let signature = format!("v1,{}", BASE64_STANDARD.encode(mac));
            request = request.header("webhook-signature", signature);
        }
        for (name, value) in facts::of(event) {
            if let Some(value) = value {
                request = request.header(name.replace('_', "-"), header_value(&value));
            }
        }
        request.body(event.body.clone())
    }
}

fn key() -> Result<Option<Hmac<Sha256>>, Failure> {
    let secret = match Secret::from_env(SECRET_VARIABLE) {
        Err(SetupError::Secret {
            problem: SecretProblem::Unset,
            ..
        }) => return Ok(None),
        secret => secret?,
    };
    let text = secret.expose();
    let text = text.strip_prefix("whsec_").unwrap_or(text);
    match BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')) {
        Ok(key) if key.len() >= MIN_KEY => {
            Hmac::new_from_slice(&key).map(Some).map_err(Failure::setup)
        }
        _ => Err(Failure::setup(format_args!(
            "{SECRET_VARIABLE} must be whsec_ and at least {MIN_KEY} bytes in base64, as from \
             `echo whsec_$(openssl rand -base64 32)`"
        ))),
    }
}

/// The vendor's id is hashed, since it may hold the `.` that parts the signed fields.
fn message_id(event: &RawEvent) -> String {
    let key = serde_json::json!([event.tenant, event.id]).to_string();
    let digest = const_hex::encode(&Sha256::digest(key)[..16]);
    match event.replay() {
        0 => format!("{}_{digest}", event.provider),
        replay => format!("{}_{digest}_replay{replay}", event.provider),
    }
}

fn header_value(text: &str) -> String {
    let escaped = utf8_percent_encode(text, ESCAPED).to_string();
    match escaped.len() {
        ..=MAX_HEADER => escaped,
        _ => facts::hashed(text),
    }
}

/// Says what went wrong, where the outer errors only repeat the URL.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .last()
        .map_or("no cause is known".into(), ToString::to_string)
}
