//! Verifying and decoding, beside `webhook-verify` and a serde tagged enum.

use std::hint::black_box;

use limbo_verify::{Labyrinthe, LimAi, Limbo, Refusal, Secret, labyrinthe, limai, limbo};
use limbo_verify_sender::Sample;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::peer::{Case, LimboEvent, Peered, WithErrors};
use super::verify::{hmac_alone, keyed};
use crate::bodies::{grown, secret};
use crate::report::Report;
use crate::rounds::race;

pub fn rows(report: &mut Report) {
    vendor::<Limbo, _>(report, limbo::verify);
    long_errors(report);
    vendor::<Labyrinthe, _>(report, labyrinthe::verify);
    vendor::<LimAi, _>(report, limai::verify);
}

/// The peer decodes into `T`.
fn row<P: Peered, T: DeserializeOwned>(
    report: &mut Report,
    name: &str,
    target: Option<f64>,
    case: &Case<P>,
    ours: &mut dyn FnMut(),
) {
    let work = format!("{} verify + decode, {name}: peer / ours", P::NAME);
    if report.wants(&work) {
        let [ours, peer] = race([ours, &mut || case.peer_decode::<T>()]);
        let detail = format!("{} B: {ours:.0} ns, peer {peer:.0}", case.body.len());
        match target {
            Some(target) => report.at_least(&work, peer / ours, target, &detail),
            None => report.figure(&work, peer / ours, &detail),
        }
    }
}

/// Limbo does not say what form `errors` has, so both likely ones.
fn long_errors(report: &mut Report) {
    let line = "track 12: the ISRC is already in use. ";
    let text = Value::from(line.repeat((1 << 20) / line.len()));
    let list = Value::from(vec![line; (1 << 20) / (line.len() + 3)]);
    for (name, errors) in [("1 MiB `errors` text", text), ("1 MiB `errors` list", list)] {
        let sample = Case::<Limbo>::typical().set("data.delivery.errors", errors);
        let case = Case::<Limbo>::new(sample.unwrap().body());
        row::<_, LimboEvent<WithErrors>>(report, name, Some(1.0), &case, &mut || case.decode());
    }
}

fn vendor<P: Peered, T>(
    report: &mut Report,
    function: fn(&[u8], &str, &Secret) -> Result<T, Refusal>,
) {
    let typical = Case::<P>::typical;
    let (case, secret) = (Case::<P>::new(typical().body()), secret());
    row::<P, P::Tagged>(report, "Verifier", None, &case, &mut || case.decode());
    row::<P, P::Tagged>(report, "function", None, &case, &mut || {
        assert!(black_box(function(black_box(&case.body), &case.header, &secret)).is_ok());
    });

    // Sorted keys put `data` before the type for all three vendors.
    let mut sorted: Value = serde_json::from_slice(&typical().body()).unwrap();
    sorted.sort_all_objects();
    let escaped = String::from_utf8(typical().set(P::TEXT, "TEXT").unwrap().body().into()).unwrap();
    let escaped = escaped.replace("TEXT", &r"A\u00f1o \/ \ud83c\udfb5 ".repeat(4));
    let unknown = typical().set(P::ENVELOPE.kind, "new.type").unwrap();
    let bytes = |sample: Sample<P>| Vec::from(sample.body());
    for (name, body) in [
        ("data first", sorted.to_string().into_bytes()),
        ("escapes", escaped.into_bytes()),
        ("unknown type", bytes(unknown)),
        (
            "10 times the size",
            bytes(grown(typical(), 10 * case.body.len())),
        ),
        ("1 MiB", bytes(grown(typical(), 1 << 20))),
    ] {
        let case = Case::<P>::new(body);
        row::<P, P::Tagged>(report, name, Some(1.0), &case, &mut || case.decode());
    }

    // What no decoder on these libraries can beat: no header, no clock, and the type known.
    let keyed = keyed();
    let mut least = || {
        hmac_alone(&keyed, &case.body);
        case.parse::<P::Known>();
    };
    let [least, peer] = race([&mut least, &mut || case.peer_decode::<P::Tagged>()]);
    let work = format!("{} limit: peer / (HMAC + one serde pass)", P::NAME);
    report.figure(&work, peer / least, &format!("{least:.0} ns"));
}
