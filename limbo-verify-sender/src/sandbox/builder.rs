use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Secret, Timestamp};
use tokio::net::TcpListener;
use tokio::sync::watch;
use url::Url;

use super::engine::{Engine, Played};
use super::limai::Route;
use super::{Sandbox, new_secret, server};
use crate::Error;
use crate::deliver::transport;

type Observer = Box<dyn Fn(&Played) + Send + Sync>;

/// A [`Sandbox`]'s settings.
///
/// ```
/// use limbo_verify::Secret;
/// use limbo_verify_sender::sandbox::Sandbox;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sandbox = Sandbox::builder()
///     .token(Secret::new("rehearsal")?)
///     .on_attempt(|played| println!("{} got {:?}", played.id, played.attempt.status()))
///     .start()
///     .await?;
/// assert!(sandbox.address().ip().is_loopback());
/// # Ok(()) }
/// ```
#[must_use]
pub struct Builder {
    address: SocketAddr,
    remote_targets: bool,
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

impl Default for Builder {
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

impl Builder {
    /// Listens here instead of on a free loopback port.
    pub fn address(mut self, address: SocketAddr) -> Self {
        self.address = address;
        self
    }

    /// Accepts endpoints on any host. By default only loopback addresses and `localhost` are.
    pub fn allow_remote_targets(mut self) -> Self {
        self.remote_targets = true;
        self
    }

    /// Replaces the random bearer token.
    pub fn token(mut self, token: Secret) -> Self {
        self.token = token;
        self
    }

    /// Starts the clock at `time` instead of the real time.
    pub fn starting_at(mut self, time: Timestamp) -> Self {
        self.start_time = Some(time);
        self
    }

    /// Takes the times that receivers check from the sandbox's clock, not the real one. The
    /// receiver must then use [`Sandbox::clock`].
    pub fn stamp_with_clock(mut self) -> Self {
        self.stamp_with_clock = true;
        self
    }

    /// Replaces the vendors' time to answer. It is always real time.
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.deadline = Some(limit);
        self
    }

    /// The most attempts in flight at once: 16 by default, and at least 1.
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.concurrency = limit.max(1);
        self
    }

    /// Seeds the jitter.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Adds a deployment to the LimAI project.
    pub fn deployment(mut self, id: &str, name: &str) -> Self {
        self.routes.push(Route::deployment(id, name));
        self
    }

    /// Calls `observer` as each attempt ends. Deliveries wait while it runs, and stop if it panics.
    pub fn on_attempt(mut self, observer: impl Fn(&Played) + Send + Sync + 'static) -> Self {
        self.observer = Some(Box::new(observer));
        self
    }

    /// Binds, and runs on the current tokio runtime.
    pub async fn start(self) -> Result<Sandbox, Error> {
        let address = self.address;
        let failed = |cause| Error::Bind { address, cause };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;

        let engine = Arc::new(Engine::new(self));
        let (running, watcher) = watch::channel(());
        let stopped = || {
            let mut watcher = watcher.clone();
            async move { while watcher.changed().await.is_ok() {} }
        };
        let server = axum::serve(listener, server::router(&engine));
        tokio::spawn(server.with_graceful_shutdown(stopped()).into_future());
        tokio::spawn(engine.clone().run_until(stopped()));
        Ok(Sandbox {
            engine,
            address,
            _running: running,
        })
    }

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

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("address", &self.address)
            .field("remote_targets", &self.remote_targets)
            .finish_non_exhaustive()
    }
}
