use limbo_verify::Secret;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Reply;
use crate::Error;

/// A signing secret that the vendor shows this once, and what it belongs to.
///
/// Store [`secret`](Self::secret) before you look at anything else.
#[derive(Debug)]
#[must_use = "the vendor never shows this secret again"]
#[non_exhaustive]
pub struct Issued<T> {
    /// The new secret.
    pub secret: Secret,
    /// The endpoint or webhook. An error here means that the call succeeded, but the rest of its
    /// answer was cut off or could not be read.
    pub resource: Result<T, Error>,
}

impl<T> Issued<T> {
    /// Takes the secret from the field named `field`, and the resource from the whole reply.
    pub(crate) fn read<W: DeserializeOwned>(
        reply: Reply,
        field: &str,
        unwrap: impl FnOnce(W) -> T,
    ) -> Result<Self, Error> {
        let secret = find_text(&reply.body, field).and_then(|text| Secret::new(text).ok());
        let resource = reply.json().map(unwrap);
        match secret {
            Some(secret) => Ok(Self { secret, resource }),
            None => {
                resource?;
                Err(Error::Decode(format!("it holds no `{field}`")))
            }
        }
    }
}

/// Finds a text field by scanning, since a parser gives nothing of a body that is broken elsewhere.
/// A quote inside a string has a backslash before it, so no other text can pass for the field.
fn find_text(json: &[u8], field: &str) -> Option<String> {
    let string = |json: &[u8]| {
        let mut strings = serde_json::Deserializer::from_slice(json).into_iter::<String>();
        Some((strings.next()?.ok()?, strings.byte_offset()))
    };
    let mut quotes = (1..json.len()).filter(|&at| json[at] == b'"' && json[at - 1] != b'\\');
    quotes.find_map(|at| {
        let (_, length) = string(&json[at..]).filter(|(name, _)| name == field)?;
        let value = json[at + length..].trim_ascii_start().strip_prefix(b":")?;
        String::deserialize(&mut serde_json::Deserializer::from_slice(value)).ok()
    })
}
