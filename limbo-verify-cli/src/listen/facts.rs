//! What a program or an app is told about an event, beside its body.

use limbo_verify::RawEvent;
use sha2::{Digest, Sha256};

/// Each fact under its variable's name. A header's is the same, in lower case and with hyphens.
pub(super) fn of(event: &RawEvent) -> [(&'static str, Option<String>); 7] {
    let current = event.current();
    let record = current.as_ref().map(|current| current.record.to_string());
    let status = current.as_ref().map(|current| current.status.to_string());
    [
        ("WEBHOOK_PROVIDER", Some(event.provider.into())),
        ("WEBHOOK_EVENT_ID", Some(event.id.clone())),
        ("WEBHOOK_EVENT_TYPE", Some(event.kind.to_string())),
        ("WEBHOOK_RECORD", record),
        ("WEBHOOK_CURRENT_STATUS", status),
        ("WEBHOOK_ATTEMPT", Some(event.attempt().to_string())),
        ("WEBHOOK_REPLAY", Some(event.replay().to_string())),
    ]
}

/// Stands for text that cannot be passed on. Cutting it could make two ids the same.
pub(super) fn hashed(text: &str) -> String {
    format!("sha256:{}", const_hex::encode(Sha256::digest(text)))
}
