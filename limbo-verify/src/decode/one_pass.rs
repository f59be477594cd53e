//! Decodes envelope and `data` together.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Parts;
use super::scalar::{Text, TimeSeed};
use crate::provider::Provider;

#[inline]
pub(super) fn read<P: Provider>(text: &str) -> serde_json::Result<Parts<P>> {
    let mut json = serde_json::Deserializer::from_str(text);
    let parts = json.deserialize_map(EventVisitor::new(None))?;
    json.end()?;
    Ok(parts)
}

pub(super) struct EventVisitor<'a, P> {
    /// The type, if an earlier pass found it.
    kind: Option<&'a str>,
    provider: PhantomData<P>,
}

impl<'a, P> EventVisitor<'a, P> {
    pub(super) fn new(kind: Option<&'a str>) -> Self {
        Self {
            kind,
            provider: PhantomData,
        }
    }
}

impl<'de, P: Provider> Visitor<'de> for EventVisitor<'_, P> {
    type Value = Parts<P>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parts<P>, A::Error> {
        let names = P::ENVELOPE;
        let (mut id, mut kind, mut time) = (None::<String>, None::<Cow<'static, str>>, None);
        let (mut data, mut early_data) = (None, None::<&RawValue>);
        let mut meta = P::Meta::default();

        while let Some(Text(name)) = map.next_key()? {
            let name = &*name;
            let repeated = if name == names.id {
                id.replace(map.next_value()?).is_some()
            } else if name == names.kind {
                kind.replace(intern::<P>(map.next_value()?)).is_some()
            } else if name == names.time {
                let seed = TimeSeed(names.time_format);
                time.replace(map.next_value_seed(seed)?).is_some()
            } else if name == "data" {
                let repeated = data.is_some() || early_data.is_some();
                match self.kind.or(kind.as_deref()) {
                    Some(kind) => data = Some(map.next_value_seed(DataSeed::<P>::new(kind))?),
                    None => early_data = Some(map.next_value()?),
                }
                repeated
            } else if let Some(field) = P::meta_field(&mut meta, name) {
                *field = map.next_value()?;
                false
            } else {
                map.next_value::<IgnoredAny>()?;
                false
            };
            if repeated {
                return Err(Error::custom("an envelope field stands twice"));
            }
        }

        let (Some(id), Some(kind), Some(time)) = (id, kind, time) else {
            return Err(Error::custom("an envelope field is missing"));
        };
        if id.is_empty() || kind.is_empty() || P::CHALLENGE_TYPE == Some(&kind) {
            return Err(Error::custom("not an event"));
        }
        let data = match data {
            Some(data) => data,
            None => P::decode_data(&kind, early_data.unwrap_or(RawValue::NULL))
                .map_err(|_| Error::missing_field("data"))?,
        };
        Ok(Parts {
            id,
            kind,
            time,
            content: Ok((meta, data)),
        })
    }
}

/// Spares a known type its allocation.
#[inline]
fn intern<P: Provider>(Text(kind): Text<'_>) -> Cow<'static, str> {
    match P::EVENT_TYPES.iter().find(|known| **known == kind) {
        Some(known) => Cow::Borrowed(known),
        None => Cow::Owned(kind.into_owned()),
    }
}

struct DataSeed<'a, P>(&'a str, PhantomData<P>);

impl<'a, P> DataSeed<'a, P> {
    fn new(kind: &'a str) -> Self {
        Self(kind, PhantomData)
    }
}

impl<'de, P: Provider> DeserializeSeed<'de> for DataSeed<'_, P> {
    type Value = P::Data;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, data: D) -> Result<P::Data, D::Error> {
        P::decode_data(self.0, data)
    }
}
