//! From genuine bytes to an event. A good body takes one pass; any other is read again, slowly,
//! to say what is wrong with it.

mod explain;
mod one_pass;
mod scalar;

use std::borrow::Cow;

use bytes::Bytes;
use jiff::Timestamp;

pub(crate) use self::scalar::{Integer, Text, Time};
use crate::error::{DecodeError, Refusal};
use crate::event::Event;
use crate::provider::Provider;
use crate::verify::signature::Scheme;

const MISSING: &str = "the field is missing";

#[derive(Clone)]
pub(crate) enum Decoded<P: Provider> {
    Challenge(String),
    /// Boxed and filled in place: moving it from step to step cost more than the allocation.
    Event(Box<Parts<P>>),
}

/// An envelope that is whole, around data that may not be.
#[derive(Clone)]
pub(crate) struct Parts<P: Provider> {
    pub(crate) id: String,
    pub(crate) kind: Cow<'static, str>,
    pub(crate) time: Time,
    pub(crate) meta: P::Meta,
    pub(crate) data: Result<P::Data, DecodeError>,
}

#[inline]
pub(crate) fn body<P: Provider>(body: &[u8]) -> Result<Decoded<P>, Refusal> {
    let Ok(text) = str::from_utf8(body) else {
        return Err(bad_payload(
            ".",
            "expected JSON, found bytes that are not UTF-8",
        ));
    };
    let mut parts = Parts::blank();
    match one_pass::read::<P>(text, &mut parts) {
        Ok(()) => Ok(Decoded::Event(parts)),
        Err(_) => explain::read(text),
    }
}

/// The time that freshness goes by: the header's, or the body's where the scheme has none there.
/// A challenge has none.
#[inline]
pub(crate) fn signed_time<P: Provider>(
    in_header: Option<i64>,
    body: Option<&Decoded<P>>,
) -> Option<i64> {
    match body {
        Some(Decoded::Challenge(_)) => None,
        Some(Decoded::Event(parts)) if matches!(P::SCHEME, Scheme::Body { .. }) => {
            in_header.or(Some(parts.time.seconds()))
        }
        _ => in_header,
    }
}

impl<P: Provider> Decoded<P> {
    #[inline]
    pub(crate) fn into_event(self, body: Bytes) -> Result<Event<P>, Refusal> {
        match self {
            Self::Event(parts) => parts.into_event(body, None),
            Self::Challenge(_) => Err(bad_payload(
                P::ENVELOPE.kind,
                "expected an event, found a challenge, which is to be echoed",
            )),
        }
    }
}

impl<P: Provider> Parts<P> {
    #[inline]
    fn blank() -> Box<Self> {
        Box::new(Self {
            id: String::new(),
            kind: Cow::Borrowed(""),
            time: Time::Seconds(0),
            meta: P::Meta::default(),
            data: Err(DecodeError::new(P::ENVELOPE.data, MISSING)),
        })
    }

    #[inline]
    pub(crate) fn timestamp(&self) -> Result<Timestamp, Refusal> {
        let out_of_range =
            || bad_payload(P::ENVELOPE.time, "expected a time before the year 10000");
        self.time.timestamp().ok_or_else(out_of_range)
    }

    #[inline]
    pub(crate) fn into_event(
        self,
        body: Bytes,
        tenant: Option<String>,
    ) -> Result<Event<P>, Refusal> {
        Ok(Event {
            time: self.timestamp()?,
            data: self.data.map_err(Refusal::BadEventData)?,
            id: self.id,
            kind: self.kind,
            meta: self.meta,
            tenant,
            body,
        })
    }
}

fn bad_payload(path: &'static str, problem: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::BadPayload(DecodeError::new(path, problem))
}
