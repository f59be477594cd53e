use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Clock, Limbo, Secret, Timestamp};
use tokio::sync::watch;

use super::engine::Engine;
use super::fault::Fault;
use super::vendors::{limai, limbo};
use crate::{Error, Sample, Vendor};

/// A running sandbox, with one Limbo account and one LimAI project. It stops when dropped.
pub struct Sandbox {
    pub(super) engine: Arc<Engine>,
    pub(super) address: SocketAddr,
    pub(super) _running: watch::Sender<()>,
}

impl Sandbox {
    /// The id of the LimAI project.
    pub const PROJECT: &str = limai::PROJECT;

    /// The id of the LimAI deployment that samples come from.
    pub const DEPLOYMENT: &str = limai::DEPLOYMENT;

    /// The email address that logs in to Limbo, with [`token`](Self::token) as its password. What
    /// that gives expires after 3,000 s on the sandbox's clock.
    pub const EMAIL: &str = limbo::EMAIL;

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL of both management APIs: `http://<address>/api/v1`.
    pub fn base_url(&self) -> String {
        format!("http://{}/api/v1", self.address)
    }

    /// The bearer token for both APIs and the control routes. It never expires.
    pub fn token(&self) -> &str {
        self.engine.settings.token.expose()
    }

    /// A token that is known but may not manage webhooks, and so gets 403.
    pub fn forbidden_token(&self) -> &str {
        self.engine.settings.forbidden_token.expose()
    }

    /// Sends every later Labyrinthe event to `url`. Registering a URL again replaces its secret.
    pub fn register_labyrinthe(&self, url: &str, secret: Secret) -> Result<(), Error> {
        self.engine.register_labyrinthe(url, secret)
    }

    /// Makes the event happen now, and returns how many endpoints it was addressed to. Its time is
    /// rewritten. Delivery goes on in the background: see [`settle`](Self::settle).
    pub fn emit<P: Vendor>(&self, sample: Sample<P>) -> Result<usize, Error> {
        self.engine.emit(sample)
    }

    /// As [`emit`](Self::emit), but the event goes straight into Limbo's history as `failed`, with
    /// no attempt and no count against an endpoint. It fills a long history quickly.
    pub fn emit_missed(&self, sample: Sample<Limbo>) -> Result<usize, Error> {
        self.engine.emit_missed(sample)
    }

    /// Waits until every attempt that is due has ended. Retries that lie ahead stay pending.
    pub async fn settle(&self) {
        self.advance(Duration::ZERO).await;
    }

    /// Moves the clock forward, stopping at each attempt on the way, in time order. It returns
    /// when the last has ended. An event emitted meanwhile is first attempted at the end.
    pub async fn advance(&self, by: Duration) {
        self.engine.advance(by).await;
    }

    /// The time on the sandbox's clock.
    pub fn now(&self) -> Timestamp {
        self.engine.clock.now()
    }

    /// The sandbox's clock, for a client or a receiver.
    pub fn clock(&self) -> Clock {
        self.engine.clock.clone().into()
    }

    /// How many deliveries have an attempt in flight or ahead.
    pub fn pending(&self) -> usize {
        self.engine.pending()
    }

    /// Fails the next calls to either management API. Faults apply in the order given.
    pub fn inject(&self, fault: Fault) {
        self.engine.lock().faults.push(fault);
    }

    /// How many calls the management APIs have had, refused and failed ones included.
    pub fn calls(&self) -> u64 {
        self.engine.lock().calls
    }
}

impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox")
            .field("address", &self.address)
            .finish_non_exhaustive()
    }
}
