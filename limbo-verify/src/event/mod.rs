//! Events, and decoding them. Needs no runtime.

pub(crate) mod decode;
mod queued;
mod raw_json;
pub mod record;
pub(crate) mod text_enum;

use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;
use jiff::Timestamp;

pub use self::queued::Queued;
pub use self::raw_json::RawJson;
use crate::error::Refusal;
use crate::provider::Provider;

/// A decoded event from provider `P`.
///
/// It serialises to the vendor's shape, less the fields that this version does not know. Those
/// are still in [`body`](Self::body), which [`Queued`] keeps. An event with a tenant adds that
/// whole form under `limbo_verify`, and is read back from it.
///
/// Events are equal if their public fields are, `body` aside.
#[derive(Clone)]
#[non_exhaustive]
pub struct Event<P: Provider> {
    /// The signed id, the same in every attempt. Never empty.
    pub id: String,
    /// The type, as the vendor names it.
    pub kind: Cow<'static, str>,
    /// The time in the envelope.
    pub time: Timestamp,
    /// The envelope's other fields.
    pub meta: P::Meta,
    /// What happened.
    pub data: P::Data,
    /// Whose event it is, in a receiver that has tenants.
    pub tenant: Option<String>,
    /// The bytes that were signed.
    pub body: Bytes,
    #[cfg(feature = "receiver")]
    pub(crate) handling: Option<std::sync::Arc<crate::run::handling::Handling>>,
}

impl<P: Provider> Event<P> {
    /// Decodes bytes **without checking them**: for a body that was verified before it was
    /// stored, or that came from the vendor's own API.
    ///
    /// ```
    /// use limbo_verify::{Event, Labyrinthe};
    ///
    /// let saved = r#"{"id":"7","event":"test.ping","data":{},"timestamp":1900000000}"#;
    /// assert_eq!(Event::<Labyrinthe>::from_trusted(saved)?.kind, "test.ping");
    /// # Ok::<(), limbo_verify::Refusal>(())
    /// ```
    pub fn from_trusted(body: impl Into<Bytes>) -> Result<Self, Refusal> {
        let body = body.into();
        decode::body::<P>(&body)?.into_event(body)
    }

    /// Whether this version knows the event's type.
    pub fn is_known(&self) -> bool {
        P::EVENT_TYPES.contains(&&*self.kind)
    }
}

impl<P: Provider> fmt::Debug for Event<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Event")
            .field("id", &self.id)
            .field("kind", &self.kind)
            .field("time", &self.time)
            .field("meta", &self.meta)
            .field("data", &self.data)
            .field("tenant", &self.tenant)
            .finish_non_exhaustive()
    }
}

impl<P: Provider<Data: PartialEq, Meta: PartialEq>> PartialEq for Event<P> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
            && self.kind == other.kind
            && self.time == other.time
            && self.meta == other.meta
            && self.data == other.data
            && self.tenant == other.tenant
    }
}

impl<P: Provider<Data: Eq, Meta: Eq>> Eq for Event<P> {}
