//! Events, and decoding them. Needs no runtime.

pub(crate) mod decode;
pub mod record;
pub(crate) mod text_enum;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use jiff::Timestamp;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;

use crate::error::Refusal;
use crate::provider::{Provider, TimeFormat};

/// A decoded event from provider `P`.
///
/// It serialises to the vendor's shape, less the fields that this version does not know. Those
/// are still in [`body`](Self::body).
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

impl<P: Provider> Serialize for Event<P> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(bound = "")]
        struct Wire<'a, P: Provider> {
            #[serde(flatten, serialize_with = "serialize_envelope")]
            envelope: &'a Event<P>,
            #[serde(flatten)]
            meta: &'a P::Meta,
            #[serde(flatten)]
            data: BTreeMap<&'a str, &'a P::Data>,
        }
        let wire = Wire {
            envelope: self,
            meta: &self.meta,
            data: [(P::ENVELOPE.data, &self.data)].into(),
        };
        wire.serialize(serializer)
    }
}

fn serialize_envelope<P: Provider, S: Serializer>(
    event: &Event<P>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    let (names, time) = (P::ENVELOPE, event.time);
    let mut map = serializer.serialize_map(Some(3))?;
    map.serialize_entry(names.id, &event.id)?;
    map.serialize_entry(names.kind, &event.kind)?;
    map.serialize_key(names.time)?;
    match names.time_format {
        TimeFormat::UnixSeconds => map.serialize_value(&time.as_second())?,
        TimeFormat::Rfc3339Millis if time.subsec_nanosecond() % 1_000_000 == 0 => {
            map.serialize_value(&format_args!("{time:.3}"))?;
        }
        TimeFormat::Rfc3339 | TimeFormat::Rfc3339Millis => map.serialize_value(&time)?,
    }
    map.end()
}

/// JSON of a shape that the vendor does not document, kept as its text.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RawJson(Box<RawValue>);

impl RawJson {
    /// The JSON text.
    pub fn as_str(&self) -> &str {
        self.0.get()
    }

    /// Decodes it into a type of your own, or a [`serde_json::Value`]. An error gives the path and
    /// the kinds of value, never a value.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        decode::traced("", &*self.0, std::marker::PhantomData).map_err(serde::de::Error::custom)
    }
}

impl PartialEq for RawJson {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for RawJson {}

impl fmt::Debug for RawJson {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RawJson").field(&self.as_str()).finish()
    }
}
