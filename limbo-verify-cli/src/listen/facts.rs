//! What a program or an app is told about an event, beside its body.

use limbo_verify::RawEvent;
use sha2::{Digest, Sha256};

/// Each fact under its variable's name. A header's is the same, in lower case and with hyphens.
pub(super) fn of(event: &RawEvent) -> [(&'static str, Option<String>); 3] {
    [
        ("WEBHOOK_PROVIDER", Some(event.provider.into())),
        ("WEBHOOK_EVENT_ID", Some(event.id.clone())),
        ("WEBHOOK_EVENT_TYPE", Some(event.kind.to_string())),
    ]
}

/// Stands for text that cannot be passed on. Cutting it could make two ids the same.
pub(super) fn hashed(text: &str) -> String {
    format!("sha256:{}", const_hex::encode(Sha256::digest(text)))
}
