//! Says where JSON does not fit and how, without quoting it as serde's own messages do.

use serde::Deserializer;
use serde::de::DeserializeSeed;
use serde_json::error::Category;
use serde_path_to_error::{Segment, Track};

use crate::error::DecodeError;

/// Reads a value whose own path is `root`.
pub(crate) fn traced<'de, S: DeserializeSeed<'de>>(
    root: &str,
    from: impl Deserializer<'de, Error = serde_json::Error>,
    seed: S,
) -> Result<S::Value, DecodeError> {
    let mut track = Track::new();
    let read = seed.deserialize(serde_path_to_error::Deserializer::new(from, &mut track));
    read.map_err(|error| {
        let mut path = root.to_owned();
        for segment in &track.path() {
            let dot = if path.is_empty() { "" } else { "." };
            path += &match segment {
                Segment::Seq { .. } => segment.to_string(),
                Segment::Map { key } | Segment::Enum { variant: key } if !is_field_name(key) => {
                    format!("{dot}*")
                }
                _ => format!("{dot}{segment}"),
            };
        }
        if path.is_empty() {
            path.push('.');
        }
        DecodeError::new(path, describe(&error))
    })
}

/// A map's keys can be data too, such as phone numbers or addresses.
fn is_field_name(key: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-');
    let digits = key.bytes().filter(u8::is_ascii_digit).count();
    key.len() <= 64 && digits <= 3 && key.bytes().all(is_plain)
}

/// What was expected, and what kind of value was found.
pub(super) fn describe(error: &serde_json::Error) -> String {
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
