//! Text, integers and times in the forms that vendors send.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::de::{DeserializeSeed, Error, Unexpected};
use serde::{Deserialize, Deserializer};

use crate::provider::TimeFormat;

/// A string, borrowed from the body unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub(crate) Cow<'a, str>);

/// The integer that `text` spells, as digits or as a whole float. Nothing is rounded.
pub(super) fn whole_number(text: &str) -> Option<i128> {
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    // From 2^53 on, the sender's float may no longer be the number that it was given.
    let float: f64 = text.parse().ok()?;
    if float.fract() != 0.0 || float.abs() >= 9_007_199_254_740_992.0 {
        return None;
    }
    // Parsing drops a fraction that is too small for a float, so the digits must agree too.
    let significant = |text: &str| {
        text.replace(['+', '-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    let (number, mantissa) = (float as i128, text.split(['e', 'E']).next()?);
    (significant(mantissa) == significant(&number.to_string())).then_some(number)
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

#[derive(Clone)]
pub(super) struct TimeSeed(pub(super) TimeFormat);

impl<'de> DeserializeSeed<'de> for TimeSeed {
    type Value = Time;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Time, D::Error> {
        if self.0 == TimeFormat::UnixSeconds {
            return i64::deserialize(from).map(Time::Seconds);
        }
        let Text(text) = Text::deserialize(from)?;
        text.parse()
            .map(Time::Calendar)
            .map_err(|_| Error::invalid_value(Unexpected::Str(&text), &"an RFC 3339 time"))
    }
}
