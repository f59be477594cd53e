//! The four calls of a `Store`, as requests.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use limbo_verify::receiver::{Claim, EventKey, Token, async_trait};

use super::lane::{Lane, Request};
use super::{Fault, Link, StoredKey, check_name, millis};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Also acquired when this token already holds the lease, so that it can be sent again.
    Claim,
    /// Answers `Acquired` if the lease was renewed.
    Renew,
    Complete,
    Release,
}

pub(crate) struct IdRequest {
    pub(crate) action: Action,
    pub(crate) key: StoredKey,
    /// A done mark has none.
    pub(crate) token: Option<i64>,
    pub(crate) millis: i64,
}

#[async_trait]
pub(crate) trait IdSession: Send {
    async fn apply(&mut self, batch: &[IdRequest]) -> Result<Vec<Claim>, Fault>;

    async fn sweep(&mut self) -> Result<bool, Fault>;
}

impl Request for IdRequest {
    type Session = dyn IdSession;
    type Reply = Claim;

    fn bytes(&self) -> usize {
        self.key.as_bytes().len()
    }

    fn send<'a>(
        session: &'a mut Self::Session,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<Vec<Claim>, Fault>> {
        session.apply(batch)
    }

    fn sweep(session: &mut Self::Session) -> BoxFuture<'_, Result<bool, Fault>> {
        session.sweep()
    }
}

/// One endpoint's ids in some backend.
#[derive(Clone)]
pub(crate) struct Ids {
    name: Arc<str>,
    lane: Arc<Lane<IdRequest>>,
}

impl Ids {
    pub(crate) fn new(name: &str, link: Link<dyn IdSession>) -> Self {
        Self {
            name: name.into(),
            lane: Arc::new(Lane::new(link)),
        }
    }

    pub(crate) async fn prepare(&self) -> Result<(), Error> {
        check_name(&self.name)?;
        self.lane.prepare().await
    }

    pub(crate) fn key(&self, key: EventKey<'_>) -> StoredKey {
        StoredKey::new(&self.name, key)
    }

    pub(crate) async fn ask(
        &self,
        action: Action,
        key: EventKey<'_>,
        token: Option<Token>,
        span: Duration,
    ) -> Result<Claim, Error> {
        let request = IdRequest {
            action,
            key: self.key(key),
            token: token.map(|token| token.get().cast_signed()),
            millis: millis(span).max(1),
        };
        self.lane.ask(request).await
    }
}

impl fmt::Debug for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ids").field(&self.name).finish()
    }
}

/// Implements `Store` for a type with a field `ids: Ids`.
macro_rules! store_by_ids {
    ($store:ty) => {
        const _: () = {
            use std::time::Duration;

            use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};
            use $crate::driver::Action;

            #[async_trait]
            impl Store for $store {
                async fn prepare(&self) -> Result<(), StoreError> {
                    Ok(self.ids.prepare().await?)
                }

                async fn claim(
                    &self,
                    key: EventKey<'_>,
                    token: Token,
                    lease: Duration,
                ) -> Result<Claim, StoreError> {
                    Ok(self.ids.ask(Action::Claim, key, Some(token), lease).await?)
                }

                async fn renew(
                    &self,
                    key: EventKey<'_>,
                    token: Token,
                    lease: Duration,
                ) -> Result<bool, StoreError> {
                    let renewal = self.ids.ask(Action::Renew, key, Some(token), lease);
                    Ok(renewal.await? == Claim::Acquired)
                }

                async fn complete(
                    &self,
                    key: EventKey<'_>,
                    retention: Duration,
                ) -> Result<(), StoreError> {
                    self.ids.ask(Action::Complete, key, None, retention).await?;
                    Ok(())
                }

                async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
                    self.ids
                        .ask(Action::Release, key, Some(token), Duration::ZERO)
                        .await?;
                    Ok(())
                }
            }
        };
    };
}
pub(crate) use store_by_ids;
