//! Other ways to read a signature header. Each is only rewritten here; `Signature` parses it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::hint::{self, Hint};
use crate::verify::signature::Signature;
use crate::{Labyrinthe, LimAi, Limbo, Provider, Scheme};

/// A header that is well formed under `scheme`, and the hints that a match with it would prove.
pub(super) struct Reading {
    pub(super) hints: Vec<Hint>,
    pub(super) scheme: Scheme,
    pub(super) header: String,
}

pub(super) fn readings(ours: Scheme, header: &str) -> Vec<Reading> {
    let mut schemes = vec![ours];
    for theirs in [Limbo::SCHEME, Labyrinthe::SCHEME, LimAi::SCHEME] {
        if !schemes.contains(&theirs) {
            schemes.push(theirs);
        }
    }

    let mut readings = Vec::new();
    let mut add = |hints: &[Option<Hint>], scheme, header: &str| {
        let well_formed = Signature::parse(scheme, header.as_bytes()).is_ok();
        if well_formed {
            readings.push(Reading {
                hints: hints.iter().flatten().copied().collect(),
                scheme,
                header: header.to_owned(),
            });
        }
        well_formed
    };
    for scheme in schemes {
        let other = (scheme != ours).then_some(hint::OTHER_SCHEME);
        let in_hex = from_base64(scheme, header);
        for (base64, header) in [
            (None, Some(header)),
            (Some(hint::BASE64), in_hex.as_deref()),
        ] {
            let Some(header) = header else { continue };
            let well_formed = add(&[other, base64], scheme, header);
            // A header with a time, around a MAC of the body alone.
            if well_formed && other.is_none() && matches!(scheme, Scheme::Timestamped { .. }) {
                let values = parts(scheme, header).filter_map(|part| part.split_once('='));
                let values: Vec<&str> = values.map(|(_, value)| value).collect();
                let hints = [Some(hint::OTHER_SCHEME), base64];
                add(&hints, Scheme::Body { prefix: "" }, &values.join(","));
            }
        }
    }
    readings
}

fn parts(scheme: Scheme, header: &str) -> impl Iterator<Item = &str> {
    let separator = match scheme {
        Scheme::Timestamped { separator, .. } => char::from(separator),
        Scheme::Body { .. } => ',',
    };
    header.split([',', separator]).map(str::trim_ascii)
}

/// The header with each MAC that is in base64 put into hex, if it has any.
fn from_base64(scheme: Scheme, header: &str) -> Option<String> {
    let mut changed = false;
    let rewritten: Vec<String> = parts(scheme, header)
        .map(|part| {
            let named = part.split_once('=');
            let named = named.and_then(|(name, value)| Some(format!("{name}={}", to_hex(value)?)));
            let in_hex = named.or_else(|| match scheme {
                // Senders that use base64 tend to leave the prefix out too.
                Scheme::Body { prefix } => Some(format!("{prefix}{}", to_hex(part)?)),
                Scheme::Timestamped { .. } => None,
            });
            changed |= in_hex.is_some();
            in_hex.unwrap_or_else(|| part.to_owned())
        })
        .collect();
    changed.then(|| rewritten.join(","))
}

/// Takes either alphabet, padded or not, of the MAC's bytes or of its hex digits.
fn to_hex(base64: &str) -> Option<String> {
    let standard = base64.trim_ascii().trim_end_matches('=');
    let standard = standard.replace('-', "+").replace('_', "/");
    let bytes = STANDARD_NO_PAD.decode(standard).ok()?;
    match bytes.len() {
        32 => Some(const_hex::encode(bytes)),
        64 => String::from_utf8(bytes).ok(),
        _ => None,
    }
}
