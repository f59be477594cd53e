//! From genuine bytes to an event. A good body takes one pass; any other is read again, slowly,
//! to make what can be made of it.

mod lenient;
mod one_pass;
mod problem;
mod scalar;
mod second_pass;

use std::borrow::Cow;

use bytes::Bytes;
use jiff::Timestamp;

pub(crate) use self::problem::traced;
pub(crate) use self::scalar::{Text, Time};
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

/// An event that has an id. The rest may not fit.
#[derive(Clone)]
pub(crate) struct Parts<P: Provider> {
    pub(crate) id: String,
    pub(crate) kind: Cow<'static, str>,
    pub(crate) time: Time,
    pub(crate) meta: P::Meta,
    /// `BadPayload` here means that the envelope is at fault, and `kind` and `time` may be blank.
    pub(crate) data: Result<P::Data, Refusal>,
    /// The optional fields that did not fit, and were read as absent.
    pub(crate) absent: Vec<DecodeError>,
}

#[inline]
pub(crate) fn body<P: Provider>(body: &[u8]) -> Result<Decoded<P>, Refusal> {
    let mut parts = Parts::blank();
    match str::from_utf8(body).map(|text| one_pass::read::<P>(text, &mut parts)) {
        Ok(Ok(())) => Ok(Decoded::Event(parts)),
        _ => second_pass::read(body),
    }
}

#[inline]
fn has_time_in_body<P: Provider>() -> bool {
    matches!(P::SCHEME, Scheme::Body { .. })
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
        Some(Decoded::Event(parts)) if has_time_in_body::<P>() => {
            in_header.or(Some(parts.time.seconds()))
        }
        _ => in_header,
    }
}

impl<P: Provider> Decoded<P> {
    pub(crate) fn envelope_fault(&self) -> Option<Refusal> {
        match self {
            Self::Event(parts) => parts.envelope_fault(),
            Self::Challenge(_) => None,
        }
    }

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
            data: Err(bad_payload(P::ENVELOPE.data, MISSING)),
            absent: Vec::new(),
        })
    }

    #[inline]
    fn timestamp(&self) -> Result<Timestamp, Refusal> {
        let out_of_range =
            || bad_payload(P::ENVELOPE.time, "expected a time before the year 10000");
        self.time.timestamp().ok_or_else(out_of_range)
    }

    #[inline]
    fn envelope_fault(&self) -> Option<Refusal> {
        match &self.data {
            Err(fault @ Refusal::BadPayload(_)) => Some(fault.clone()),
            _ => None,
        }
    }

    /// Fails unless the id, type and time are all as the provider documents them.
    #[cfg(feature = "receiver")]
    #[inline]
    pub(crate) fn check_envelope(&self) -> Result<(), Refusal> {
        self.envelope_fault()
            .map_or_else(|| self.timestamp().map(drop), Err)
    }

    #[inline]
    pub(crate) fn into_event(
        self,
        body: Bytes,
        tenant: Option<String>,
    ) -> Result<Event<P>, Refusal> {
        Ok(Event {
            time: self.timestamp()?,
            data: self.data?,
            id: self.id,
            kind: self.kind,
            meta: self.meta,
            tenant,
            body,
            #[cfg(feature = "receiver")]
            handling: None,
        })
    }
}

fn bad_payload(path: &'static str, problem: impl Into<Cow<'static, str>>) -> Refusal {
    Refusal::BadPayload(DecodeError::new(path, problem))
}
