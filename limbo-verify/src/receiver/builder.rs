use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::body::BodyReader;
use super::gate::{Gate, KeySource};
use super::in_request::Receiver;
use super::inbox::{Inbox, InboxReceiver};
use super::key_file;
use super::key_ring::KeyRing;
use super::outcome::ChallengeReply;
use super::store::Store;
use super::tenant::{Tenant, TenantFrom, Tenants};
use crate::run::drain::Drain;
use crate::run::settings::{CENTURY, MILLISECOND, MIN_LEASE, at_least, not_zero};
use crate::verify::verifier::Window;
use crate::{Clock, Keys, Provider, SetupError, Verifier};

/// The settings of a [`Receiver`] or an [`InboxReceiver`], which are checked when it starts.
///
/// Begin with [`Receiver::builder`], [`Receiver::with_key_file`] or [`Receiver::with_tenants`].
///
/// ```
/// use std::time::Duration;
/// use limbo_verify::{Limbo, MemoryStore, Receiver, Secret, Verifier};
///
/// # #[tokio::main] async fn main() -> Result<(), limbo_verify::SetupError> {
/// let receiver = Receiver::builder(Verifier::<Limbo>::new(Secret::new("whsec_example")?))
///     .max_body(256 * 1024)
///     .handler_timeout(Duration::from_secs(30))
///     .start(MemoryStore::new())
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "call `start` or `start_inbox`"]
pub struct Builder<P> {
    source: Source,
    window: Window<P>,
    max_body: usize,
    body_timeout: Duration,
    lease: Duration,
    handler_timeout: Duration,
    store_timeout: Duration,
    retention: Option<Duration>,
    challenge_reply: ChallengeReply,
}

#[derive(Debug)]
enum Source {
    Keys(Keys),
    File(PathBuf),
    Tenants(Result<Tenants, SetupError>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) lease: Duration,
    pub(super) handler_timeout: Duration,
    pub(super) store_timeout: Duration,
    pub(super) retention: Duration,
}

impl<P: Provider> Receiver<P> {
    /// Begins a receiver with the keys, window and clock of `verifier`.
    pub fn builder(verifier: Verifier<P>) -> Builder<P> {
        Builder::new(Source::Keys(verifier.keys), verifier.window)
    }

    /// Begins a receiver that follows a [key file](Keys::from_file), such as a mounted secret.
    ///
    /// A change takes effect within about a second. The file must be good at the start; after
    /// that a bad, half-written or missing one is logged and the last good keys stay.
    pub fn with_key_file(path: impl Into<PathBuf>) -> Builder<P> {
        Builder::new(Source::File(path.into()), Window::new())
    }

    /// Begins a receiver that asks `look_up` for the keys of the tenant that each request names.
    ///
    /// `Ok(None)` is refused exactly like a bad MAC, and an error is a 503. The name is unsigned
    /// text of 1 to 255 bytes with no control characters. Anyone can cause a look-up, so it
    /// should be cheap.
    ///
    /// ```
    /// use limbo_verify::receiver::{Tenant, TenantFrom};
    /// use limbo_verify::{Limbo, MemoryStore, Receiver, Secret, SetupError};
    ///
    /// async fn find(name: String) -> Result<Option<Tenant>, SetupError> {
    ///     Ok(match name.as_str() {
    ///         "acme" => Some(Tenant::new("acme", Secret::from_env("ACME_WEBHOOK_SECRET")?)),
    ///         _ => None,
    ///     })
    /// }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), SetupError> {
    /// let receiver = Receiver::<Limbo>::with_tenants(TenantFrom::Path("tenant"), find)
    ///     .start(MemoryStore::new())
    ///     .await?;
    /// # Ok(()) }
    /// ```
    pub fn with_tenants<F, Fut, E>(from: TenantFrom, look_up: F) -> Builder<P>
    where
        F: Fn(String) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<Option<Tenant>, E>> + Send + 'static,
        E: Display,
    {
        Builder::new(Source::Tenants(Tenants::new(from, look_up)), Window::new())
    }
}

impl<P: Provider> From<Verifier<P>> for Builder<P> {
    fn from(verifier: Verifier<P>) -> Self {
        Receiver::builder(verifier)
    }
}

impl<P: Provider> Builder<P> {
    fn new(source: Source, window: Window<P>) -> Self {
        Self {
            source,
            window,
            max_body: 2 * 1024 * 1024,
            body_timeout: Duration::from_secs(10),
            lease: Duration::from_secs(20),
            handler_timeout: Duration::from_secs(300),
            store_timeout: Duration::from_secs(3),
            retention: None,
            challenge_reply: ChallengeReply::default(),
        }
    }

