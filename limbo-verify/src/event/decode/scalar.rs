//! Text, integers and times in the forms that vendors send.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::de::{DeserializeSeed, Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

use crate::provider::TimeFormat;

/// A string, borrowed from the body unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// An integer that may also come as a whole float or a string of digits.
pub(crate) struct Integer(pub(crate) i64);

impl<'de> Deserialize<'de> for Integer {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(IntegerVisitor).map(Self)
    }
}

struct IntegerVisitor;

impl Visitor<'_> for IntegerVisitor {
    type Value = i64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a 64-bit integer")
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<i64, E> {
        Ok(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<i64, E> {
        i64::try_from(value).map_err(|_| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<i64, E> {
        // From 2^53 on, the float may no longer be the number that was written.
        if value.fract() == 0.0 && value.abs() < 9_007_199_254_740_992.0 {
            return Ok(value as i64);
        }
        Err(E::invalid_value(Unexpected::Float(value), &self))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<i64, E> {
        text.parse()
            .map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}

/// An envelope's time. Seconds beyond the calendar are kept, to be refused as too old or too new.
#[derive(Clone, Copy)]
pub(crate) enum Time {
    Calendar(Timestamp),
    Seconds(i64),
}

impl Time {
    #[inline]
    pub(crate) fn seconds(self) -> i64 {
        match self {
            Self::Calendar(time) => time.as_second(),
            Self::Seconds(seconds) => seconds,
        }
    }

    #[inline]
    pub(super) fn timestamp(self) -> Option<Timestamp> {
        match self {
            Self::Calendar(time) => Some(time),
            Self::Seconds(seconds) => Timestamp::from_second(seconds).ok(),
        }
    }
}

pub(super) struct TimeSeed(pub(super) TimeFormat);

impl<'de> DeserializeSeed<'de> for TimeSeed {
    type Value = Time;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Time, D::Error> {
        if self.0 == TimeFormat::UnixSeconds {
            return Integer::deserialize(from).map(|seconds| Time::Seconds(seconds.0));
        }
        let Text(text) = Text::deserialize(from)?;
        text.parse()
            .map(Time::Calendar)
            .map_err(|_| Error::invalid_value(Unexpected::Str(&text), &"an RFC 3339 time"))
    }
}
