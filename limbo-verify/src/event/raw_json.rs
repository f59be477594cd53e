//! JSON kept as its text.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{Error as _, MapAccess, Unexpected, Visitor};
use serde::ser::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::decode::{self, Text};

/// JSON of a shape that the vendor does not document, kept as its text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RawJson(Box<str>);

impl RawJson {
    /// The JSON text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Decodes it into a type of your own, or a [`serde_json::Value`]. An error gives the path and
    /// the kinds of value, never a value.
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        let mut json = serde_json::Deserializer::from_str(&self.0);
        decode::traced("", &mut json, PhantomData).map_err(serde::de::Error::custom)
    }
}

impl Serialize for RawJson {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let json: &RawValue = serde_json::from_str(&self.0).map_err(S::Error::custom)?;
        json.serialize(to)
    }
}

impl<'de> Deserialize<'de> for RawJson {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        JsonText::deserialize(from).map(|json| Self(json.0.into()))
    }
}

/// A value's text, in one scan. [`RawValue`] checks the text that it is given, which makes two.
pub(super) struct JsonText<'de>(pub(super) Cow<'de, str>);

/// The name under which serde_json gives a value's text, as a map of one entry.
const RAW: &str = "$serde_json::private::RawValue";

impl<'de> Deserialize<'de> for JsonText<'de> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_newtype_struct(RAW, JsonTextVisitor)
    }
}

struct JsonTextVisitor;

impl<'de> Visitor<'de> for JsonTextVisitor {
    type Value = JsonText<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        match map.next_entry()? {
            Some((Text(name), Text(json))) if name == RAW => Ok(JsonText(json)),
            _ => Err(A::Error::invalid_type(Unexpected::Map, &self)),
        }
    }

    /// The name is not public. A serde_json that does not know it takes it for any other newtype's.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        let json: Box<str> = Box::<RawValue>::deserialize(from)?.into();
        Ok(JsonText(json.into_string().into()))
    }
}
