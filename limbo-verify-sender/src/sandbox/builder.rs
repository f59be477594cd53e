use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Secret, Timestamp};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::engine::Engine;
use super::handle::Sandbox;
use super::routes;
use super::settings::{AttemptRecord, Settings};
use super::vendors::limai::Route;
use crate::Error;

/// A [`Sandbox`]'s settings.
///
/// ```
/// use limbo_verify::Secret;
/// use limbo_verify_sender::sandbox::Sandbox;
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let sandbox = Sandbox::builder()
///     .token(Secret::new("rehearsal")?)
///     .on_attempt(|made| println!("{} got {:?}", made.id, made.attempt.status()))
///     .start()
///     .await?;
/// assert!(sandbox.address().ip().is_loopback());
/// # Ok(()) }
/// ```
#[derive(Default)]
#[must_use]
pub struct Builder(Settings);

impl Sandbox {
    /// Starts on a free loopback port, with a random token.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// Other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// Listens here instead of on a free loopback port.
    pub fn address(mut self, address: SocketAddr) -> Self {
        self.0.address = address;
        self
    }

    /// Accepts endpoints on any host. By default only loopback addresses and `localhost` are.
    pub fn allow_remote_targets(mut self) -> Self {
        self.0.remote_targets = true;
        self
    }

    /// Replaces the random bearer token.
    pub fn token(mut self, token: Secret) -> Self {
        self.0.token = token;
        self
    }

    /// Starts the clock at `time` instead of the real time.
    pub fn starting_at(mut self, time: Timestamp) -> Self {
        self.0.start_time = Some(time);
        self
    }

    /// Takes the times that receivers check from the sandbox's clock, not the real one. The
    /// receiver must then use [`Sandbox::clock`].
    pub fn stamp_with_clock(mut self) -> Self {
        self.0.stamp_with_clock = true;
        self
    }

    /// Replaces the vendors' time to answer. It is always real time.
    pub fn deadline(mut self, limit: Duration) -> Self {
        self.0.deadline = Some(limit);
        self
    }

    /// The most attempts in flight at once: 16 by default, and at least 1.
    pub fn concurrency(mut self, limit: usize) -> Self {
        self.0.concurrency = limit.max(1);
        self
    }

    /// Seeds the jitter.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// Adds a deployment to the LimAI project.
    pub fn deployment(mut self, id: &str, name: &str) -> Self {
        self.0.routes.push(Route::deployment(id, name));
        self
    }

    /// Calls `observer` as each attempt ends. Deliveries wait while it runs, and stop if it panics.
    pub fn on_attempt(mut self, observer: impl Fn(&AttemptRecord) + Send + Sync + 'static) -> Self {
        self.0.observer = Some(Box::new(observer));
        self
    }

    /// Binds, and runs on the current tokio runtime.
    pub async fn start(self) -> Result<Sandbox, Error> {
        let address = self.0.address;
        let failed = |cause| Error::Bind { address, cause };
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;

        let engine = Arc::new(Engine::new(self.0));
        let (running, watcher) = watch::channel(());
        let stopped = || {
            let mut watcher = watcher.clone();
            async move { while watcher.changed().await.is_ok() {} }
        };
        let server = axum::serve(listener, routes::router(&engine));
        tokio::spawn(server.with_graceful_shutdown(stopped()).into_future());
        tokio::spawn(engine.clone().run_until(stopped()));
        Ok(Sandbox {
            engine,
            address,
            _running: running,
        })
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("address", &self.0.address)
            .field("remote_targets", &self.0.remote_targets)
            .finish_non_exhaustive()
    }
}
