//! What a sandbox is started with.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Secret, Timestamp};
use url::Url;

use super::secret::new_secret;
use super::vendors::limai::Route;
use crate::deliver::transport;
use crate::{Attempt, Error};

/// An attempt that the sandbox made, for [`Builder::on_attempt`](crate::sandbox::Builder::on_attempt).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AttemptRecord {
    /// The provider's [name](limbo_verify::Provider::NAME).
    pub provider: &'static str,
    /// The event's id.
    pub id: String,
    /// The event's type.
    pub kind: String,
    /// When it started, on the sandbox's clock.
    pub at: Timestamp,
    /// The request and its answer. Its `target` and `waited` are zero.
    pub attempt: Attempt,
}

type Observer = Box<dyn Fn(&AttemptRecord) + Send + Sync>;

pub(super) struct Settings {
    pub(super) address: SocketAddr,
    pub(super) remote_targets: bool,
    pub(super) token: Secret,
    pub(super) forbidden_token: Secret,
    pub(super) start_time: Option<Timestamp>,
    pub(super) stamp_with_clock: bool,
    pub(super) deadline: Option<Duration>,
    pub(super) concurrency: usize,
    pub(super) seed: u64,
    pub(super) routes: Vec<Route>,
    pub(super) observer: Option<Observer>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            address: (Ipv4Addr::LOCALHOST, 0).into(),
            remote_targets: false,
            token: new_secret("sandbox_"),
            forbidden_token: new_secret("sandbox_"),
            start_time: None,
            stamp_with_clock: false,
            deadline: None,
            concurrency: 16,
            seed: fastrand::u64(..),
            routes: Route::built_in(),
            observer: None,
        }
    }
}

impl Settings {
    /// Checks a URL for deliveries from its text alone: no name is looked up.
    pub(super) fn target(&self, text: &str) -> Result<Arc<Url>, Error> {
        let refuse = |why: &str| Err(Error::Url(why.to_owned()));
        if text.chars().count() > 2048 {
            return refuse("it is longer than 2048 characters");
        }
        let url = transport::parse_url(text)?;
        if !url.username().is_empty() || url.password().is_some() {
            return refuse("it holds a user name or password");
        }
        if !self.remote_targets && !transport::address(&url).is_some_and(|ip| ip.is_loopback()) {
            return refuse("the sandbox delivers only to loopback unless it allows remote targets");
        }
        Ok(Arc::new(url))
    }
}
