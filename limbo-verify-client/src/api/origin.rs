//! Which URLs may be called, and an HTTP client that calls nothing else.

use reqwest::{ClientBuilder, redirect, retry};
use url::{Host, Url};

use crate::Error;

/// Parses a URL that a person gave. The error does not quote it, since it may hold a password.
pub(crate) fn parse(text: &str, what: &str) -> Result<Url, Error> {
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err(Error::invalid(what, "must start with https:// or http://"))
        }
        Err(error) => Err(Error::invalid(what, format!("is not a URL: {error}"))),
    }
}

/// Parses a URL that the token will be sent to.
pub(super) fn parse_base(text: &str) -> Result<Url, Error> {
    const WHAT: &str = "the base URL";
    let url = parse(text, WHAT)?;
    let problem = if url.scheme() == "http" && !is_loopback(&url) {
        "must use https unless it is on loopback, since the token is sent to it"
    } else if !url.username().is_empty() || url.password().is_some() {
        "must hold no user name or password"
    } else if url.query().is_some() || url.fragment().is_some() {
        "must hold no query or fragment"
    } else {
        return Ok(url);
    };
    Err(Error::invalid(WHAT, problem))
}

pub(crate) fn client_for(url: &Url) -> ClientBuilder {
    let mut client = reqwest::Client::builder()
        .user_agent(concat!("limbo-verify/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(retry::never());
    if is_loopback(url) {
        // `HTTP_PROXY` would otherwise take the request off this machine, in plain text.
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // Loading the system's certificates fails in an image that has none.
        client = client.tls_certs_only([]);
    }
    client
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
