use std::fmt::Write;

use limbo_verify::{Clock, Event, Labyrinthe, LimAi, Limbo, Provider, Secret, Verifier, sign};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRng};
use serde_json::{Value, json};

use crate::{NOW, at, fixture_bodies, signed, verifier};

fn body<P: Provider>(id: &str, data: &str) -> Vec<u8> {
    let names = P::ENVELOPE;
    let time = match names.time_format {
        limbo_verify::TimeFormat::UnixSeconds => json!(NOW),
        _ => json!(at(NOW)),
    };
    let body = json!({ names.id: id, names.kind: "new.type", names.time: time, "data": data });
    body.to_string().into_bytes()
}

fn signed_verifies<P: Provider>(secret: &Secret, id: &str, data: &str) {
    let body = body::<P>(id, data);
    let verifier = Verifier::<P>::new(secret.clone()).clock(Clock::fixed(at(NOW)));
    let verified = verifier
        .verify(&body, &sign::<P>(&body, secret, NOW))
        .unwrap();
    assert_eq!(verified.event().unwrap().id, id);
}

fn no_changed_bit_verifies<P: Provider>(id: &str, data: &str) {
    let (verifier, body) = (verifier::<P>(), body::<P>(id, data));
    let header = signed::<P>(&body);
    for bit in 0..body.len() * 8 {
        let mut changed = body.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(
            verifier.verify(&changed, &header).unwrap_err().code(),
            "bad_signature"
        );
    }
    for bit in 0..header.len() * 8 {
        let mut changed = header.clone().into_bytes();
        changed[bit / 8] ^= 1 << (bit % 8);
        let changed = String::from_utf8_lossy(&changed);
        // A hex digit's other letter case is the same MAC.
        if !changed.eq_ignore_ascii_case(&header) {
            assert_eq!(
                verifier.verify(&body, &changed).unwrap_err().status(),
                400,
                "{changed}"
            );
        }
    }
}

/// Writes `value` with shuffled keys, random escapes and spaces, and fields added to any object
/// that is a record and not itself data.
fn scramble(value: &Value, record: bool, rng: &mut TestRng, out: &mut String) {
    out.push_str([" ", "\r\n", "", ""][rng.random_range(0..4)]);
    match value {
        Value::String(text) => {
            out.push('"');
            for c in text.chars() {
                if rng.random_bool(0.3) || matches!(c, '"' | '\\' | ..' ') {
                    for unit in c.encode_utf16(&mut [0; 2]) {
                        write!(out, "\\u{unit:04X}").unwrap();
                    }
                } else {
                    out.push(c);
                }
            }
            out.push('"');
        }
        Value::Object(fields) => {
            let (name, extra) = (
                "added".to_owned(),
                json!({ "id": 5, "data": [null], "type": {} }),
            );
            let mut fields: Vec<_> = fields.iter().collect();
            if record && rng.random() {
                fields.push((&name, &extra));
            }
            fields.sort_by_cached_key(|_| rng.random::<u32>());
            out.push('{');
            for (place, (key, value)) in fields.into_iter().enumerate() {
                out.push_str(if place > 0 { "," } else { "" });
                scramble(&json!(key), false, rng, out);
                out.push(':');
                let record = record && !["added", "messages_by_status", "errors"].contains(&&**key);
                scramble(value, record, rng, out);
            }
            out.push('}');
        }
        other => write!(out, "{other}").unwrap(),
    }
}

fn scrambling_changes_nothing<P: Provider>(rng: &mut TestRng) {
    for (_, body) in fixture_bodies::<P>() {
        let original = Event::<P>::from_trusted(body.clone()).unwrap();
        let raw_data = format!("{:?}", original.data).contains("(RawJson");
        let mut scrambled = String::new();
        scramble(
            &serde_json::from_str(&body).unwrap(),
            !raw_data,
            rng,
            &mut scrambled,
        );

        let decoded = Event::<P>::from_trusted(scrambled.clone()).expect(&scrambled);
        let again = Event::<P>::from_trusted(serde_json::to_string(&decoded).unwrap()).unwrap();
        assert_eq!(json!(decoded), json!(original), "{scrambled}");
        assert_eq!(json!(again), json!(original), "{scrambled}");
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn what_is_signed_verifies(secret in "[!-~]{1,200}", id in "(?s).{1,40}", data in "(?s).{0,300}") {
        let secret = Secret::new(secret).unwrap();
        signed_verifies::<Limbo>(&secret, &id, &data);
        signed_verifies::<Labyrinthe>(&secret, &id, &data);
        signed_verifies::<LimAi>(&secret, &id, &data);
    }

    #[test]
    fn events_survive_any_key_order_escaping_and_added_fields(
        mut rng in Just(()).prop_perturb(|(), rng| rng),
    ) {
        scrambling_changes_nothing::<Limbo>(&mut rng);
        scrambling_changes_nothing::<Labyrinthe>(&mut rng);
        scrambling_changes_nothing::<LimAi>(&mut rng);
    }
}

proptest! {
    #![proptest_config(seeded(6))]

    #[test]
    fn no_changed_bit_of_body_time_or_mac_verifies(id in ".{1,10}", data in ".{0,40}") {
        no_changed_bit_verifies::<Limbo>(&id, &data);
        no_changed_bit_verifies::<Labyrinthe>(&id, &data);
        no_changed_bit_verifies::<LimAi>(&id, &data);
    }
}
