//! The rule for values that are spelt another way, for every provider: what can be read without
//! loss is read, and an optional field that still does not fit is absent.
//!
//! Numbers are read from their own digits, so no feature of serde_json changes the result.

use std::cell::Cell;
use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Error, Result};

use super::problem;
use super::scalar::whole_number;
use crate::error::DecodeError;

/// Each absent field costs another reading, and so does each level.
const MAX_ABSENT: usize = 64;
const MAX_DEPTH: u8 = 32;

/// Reads the field `name`, and adds to `absent` each optional field in it that does not fit.
pub(super) fn read<'de, S: DeserializeSeed<'de> + Clone>(
    name: &str,
    json: &'de RawValue,
    seed: S,
    absent: &mut Vec<DecodeError>,
) -> std::result::Result<S::Value, DecodeError> {
    // serde cannot go on after an error, so a misfit is noted and the reading begins again.
    let mut skipped = Vec::new();
    loop {
        let misfit = Cell::new(None);
        let from = Lenient {
            json,
            depth: 0,
            skipped: &skipped,
            misfit: &misfit,
        };
        let error = match problem::traced(name, from, seed.clone()) {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        match misfit.get() {
            Some(field) if skipped.len() < MAX_ABSENT => skipped.push(field),
            _ => return Err(error),
        }
        absent.push(error);
    }
}

/// An object's names and values as they were written, repeats included.
pub(super) struct Members<'de>(pub(super) Vec<(&'de RawValue, &'de RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        from.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> std::result::Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

pub(super) fn is_number(json: &RawValue) -> bool {
    matches!(json.get().as_bytes(), [b'-' | b'0'..=b'9', ..])
}

#[derive(Clone, Copy)]
struct Lenient<'a, 'de> {
    json: &'de RawValue,
    depth: u8,
    /// The optional values to read as absent, known by their place in the body.
    skipped: &'a [&'de RawValue],
    /// The innermost optional value around this reading's error.
    misfit: &'a Cell<Option<&'de RawValue>>,
}

impl<'de> Lenient<'_, 'de> {
    fn inner(self, json: &'de RawValue) -> Self {
        let depth = self.depth + 1;
        Self {
            json,
            depth,
            ..self
        }
    }

    fn opens_with(self, bracket: char) -> bool {
        self.depth < MAX_DEPTH && self.json.get().starts_with(bracket)
    }

    fn visit_members<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let members = Members::deserialize(self.json)?.0.into_iter();
        let members = members.map(|(name, value)| (self.inner(name), self.inner(value)));
        MapDeserializer::new(members).deserialize_any(visitor)
    }

    fn visit_integer<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let text = self.json.get();
        let (number, found) = match text.as_bytes() {
            [b'"', ..] => (
                whole_number(&String::deserialize(self.json)?),
                Unexpected::Other("string"),
            ),
            [b'{', ..] => (None, Unexpected::Map),
            [b'[', ..] => (None, Unexpected::Seq),
            [b'n', ..] => (None, Unexpected::Other("null")),
            [b't' | b'f', ..] => (None, Unexpected::Other("boolean")),
            _ if text.contains(['.', 'e', 'E']) => {
                (whole_number(text), Unexpected::Other("floating point"))
            }
            _ => (whole_number(text), Unexpected::Other("a larger one")),
        };
        match number.map(|number| (u64::try_from(number), i64::try_from(number))) {
            Some((Ok(number), _)) => visitor.visit_u64(number),
            Some((_, Ok(number))) => visitor.visit_i64(number),
            _ => Err(Error::invalid_type(found, &"a 64-bit integer")),
        }
    }
}

impl<'de> IntoDeserializer<'de, Error> for Lenient<'_, 'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.visit_integer(visitor)
        }
    )*};
}

macro_rules! unchanged {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value> {
            self.json.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient<'_, 'de> {
    type Error = Error;

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if is_number(self.json) {
            return visitor.visit_borrowed_str(self.json.get());
        }
        self.json.deserialize_str(visitor)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let is_this = |json: &&RawValue| std::ptr::eq(*json, self.json);
        if self.json.get() == "null" || self.skipped.iter().any(is_this) {
            return visitor.visit_none();
        }
        let note = |_: &Error| self.misfit.set(self.misfit.get().or(Some(self.json)));
        visitor.visit_some(self).inspect_err(note)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.opens_with('{') {
            return self.visit_members(visitor);
        }
        // PHP writes an empty map as `[]`.
        if <[(); 0]>::deserialize(self.json).is_ok() {
            return visitor.visit_map(MapDeserializer::new(std::iter::empty::<(Self, Self)>()));
        }
        self.json.deserialize_map(visitor)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !self.opens_with('[') {
            return self.json.deserialize_seq(visitor);
        }
        let items = Vec::deserialize(self.json)?.into_iter();
        SeqDeserializer::new(items.map(|item| self.inner(item))).deserialize_any(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value> {
        // No Rust type has such a name: it is how `RawValue` asks serde_json for the text.
        if name.starts_with('$') {
            return self.json.deserialize_newtype_struct(name, visitor);
        }
        visitor.visit_newtype_struct(self)
    }

    integers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    unchanged! {
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool()
        deserialize_i128() deserialize_u128() deserialize_f32() deserialize_f64()
        deserialize_char() deserialize_bytes() deserialize_byte_buf() deserialize_unit()
        deserialize_unit_struct(name: &'static str)
        deserialize_tuple(length: usize)
        deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}
