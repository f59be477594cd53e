//! No signed body panics, what decodes agrees with a plain JSON parser and survives a round trip,
//! and no body passes under another's signature.
#![no_main]

use std::time::Duration;

use fuzz::{header, verifier};
use limbo_verify::{Event, Labyrinthe, LimAi, Limbo, Provider, Verified};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    check::<Limbo>(body, b"t=$,v1=@");
    check::<Labyrinthe>(body, b"sha256=@");
    check::<LimAi>(body, b"sha256=@");
});

fn check<P: Provider>(body: &[u8], form: &[u8]) {
    let verifier = verifier::<P>()
        .max_age(Duration::MAX)
        .max_ahead(Duration::MAX);
    let anothers = header::<P>(form, &[body, b" "].concat());
    assert_eq!(
        verifier.verify(body, &anothers).unwrap_err().code(),
        "bad_signature"
    );

    let event = match verifier
        .verify(body, &header::<P>(form, body))
        .and_then(Verified::event)
    {
        Ok(event) => event,
        Err(refusal) => {
            assert!(matches!(refusal.code(), "bad_payload" | "bad_event_data"));
            return assert!(!refusal.to_string().contains(['\n', '\r']));
        }
    };
    // `Value` refuses some JSON that we take: deep nesting, huge numbers, half a character.
    if let Ok(plain) = serde_json::from_slice::<Value>(body) {
        for (name, ours) in [
            (P::ENVELOPE.id, &*event.id),
            (P::ENVELOPE.kind, &event.kind),
        ] {
            // A number is read as its own digits.
            let as_number = serde_json::from_str::<Value>(ours)
                .ok()
                .filter(Value::is_number);
            assert!(plain[name] == *ours || Some(&plain[name]) == as_number.as_ref());
        }
    }
    let again = Event::<P>::from_trusted(serde_json::to_vec(&event).unwrap()).unwrap();
    assert_eq!((&again.id, again.time), (&event.id, event.time));
    let as_value = |event| serde_json::to_value(event).ok();
    assert_eq!(as_value(&again), as_value(&event));
}
