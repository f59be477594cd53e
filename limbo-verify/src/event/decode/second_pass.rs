//! The slow read of a body that one pass could not decode: a challenge, a value spelt another
//! way, or a fault to be named. It fails only for want of an id, or of the time that freshness
//! rests on. Any other fault stays in the parts, so that an inbox can still keep the event.

use std::borrow::Cow;
use std::marker::PhantomData;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::lenient::{self, Members, is_number};
use super::one_pass::DataSeed;
use super::problem::describe;
use super::scalar::TimeSeed;
use super::{Decoded, MISSING, Parts, bad_payload, has_time_in_body};
use crate::error::{DecodeError, Refusal};
use crate::provider::Provider;

#[cold]
pub(super) fn read<P: Provider>(body: &[u8]) -> Result<Decoded<P>, Refusal> {
    let text = String::from_utf8_lossy(body);
    let json = text.trim_start_matches('\u{feff}');
    let found = match text {
        Cow::Owned(_) => "bytes that are not UTF-8",
        Cow::Borrowed(text) if text.len() > json.len() => "a byte-order mark",
        Cow::Borrowed(_) => return read_json(json),
    };
    let fault = bad_payload(".", format!("expected JSON, found {found}"));
    match read_json(json) {
        // An id that lost a byte could be taken for another event's.
        Ok(Decoded::Event(mut parts)) if !parts.id.contains('\u{fffd}') => {
            parts.data = Err(fault);
            Ok(Decoded::Event(parts))
        }
        _ => Err(fault),
    }
}

fn read_json<P: Provider>(json: &str) -> Result<Decoded<P>, Refusal> {
    let names = P::ENVELOPE;
    let fields = Fields::parse(json)?;
    let kind = fields.text(names.kind);
    if matches!(&kind, Ok(kind) if P::CHALLENGE_TYPE == Some(kind)) {
        return fields.challenge(names.data).map(Decoded::Challenge);
    }

    let mut parts = Parts::<P>::blank();
    let mut fault = None;
    match kind {
        Ok(kind) => parts.kind = kind.into(),
        Err(refusal) => fault = Some(refusal),
    }
    parts.id = fields.text(names.id).or_else(|refusal| {
        fault.get_or_insert(refusal.clone());
        let written = fields.get(names.id).ok().filter(|id| is_odd_id(id));
        written.map(|id| id.get().to_owned()).ok_or(refusal)
    })?;
    let time = fields.get(names.time).and_then(|time| {
        let seed = TimeSeed(names.time_format);
        lenient::read(names.time, time, seed, &mut parts.absent).map_err(Refusal::BadPayload)
    });
    match time {
        Ok(time) => parts.time = time,
        Err(refusal) if has_time_in_body::<P>() => return Err(refusal),
        Err(refusal) => _ = fault.get_or_insert(refusal),
    }
    let stands_twice = |name| fields.all(name).count() > 1;
    if [names.id, names.kind, names.time, names.data].map(stands_twice) != [false; 4] {
        fault.get_or_insert(bad_payload(".", "an envelope field stands twice"));
    }

    parts.data = match fault {
        Some(fault) => Err(fault),
        None => read_content(&fields, &mut parts).map_err(Refusal::BadEventData),
    };
    Ok(Decoded::Event(parts))
}

/// A number, or text with half a character in it. Either is known by how it was written.
fn is_odd_id(id: &RawValue) -> bool {
    is_number(id) || (id.get().starts_with('"') && id.get().len() > 2)
}

/// Fills in `meta`, and decodes `data`.
fn read_content<P: Provider>(
    fields: &Fields<'_>,
    parts: &mut Parts<P>,
) -> Result<P::Data, DecodeError> {
    for (name, value) in &fields.0 {
        if let Some(field) = P::meta_field(&mut parts.meta, name) {
            *field = lenient::read(name, &mend(name, value)?, PhantomData, &mut parts.absent)?;
        }
    }
    let (name, seed) = (P::ENVELOPE.data, DataSeed::<P>::new(&parts.kind));
    match fields.get(name) {
        Ok(data) => lenient::read(name, &mend(name, data)?, seed, &mut parts.absent),
        Err(_) => lenient::read(name, RawValue::NULL, seed, &mut parts.absent)
            .map_err(|_| DecodeError::new(name, MISSING)),
    }
}

fn mend(name: &str, json: &RawValue) -> Result<Box<RawValue>, DecodeError> {
    RawValue::from_string(replace_lone_surrogates(json.get()))
        .map_err(|error| DecodeError::new(name.to_owned(), describe(&error)))
}

struct Fields<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Fields<'a> {
    fn parse(json: &'a str) -> Result<Self, Refusal> {
        let Members(members) =
            serde_json::from_str(json).map_err(|error| bad_payload(".", describe(&error)))?;
        // A name with half a character in it is none that we know.
        let named = |(name, value)| Some((String::deserialize(name).ok()?, value));
        Ok(Self(members.into_iter().filter_map(named).collect()))
    }

    fn all(&self, name: &'static str) -> impl Iterator<Item = &'a RawValue> {
        let found = self.0.iter().filter(move |field| field.0 == name);
        found.map(|field| field.1)
    }

    fn get(&self, name: &'static str) -> Result<&'a RawValue, Refusal> {
        let last = self.all(name).last();
        last.ok_or_else(|| bad_payload(name, MISSING))
    }

    fn text(&self, name: &'static str) -> Result<String, Refusal> {
        match String::deserialize(self.get(name)?) {
            Ok(text) if text.is_empty() => Err(bad_payload(name, "expected text, found it empty")),
            Ok(text) => Ok(text),
            Err(error) => Err(bad_payload(name, describe(&error))),
        }
    }

    fn challenge(&self, data: &'static str) -> Result<String, Refusal> {
        self.text("challenge").or_else(|refusal| {
            let data = self.get(data).and_then(|data| Self::parse(data.get()));
            data.map_err(|_| refusal)?.text("challenge")
        })
    }
}

/// Replaces each `\uD83C` that lacks its other half, which JSON allows and a `String` cannot hold.
fn replace_lone_surrogates(json: &str) -> String {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = String::with_capacity(json.len());
    let (mut copied, mut next) = (0, 0);
    for at in memchr::memchr_iter(b'\\', json.as_bytes()) {
        if at < next {
            continue;
        }
        next = match (unit(at), unit(at + 6)) {
            (Some(0xD800..=0xDBFF), Some(0xDC00..=0xDFFF)) => at + 12,
            (Some(0xD800..=0xDFFF), _) => {
                mended.push_str(&json[copied..at]);
                mended.push_str("\\ufffd");
                copied = at + 6;
                copied
            }
            _ => at + 2,
        };
    }
    mended + &json[copied..]
}
