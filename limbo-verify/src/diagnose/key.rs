//! What a sender's key may be, if it holds our secret in another form.

use hmac::Hmac;
use sha2::Sha256;
use zeroize::Zeroizing;

use super::hint::{self, Hint};
use crate::verify::secret::{Secret, keyed_hmac};

const PREFIX: &[u8] = b"whsec_";

/// The secret itself, then its other forms, each with the hints that it would prove.
pub(super) fn forms(secret: &Secret) -> Vec<(Vec<Hint>, Hmac<Sha256>)> {
    let mut forms = vec![(Vec::new(), secret.hmac().clone())];
    let mut add = |hints: &[Hint], parts: &[&[u8]]| {
        forms.push((hints.to_vec(), keyed_hmac(&Zeroizing::new(parts.concat()))));
    };

    let text = secret.expose().as_bytes();
    let bare = text.strip_prefix(PREFIX).unwrap_or(text);
    let (ours, (flipped, flip)): (&[u8], (&[u8], _)) = if bare.len() < text.len() {
        (PREFIX, (b"", hint::SIGNED_WITHOUT_PREFIX))
    } else {
        (b"", (PREFIX, hint::SIGNED_WITH_PREFIX))
    };
    add(&[flip], &[flipped, bare]);

    let decoded = const_hex::decode(bare).ok();
    let encoded = Some(const_hex::encode(bare).into_bytes());
    for (hex, key) in [
        (hint::SIGNED_WITH_DECODED, decoded),
        (hint::SIGNED_WITH_UNDECODED, encoded),
    ] {
        if let Some(key) = key.map(Zeroizing::new) {
            add(&[hex], &[ours, &key]);
            add(&[hex, flip], &[flipped, &key]);
        }
    }
    forms
}
