use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;

use super::store::EventKey;
use crate::event::decode::Parts;
use crate::record::{Change, Current};
use crate::run::handling::Handling;
use crate::{Event, Provider, Refusal};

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
    pub(crate) change: Option<Arc<Change>>,
    pub(crate) handling: Option<Arc<Handling>>,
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
        Self::from_parts(provider, tenant, id, kind.into(), body)
    }

    #[inline]
    pub(crate) fn from_parts(
        provider: &'static str,
        tenant: Option<String>,
        id: String,
        kind: Cow<'static, str>,
        body: Bytes,
    ) -> Self {
        Self {
            provider,
            id,
            kind,
            tenant,
            body,
            change: None,
            handling: None,
        }
    }

    /// As [`Event::attempt`].
    pub fn attempt(&self) -> u32 {
        self.handling().and_then(|run| run.attempt).unwrap_or(1)
    }

    /// As [`Event::replay`].
    pub fn replay(&self) -> u32 {
        self.handling().map_or(0, |run| run.replay)
    }

    /// As [`Event::current`], with the status as text.
    pub fn current(&self) -> Option<Current> {
        self.handling()?.current.clone()
    }

    /// For an [`Inbox`](super::Inbox): what the event that it is given says of its record.
    pub fn change(&self) -> Option<&Change> {
        self.change.as_deref()
    }

    pub(crate) fn handling(&self) -> Option<&Handling> {
        self.handling.as_deref()
    }

    pub(crate) fn decode<P: Provider>(&self) -> Result<Event<P>, Refusal> {
        let mut event = Event::from_trusted(self.body.clone())?;
        (event.tenant, event.handling) = (self.tenant.clone(), self.handling.clone());
        Ok(event)
    }

    /// As [`decode`](Self::decode), where the body has been read already.
    #[inline]
    pub(crate) fn with_parts<P: Provider>(&self, parts: Parts<P>) -> Result<Event<P>, Refusal> {
        let mut event = parts.into_event(self.body.clone(), self.tenant.clone())?;
        event.handling = self.handling.clone();
        Ok(event)
    }

    /// The key that it is deduplicated by.
    pub fn event_key(&self) -> EventKey<'_> {
        EventKey::new(self.provider, self.tenant.as_deref(), &self.id)
    }
}

impl<P: Provider> Event<P> {
    /// The key that it is deduplicated by.
    pub fn event_key(&self) -> EventKey<'_> {
        EventKey::new(P::NAME, self.tenant.as_deref(), &self.id)
    }

    pub(crate) fn to_raw(&self) -> RawEvent {
        let (id, kind) = (self.id.clone(), self.kind.clone());
        RawEvent::from_parts(P::NAME, self.tenant.clone(), id, kind, self.body.clone())
    }
}

impl<P: Provider> From<&Event<P>> for RawEvent {
    fn from(event: &Event<P>) -> Self {
        Self {
            change: P::change(event).map(Arc::new),
            handling: event.handling.clone(),
            ..event.to_raw()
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
