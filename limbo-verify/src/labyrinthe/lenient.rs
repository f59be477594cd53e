//! The loose forms that PHP gives Labyrinthe's fields.

use std::collections::HashMap;
use std::fmt;

use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use super::MessageStatus;
use crate::event::decode::Integer;

type Counts = HashMap<MessageStatus, i64>;

pub(super) fn integer<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    Integer::deserialize(from).map(|integer| integer.0)
}

pub(super) fn optional_integer<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Option<i64>, D::Error> {
    Ok(Option::<Integer>::deserialize(from)?.map(|integer| integer.0))
}

/// A map of counts, which is `[]` or `null` when empty.
pub(super) fn counts<'de, D: Deserializer<'de>>(from: D) -> Result<Counts, D::Error> {
    from.deserialize_any(CountsVisitor)
}

struct CountsVisitor;

impl<'de> Visitor<'de> for CountsVisitor {
    type Value = Counts;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of counts")
    }

    fn visit_unit<E: Error>(self) -> Result<Counts, E> {
        Ok(Counts::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Counts, A::Error> {
        match list.next_element::<IgnoredAny>()? {
            None => Ok(Counts::new()),
            Some(_) => Err(Error::invalid_type(Unexpected::Seq, &self)),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Counts, A::Error> {
        let mut counts = Counts::new();
        while let Some((status, Integer(count))) = map.next_entry()? {
            counts.insert(status, count);
        }
        Ok(counts)
    }
}
