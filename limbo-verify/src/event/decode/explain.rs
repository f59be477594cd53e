//! The slow read of a body that one pass could not decode: a challenge, text that JavaScript cut
//! in the middle of a character, or a fault to be named without quoting the payload.

use std::collections::HashMap;

use serde::de::DeserializeSeed;
use serde::{Deserialize, Deserializer};
use serde_json::error::Category;
use serde_json::value::RawValue;

use super::one_pass::Fill;
use super::scalar::TimeSeed;
use super::{Decoded, MISSING, Parts, bad_payload};
use crate::error::{DecodeError, Refusal};
use crate::provider::Provider;

type Fields<'a> = HashMap<String, &'a RawValue>;

#[cold]
pub(super) fn read<P: Provider>(text: &str) -> Result<Decoded<P>, Refusal> {
    let names = P::ENVELOPE;
    if text.starts_with('\u{feff}') {
        return Err(bad_payload(".", "expected JSON, found a byte-order mark"));
    }
    let fields: Fields<'_> =
        serde_json::from_str(text).map_err(|error| bad_payload(".", problem(&error)))?;

    let kind = text_field(&fields, names.kind)?;
    if P::CHALLENGE_TYPE == Some(&kind) {
        return challenge(&fields, names.data).map(Decoded::Challenge);
    }
    let id = text_field(&fields, names.id)?;
    let time = TimeSeed(names.time_format)
        .deserialize(field(&fields, names.time)?)
        .map_err(|error| bad_payload(names.time, problem(&error)))?;

    let mended = replace_lone_surrogates(text);
    let mut json = serde_json::Deserializer::from_str(&mended);
    let mut track = serde_path_to_error::Track::new();
    let mut parts = Parts::blank();
    parts.kind = kind.clone().into();
    let filled = serde_path_to_error::Deserializer::new(&mut json, &mut track)
        .deserialize_map(Fill(&mut parts));
    match (filled, track.path().to_string()) {
        (Ok(()), _) => {}
        (Err(error), path) if path != "." => {
            parts.data = Err(DecodeError::new(path, problem(&error)))
        }
        // Blank parts already say that `data` is missing.
        (Err(error), _) if error.to_string().starts_with("missing field") => {}
        (Err(_), _) => return Err(bad_payload(".", "an envelope field stands twice")),
    }
    (parts.id, parts.kind, parts.time) = (id, kind.into(), time);
    Ok(Decoded::Event(parts))
}

fn field<'a>(fields: &Fields<'a>, name: &'static str) -> Result<&'a RawValue, Refusal> {
    let missing = || bad_payload(name, MISSING);
    fields.get(name).copied().ok_or_else(missing)
}

fn text_field(fields: &Fields<'_>, name: &'static str) -> Result<String, Refusal> {
    match String::deserialize(field(fields, name)?) {
        Ok(text) if text.is_empty() => Err(bad_payload(name, "expected text, found it empty")),
        Ok(text) => Ok(text),
        Err(error) => Err(bad_payload(name, problem(&error))),
    }
}

fn challenge(fields: &Fields<'_>, data: &str) -> Result<String, Refusal> {
    text_field(fields, "challenge").or_else(|refusal| {
        match fields.get(data).map(|data| Fields::deserialize(*data)) {
            Some(Ok(data)) => text_field(&data, "challenge"),
            _ => Err(refusal),
        }
    })
}

/// What was expected and what kind of value was found. serde's own message quotes the value.
fn problem(error: &serde_json::Error) -> String {
    let message = error.to_string();
    if error.classify() != Category::Data {
        return format!("expected JSON: {message}");
    }
    let position = format!(" at line {} column {}", error.line(), error.column());
    let message = message.strip_suffix(&position).unwrap_or(&message);
    if message.starts_with("missing field") || message.starts_with("duplicate field") {
        return message.to_owned();
    }
    let mismatch = message
        .strip_prefix("invalid type: ")
        .or_else(|| message.strip_prefix("invalid value: "))
        .and_then(|rest| rest.rsplit_once(", expected "));
    match mismatch {
        Some((found, expected)) => {
            let kind = found
                .split(['"', '`'])
                .next()
                .unwrap_or_default()
                .trim_end();
            format!("expected {expected}, found {kind}")
        }
        None => "the value is not in the documented form".to_owned(),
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
