//! Writing an event out, and reading it back from a queue.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};
use serde_json::value::RawValue;

use super::Event;
use crate::provider::{Provider, TimeFormat};

/// An event that serialises whole, in any serde format: as its provider, tenant and signed bytes.
///
/// Reading one decodes those bytes again and **checks no signature**, so it is only for a queue
/// that you alone write to.
///
/// ```
/// use limbo_verify::{Event, Labyrinthe, Queued};
///
/// let body = r#"{"id":"7","event":"test.ping","timestamp":1900000000,"new":true}"#;
/// let message = serde_json::to_vec(&Queued(Event::<Labyrinthe>::from_trusted(body)?))?;
/// let Queued::<Labyrinthe>(event) = serde_json::from_slice(&message)?;
/// assert_eq!(event.body, body);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Queued<P: Provider>(pub Event<P>);

#[derive(Serialize, Deserialize)]
struct Whole<'a> {
    provider: Cow<'a, str>,
    tenant: Option<Cow<'a, str>>,
    body: Cow<'a, str>,
}

impl<'a> Whole<'a> {
    fn of<P: Provider, E: ser::Error>(event: &'a Event<P>) -> Result<Self, E> {
        Ok(Self {
            provider: P::NAME.into(),
            tenant: event.tenant.as_deref().map(Cow::Borrowed),
            body: str::from_utf8(&event.body).map_err(E::custom)?.into(),
        })
    }

    fn into_event<P: Provider, E: de::Error>(self) -> Result<Event<P>, E> {
        if self.provider != P::NAME {
            let found = de::Unexpected::Str(&self.provider);
            return Err(E::invalid_value(found, &P::NAME));
        }
        let mut event = Event::from_trusted(self.body.into_owned()).map_err(E::custom)?;
        event.tenant = self.tenant.map(Cow::into_owned);
        Ok(event)
    }
}

impl<P: Provider> Serialize for Queued<P> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Whole::of(&self.0)?.serialize(serializer)
    }
}

impl<'de, P: Provider> Deserialize<'de> for Queued<P> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Whole::deserialize(from)?.into_event().map(Self)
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
            #[serde(skip_serializing_if = "Option::is_none")]
            limbo_verify: Option<Whole<'a>>,
        }
        let whole = self.tenant.is_some().then(|| Whole::of(self));
        let wire = Wire {
            envelope: self,
            meta: &self.meta,
            data: [(P::ENVELOPE.data, &self.data)].into(),
            limbo_verify: whole.transpose()?,
        };
        wire.serialize(serializer)
    }
}

/// Reads the JSON that an event serialised to, and **checks no signature**: never use it on a
/// request's body. For another format, or inside a tagged enum, use [`Queued`].
impl<'de, P: Provider> Deserialize<'de> for Event<P> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Wire {
            limbo_verify: Option<Whole<'static>>,
        }
        let json: Box<str> = <Box<RawValue>>::deserialize(from)?.into();
        let wire: Wire = serde_json::from_str(&json).map_err(de::Error::custom)?;
        match wire.limbo_verify {
            Some(whole) => whole.into_event(),
            None => Self::from_trusted(json.into_string()).map_err(de::Error::custom),
        }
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
