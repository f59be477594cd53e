//! Verification and decoding, which need no runtime.

mod events;
mod placeholders;
mod properties;
mod providers;
mod queued;
mod records;
mod secrets;
mod signatures;
mod spellings;
mod vectors;

use limbo_verify::{Clock, Provider, Secret, Timestamp, Verifier};

const NOW: i64 = 1_900_000_000;
const LIMBO_TEST: &str = r#"{"id":"evt_1","type":"webhook.test","created_at":"2030-03-17T17:46:40Z","data":{"webhook_endpoint":{"id":4},"message":"hello"}}"#;

fn secret() -> Secret {
    Secret::new("whsec_only_for_tests").unwrap()
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn verifier<P: Provider>() -> Verifier<P> {
    Verifier::new(secret()).clock(Clock::fixed(at(NOW)))
}

fn signed<P: Provider>(body: impl AsRef<[u8]>) -> String {
    limbo_verify::sign::<P>(body.as_ref(), &secret(), NOW)
}

fn fixtures() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../fixtures")
}

/// The fixture of each type that `P` knows, with that type.
fn fixture_bodies<P: Provider>() -> Vec<(&'static str, String)> {
    let read = |kind| {
        let path = fixtures().join(format!("{}/{kind}.json", P::NAME));
        std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
    };
    P::EVENT_TYPES
        .iter()
        .map(|&kind| (kind, read(kind)))
        .collect()
}

/// Whether everything in `part` is in `whole`, at any depth.
fn contains(whole: &serde_json::Value, part: &serde_json::Value) -> bool {
    match (whole.as_object(), part.as_object()) {
        (Some(whole), Some(part)) => part
            .iter()
            .all(|(key, value)| whole.get(key).is_some_and(|found| contains(found, value))),
        _ => whole == part,
    }
}
