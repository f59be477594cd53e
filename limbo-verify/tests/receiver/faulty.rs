//! A store that can be made to fail or fall silent, and that takes the durable stores' path.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use limbo_verify::MemoryStore;
use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};

#[derive(Clone, Copy, Default)]
pub(crate) enum Health {
    #[default]
    Up,
    Down,
    Silent,
    /// Takes a claim, but its answer never comes.
    LosingAnswers,
    RefusingMarks,
}

#[derive(Clone, Default)]
pub(crate) struct Faulty {
    pub(crate) ids: MemoryStore,
    health: Arc<Mutex<Health>>,
    calls: Arc<AtomicUsize>,
}

impl Faulty {
    pub(crate) fn set(&self, health: Health) {
        *self.health.lock().unwrap() = health;
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.load(SeqCst)
    }

    pub(crate) async fn reach(&self) -> Result<Health, StoreError> {
        self.calls.fetch_add(1, SeqCst);
        let health = *self.health.lock().unwrap();
        match health {
            Health::Down => Err("connection refused".into()),
            Health::Silent => std::future::pending().await,
            _ => Ok(health),
        }
    }
}

#[async_trait]
impl Store for Faulty {
    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError> {
        let health = self.reach().await?;
        let claim = self.ids.claim(key, token, lease).await;
        match health {
            Health::LosingAnswers => std::future::pending().await,
            _ => claim,
        }
    }

    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError> {
        self.reach().await?;
        self.ids.renew(key, token, lease).await
    }

    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError> {
        match self.reach().await? {
            Health::RefusingMarks => Err("disk full".into()),
            _ => self.ids.complete(key, retention).await,
        }
    }

    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
        self.reach().await?;
        self.ids.release(key, token).await
    }
}
