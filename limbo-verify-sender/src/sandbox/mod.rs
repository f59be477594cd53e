//! A local stand-in for the three vendors. It serves Limbo's and LimAI's management APIs and
//! makes real deliveries, on a clock that a test can advance.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use limbo_verify::{Labyrinthe, LimAi, Limbo, Secret};
//! use limbo_verify_sender::Sample;
//! use limbo_verify_sender::sandbox::{Fault, Sandbox};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let sandbox = Sandbox::start().await?;
//!
//! // Register with Limbo and LimAI through their APIs, as you would with the vendors.
//! let (base_url, token) = (sandbox.base_url(), sandbox.token());
//! let (project, deployment) = (Sandbox::PROJECT, Sandbox::DEPLOYMENT);
//! // Labyrinthe has no such API.
//! sandbox.register_labyrinthe("http://127.0.0.1:3000/webhooks/labyrinthe", Secret::new("s3")?)?;
//!
//! // Each returns how many endpoints the event was addressed to.
//! sandbox.emit(Sample::<Limbo>::new("delivery.created"))?;
//! sandbox.emit(Sample::<LimAi>::new("DOCUMENT_EXTRACTED"))?;
//! sandbox.emit(Sample::<Labyrinthe>::new("balance.low"))?;
//!
//! sandbox.settle().await; // every first attempt has ended
//! sandbox.advance(Duration::from_hours(72)).await; // and now three days of retries
//!
//! sandbox.inject(Fault::status(429).retry_after(1).times(2)); // for the next two API calls
//! # Ok(())
//! # }
//! ```
//!
//! # Time
//!
//! The sandbox's clock ticks in real time, and [`advance`](Sandbox::advance) skips it forward.
//! Histories, logs and Limbo's `created_at` follow that clock. The times that a receiver checks
//! stay real, so a receiver needs no change, unless you ask for
//! [`stamp_with_clock`](Builder::stamp_with_clock).
//!
//! # Control routes
//!
//! They take the same bearer token as the APIs, and JSON.
//!
//! | Route | Body | Answer |
//! |---|---|---|
//! | `GET /sandbox` | | `{"now":…,"pending":…,"calls":…}` |
//! | `POST /sandbox/<provider>/events` | `{"type":…,"set":{<path>:<value>},"count":…}`, or `{"body":{…}}` | `{"ids":[…],"deliveries":…}` |
//! | `POST /sandbox/labyrinthe/endpoints` | `{"url":…,"secret":…}` | 204 |
//! | `POST /sandbox/advance` | `{"seconds":…}` | as `GET /sandbox` |
//! | `POST /sandbox/settle` | | as `GET /sandbox` |
//! | `POST /sandbox/faults` | `{"status":…,"retry_after":…,"body":…,"times":…,"after":…}`, or `{"cut_off":true}` | 204 |

mod builder;
mod control;
mod engine;
mod fault;
mod labyrinthe;
mod limai;
mod limbo;
mod queue;
mod server;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Clock, Limbo, Secret, Timestamp};
use tokio::sync::watch;

pub use self::builder::Builder;
use self::engine::Engine;
pub use self::engine::Played;
pub use self::fault::Fault;
use crate::{Error, Sample, Vendor};

/// A running sandbox, with one Limbo account and one LimAI project. It stops when dropped.
pub struct Sandbox {
    engine: Arc<Engine>,
    address: SocketAddr,
    _running: watch::Sender<()>,
}

impl Sandbox {
    /// The id of the LimAI project.
    pub const PROJECT: &str = "proj_sandbox";

    /// The id of the LimAI deployment that samples come from.
    pub const DEPLOYMENT: &str = "dep_m8c4zr";

    /// Starts on a free loopback port, with a random token.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The base URL of both management APIs: `http://<address>/api/v1`.
    pub fn base_url(&self) -> String {
        format!("http://{}/api/v1", self.address)
    }

    /// The bearer token for both APIs and the control routes. An unknown token gets 401.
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

    /// Spoils the next calls to either management API. Faults apply in the order given.
    pub fn inject(&self, fault: Fault) {
        self.engine.lock().faults.push(fault);
    }

    /// How many calls the management APIs have had, refused and spoiled ones included.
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

/// A secret of 64 random hex digits after `prefix`.
fn new_secret(prefix: &str) -> Secret {
    let [a, b] = [(); 2].map(|()| uuid::Uuid::new_v4().simple());
    Secret::new(format!("{prefix}{a}{b}")).expect("hex digits make a valid secret")
}
