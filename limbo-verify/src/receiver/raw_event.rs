use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use super::store::EventKey;
use crate::{Event, Provider};

/// A genuine event as its bytes, whether or not its `data` decodes.
#[derive(Clone)]
#[non_exhaustive]
pub struct RawEvent {
    /// The provider's [name](Provider::NAME).
    pub provider: &'static str,
    /// The signed id.
    pub id: String,
    /// The type, as the vendor names it.
    pub kind: Cow<'static, str>,
    /// Whose event it is, in a receiver that has tenants.
    pub tenant: Option<String>,
    /// The bytes that were signed.
    pub body: Bytes,
}

impl RawEvent {
    /// Puts an event together from trusted parts, such as an [`Inbox`](super::Inbox) stored.
    pub fn new(
        provider: &'static str,
        tenant: Option<String>,
        id: String,
        kind: String,
        body: Bytes,
    ) -> Self {
        Self {
            provider,
            id,
            kind: kind.into(),
            tenant,
            body,
        }
    }

    /// The key that it is deduplicated by.
    pub fn key(&self) -> EventKey<'_> {
        EventKey::new(self.provider, self.tenant.as_deref(), &self.id)
    }
}

impl<P: Provider> Event<P> {
    /// The key that it is deduplicated by.
    pub fn key(&self) -> EventKey<'_> {
        EventKey::new(P::NAME, self.tenant.as_deref(), &self.id)
    }
}

impl<P: Provider> From<&Event<P>> for RawEvent {
    fn from(event: &Event<P>) -> Self {
        Self {
            provider: P::NAME,
            id: event.id.clone(),
            kind: event.kind.clone(),
            tenant: event.tenant.clone(),
            body: event.body.clone(),
        }
    }
}

impl fmt::Debug for RawEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RawEvent")
            .field("provider", &self.provider)
            .field("id", &self.id)
            .field("kind", &self.kind)
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}
