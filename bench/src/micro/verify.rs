//! The signature check, beside the peers and the floor.

use std::hint::black_box;
use std::time::{SystemTime, UNIX_EPOCH};

use hmac::{Hmac, KeyInit, Mac};
use limbo_verify::{Keys, Labyrinthe, LimAi, Limbo, Scheme, Secret, Timestamp, Verifier};
use serde::de::IgnoredAny;
use sha2::Sha256;

use super::peer::{Case, Peered};
use crate::bodies::{SECRET, grown, secret};
use crate::report::Report;
use crate::rounds::race;

pub fn rows(report: &mut Report) {
    typical(report);
    sizes::<Limbo>(report);
    sizes::<Labyrinthe>(report);
    sizes::<LimAi>(report);
}

pub fn keyed() -> Hmac<Sha256> {
    Hmac::new_from_slice(SECRET.as_bytes()).unwrap()
}

pub fn hmac_alone(keyed: &Hmac<Sha256>, body: &[u8]) {
    black_box(keyed.clone().chain_update(black_box(body)).finalize());
}

/// The least that checks a well-formed Limbo header: split, decode, hash, compare, read the clock.
fn floor(keyed: &Hmac<Sha256>, body: &[u8], header: &str) {
    let (time, mac) = black_box(header).split_once(',').unwrap();
    let (time, mac) = (
        &time[2..],
        const_hex::decode_to_array::<_, 32>(&mac[3..]).unwrap(),
    );
    let hmac = keyed.clone().chain_update(time).chain_update(".");
    hmac.chain_update(black_box(body))
        .verify_slice(&mac)
        .unwrap();
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    assert!(now.abs_diff(time.parse().unwrap()) <= 300);
}

fn typical(report: &mut Report) {
    let (case, keyed) = (Case::<Limbo>::new(Case::<Limbo>::typical().body()), keyed());
    let Case { body, header, .. } = &case;

    let standard = standardwebhooks::Webhook::from_bytes(SECRET.into()).unwrap();
    let now = Timestamp::now().as_second();
    let headers = http::HeaderMap::from_iter(
        [
            ("webhook-id", "evt_1".to_owned()),
            ("webhook-timestamp", now.to_string()),
            (
                "webhook-signature",
                standard.sign("evt_1", now, body).unwrap(),
            ),
        ]
        .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
    );
    let other = Secret::new("whsec_another").unwrap();
    let forged = limbo_verify::sign::<Limbo>(body, &other, now);
    let two_keys = Verifier::<Limbo>::new(Keys::new([other, secret()]).unwrap());

    let [
        ours,
        peer,
        standard,
        floor,
        hmac,
        forgery,
        second_key,
        signing,
    ] = race([
        &mut || case.verify(),
        &mut || case.peer_verify(),
        &mut || standard.verify(black_box(body), &headers).unwrap(),
        &mut || floor(&keyed, body, header),
        &mut || hmac_alone(&keyed, body),
        &mut || {
            assert!(black_box(&case.verifier.verify(black_box(body), black_box(&forged))).is_err())
        },
        &mut || assert!(two_keys.verify(black_box(body), black_box(header)).is_ok()),
        &mut || {
            drop(black_box(limbo_verify::sign::<Limbo>(
                body,
                case.verifier.keys().newest(),
                now,
            )))
        },
    ]);
    let detail = format!(
        "or within 10% of the floor: {:.2} of it; {} B: {ours:.0} ns, webhook-verify {peer:.0}, \
         standardwebhooks {standard:.0}, floor {floor:.0}, HMAC {hmac:.0}",
        ours / floor,
        body.len(),
    );
    let met = peer / ours >= 2.0 || ours / floor <= 1.1;
    report.row(
        "Limbo verify: webhook-verify / ours",
        peer / ours,
        ">= 2",
        Some(met),
        &detail,
    );
    let detail = format!("{forgery:.0} ns; 2% is allowed for timing noise");
    report.at_most("Limbo forgery / genuine", forgery / ours, 1.02, &detail);
    report.figure("Limbo verify, second of two keys, ns", second_key, "");
    report.figure("Limbo sign, ns", signing, "");
}

fn sizes<P: Peered>(report: &mut Report) {
    let (keyed, skims) = (keyed(), matches!(P::SCHEME, Scheme::Body { .. }));
    for (name, size) in [("64 KiB", 64 << 10), ("1 MiB", 1 << 20)] {
        let records = grown(Case::<P>::typical(), size);
        let text = Case::<P>::typical().set(P::TEXT, "lorem ipsum ".repeat(size / 12));
        for (shape, sample) in [("records", records), ("one text", text.unwrap())] {
            let case = Case::<P>::new(sample.body());
            let [ours, floor] = race([&mut || case.verify(), &mut || {
                hmac_alone(&keyed, &case.body);
                if skims {
                    serde_json::from_slice::<IgnoredAny>(black_box(&case.body)).unwrap();
                }
            }]);
            let base = if skims { "HMAC + skim" } else { "HMAC" };
            let work = format!("{} verify, {name} of {shape} / {base}", P::NAME);
            report.at_most(&work, ours / floor, 1.05, &format!("{:.1} us", ours / 1e3));
        }
    }
}
