//! Decodes envelope and `data` together.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, Visitor};

use super::Parts;
use super::scalar::{Text, TimeSeed};
use crate::event::raw_json::JsonText;
use crate::provider::Provider;

#[inline]
pub(super) fn read<P: Provider>(text: &str, parts: &mut Parts<P>) -> serde_json::Result<()> {
    let mut json = serde_json::Deserializer::from_str(text);
    json.deserialize_map(Fill(parts))?;
    json.end()
}

/// Fills in blank parts. Once they have a type, `data` is decoded where it stands.
struct Fill<'a, P: Provider>(&'a mut Parts<P>);

impl<'de, P: Provider> Visitor<'de> for Fill<'_, P> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (names, parts) = (P::ENVELOPE, self.0);
        let [mut has_id, mut has_kind, mut has_time, mut has_data] = [false; 4];
        let mut early_data = JsonText("null".into());

        while let Some(Text(name)) = map.next_key()? {
            let name = &*name;
            let seen = if name == names.id {
                parts.id = map.next_value()?;
                &mut has_id
            } else if name == names.kind {
                parts.kind = intern::<P>(map.next_value()?);
                &mut has_kind
            } else if name == names.time {
                parts.time = map.next_value_seed(TimeSeed(names.time_format))?;
                &mut has_time
            } else if name == names.data {
                if parts.kind.is_empty() {
                    early_data = map.next_value()?;
                } else {
                    parts.data = Ok(map.next_value_seed(DataSeed::<P>::new(&parts.kind))?);
                }
                &mut has_data
            } else {
                match P::meta_field(&mut parts.meta, name) {
                    Some(field) => *field = map.next_value()?,
                    None => _ = map.next_value::<IgnoredAny>()?,
                }
                continue;
            };
            if std::mem::replace(seen, true) {
                return Err(Error::custom("an envelope field stands twice"));
            }
        }

        let whole = has_time && !parts.id.is_empty() && !parts.kind.is_empty();
        if !whole || P::CHALLENGE_TYPE == Some(&parts.kind) {
            return Err(Error::custom("not an event"));
        }
        if parts.data.is_err() {
            let mut data = serde_json::Deserializer::from_str(&early_data.0);
            let decoded = DataSeed::<P>::new(&parts.kind).deserialize(&mut data);
            parts.data = Ok(decoded.map_err(|_| Error::missing_field(names.data))?);
        }
        Ok(())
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

/// Decodes the `data` of an event of this type.
#[derive(Clone)]
pub(super) struct DataSeed<'a, P>(&'a str, PhantomData<P>);

impl<'a, P> DataSeed<'a, P> {
    #[inline]
    pub(super) fn new(kind: &'a str) -> Self {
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