    /// As [`Verifier::max_age`].
    pub fn max_age(mut self, limit: Duration) -> Self {
        self.window.max_age = limit;
        self
    }

    /// As [`Verifier::max_ahead`].
    pub fn max_ahead(mut self, limit: Duration) -> Self {
        self.window.max_ahead = limit;
        self
    }

    /// The clock for freshness and keys' end dates. Leases go by the store's own.
    pub fn clock(mut self, clock: Clock) -> Self {
        self.window.clock = clock;
        self
    }

    /// The largest body accepted, in bytes. The default is 2 MiB.
    pub fn max_body(mut self, bytes: usize) -> Self {
        self.max_body = bytes;
        self
    }

    /// How long a body may take to arrive. The default is 10 s.
    pub fn body_timeout(mut self, limit: Duration) -> Self {
        self.body_timeout = limit;
        self
    }

    /// How long a claim outlives a process that died. It is renewed while the handler runs. The
    /// default is 20 s, and the least is 100 ms.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.lease = lease;
        self
    }

    /// How long a handler may run before it is cancelled. The default is 5 minutes.
    pub fn handler_timeout(mut self, limit: Duration) -> Self {
        self.handler_timeout = limit;
        self
    }

    /// How long the store or the tenant look-up may be silent. The default is 3 s.
    pub fn store_timeout(mut self, limit: Duration) -> Self {
        self.store_timeout = limit;
        self
    }

    /// How long a done id is kept. It must cover the window in which a replay would verify. The
    /// default is [the provider's](Provider::RETENTION), or that window if it is longer.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// The form in which a challenge is echoed. The default is the bare value.
    pub fn challenge_reply(mut self, form: ChallengeReply) -> Self {
        self.challenge_reply = form;
        self
    }

    /// Starts a receiver that runs handlers and keeps their ids in `store`.
    pub async fn start(self, store: impl Store) -> Result<Receiver<P>, SetupError> {
        let gate = self.into_gate(false)?;
        store.prepare().await.map_err(SetupError::Store)?;
        store.group().inspect(|group| group.join(&gate.drain));
        Ok(Receiver::new(gate, store))
    }

    /// Starts a receiver that commits each event to `inbox`, for a worker to handle.
    pub async fn start_inbox(self, inbox: impl Inbox) -> Result<InboxReceiver<P>, SetupError> {
        let gate = self.into_gate(true)?;
        inbox.prepare().await.map_err(SetupError::Store)?;
        inbox.expect(P::NAME).await.map_err(SetupError::Store)?;
        inbox.group().inspect(|group| group.join(&gate.drain));
        Ok(InboxReceiver::new(gate, inbox))
    }

    fn into_gate(self, is_for_inbox: bool) -> Result<Gate<P>, SetupError> {
        not_zero("max_body", self.max_body)?;
        // Both ends of the window are inclusive and counted in whole seconds, hence one more.
        let replayable = [self.window.max_age, self.window.max_ahead]
            .into_iter()
            .fold(Duration::from_secs(1), Duration::saturating_add)
            .min(CENTURY);
        let retention = self.retention.unwrap_or(P::RETENTION.max(replayable));
        let limits = Limits {
            lease: at_least("lease", self.lease, MIN_LEASE)?,
            handler_timeout: at_least("handler_timeout", self.handler_timeout, MILLISECOND)?,
            store_timeout: at_least("store_timeout", self.store_timeout, MILLISECOND)?,
            retention: at_least("retention", retention, replayable)?,
        };
        let body_timeout = at_least("body_timeout", self.body_timeout, MILLISECOND)?;
        let work = if is_for_inbox {
            Duration::ZERO
        } else {
            limits.handler_timeout
        };
        let clock = self.window.clock.clone();
        Ok(Gate {
            keys: match self.source {
                Source::Keys(keys) => KeySource::Shared(KeyRing::new(keys, clock)?),
                Source::File(path) => KeySource::Shared(key_file::follow(P::NAME, path, clock)?),
                Source::Tenants(tenants) => KeySource::Tenants(tenants?),
            },
            window: self.window,
            reader: BodyReader::new(self.max_body, body_timeout),
            limits,
            challenge_reply: self.challenge_reply,
            keeps_odd_envelopes: is_for_inbox,
            // As long as one delivery can take: a claim, the handler, and its settlement.
            drain: Arc::new(Drain::new(work + 2 * limits.store_timeout)),
        })
    }
}
