use std::collections::HashMap;
use std::time::Duration;

use limbo_verify::{
    Clock, Keys, Labyrinthe, LimAi, Limbo, Provider, Refusal, Secret, Timestamp, Verifier,
    labyrinthe, limai, limbo, sign,
};

use crate::{LIMBO_TEST, NOW, at, secret, signed, verifier};

const BODY: &[u8] = LIMBO_TEST.as_bytes();

fn code(verifier: &Verifier<Limbo>, header: &str) -> &'static str {
    verifier
        .verify(BODY, header)
        .map_or_else(|refusal| refusal.code(), |_| "ok")
}

fn mac() -> String {
    signed::<Limbo>(BODY)
        .split_once("v1=")
        .unwrap()
        .1
        .to_owned()
}

#[test]
fn a_limbo_check_allocates_nothing() {
    let (verifier, genuine) = (verifier::<Limbo>(), signed::<Limbo>(BODY));
    let forged = format!("t={NOW},v1={0},v1={0}", "0".repeat(64));
    let allocations = allocation_counter::measure(|| {
        assert_eq!(code(&verifier, &genuine), "ok");
        assert_eq!(code(&verifier, &forged), "bad_signature");
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn the_plain_functions_use_the_system_clock() {
    let now = Timestamp::now().as_second();
    let fresh = sign::<Limbo>(BODY, &secret(), now);
    assert_eq!(limbo::verify(BODY, &fresh, &secret()).unwrap().id, "evt_1");
    let stale = sign::<Limbo>(BODY, &secret(), now - 400);
    assert_eq!(
        limbo::verify(BODY, &stale, &secret()).unwrap_err().code(),
        "too_old"
    );

    let body = format!(r#"{{"id":"7","event":"test.ping","timestamp":{now}}}"#);
    let event = labyrinthe::verify(body.as_bytes(), &signed::<Labyrinthe>(&body), &secret());
    assert!(matches!(event.unwrap().data, labyrinthe::Data::TestPing(_)));

    let body = format!(
        r#"{{"eventId":"7","eventType":"X","timestamp":"{}"}}"#,
        at(now)
    );
    let message = limai::verify(body.as_bytes(), &signed::<LimAi>(&body), &secret());
    assert!(matches!(message, Ok(limai::Message::Event(event)) if event.id == "7"));
}

#[test]
fn a_challenge_needs_no_readable_id_or_time_and_is_not_an_event() {
    let body =
        br#"{"eventId":null,"timestamp":5,"data":{"challenge":"c"},"eventType":"VERIFICATION"}"#;
    let header = signed::<LimAi>(body);
    let message = limai::verify(body, &header, &secret());
    assert!(matches!(message, Ok(limai::Message::Challenge(value)) if value == "c"));
    let verified = verifier::<LimAi>().verify(body, &header).unwrap();
    assert_eq!(verified.event().unwrap_err().code(), "bad_payload");
}

#[test]
fn the_proof_tells_the_key_the_age_and_the_bytes() {
    let keys = Keys::new([Secret::new("newer").unwrap(), secret()]).unwrap();
    let verifier = Verifier::<Limbo>::new(keys).clock(Clock::fixed(at(NOW + 7)));
    let verified = verifier.verify(BODY, &signed::<Limbo>(BODY)).unwrap();
    assert_eq!(
        (verified.key(), verified.age(), verified.body()),
        (1, 7, BODY)
    );
    assert_eq!(
        crate::verifier::<Limbo>()
            .verify(BODY, &signed::<Limbo>(BODY))
            .unwrap()
            .key(),
        0
    );
    assert_eq!(verifier.keys().newest().expose(), "newer");
    assert!(format!("{verified:?}").contains("key: 1, age: 7"));
}

#[test]
fn a_key_verifies_up_to_its_end_date_and_no_later() {
    for (end, expected) in [(NOW + 1, "ok"), (NOW, "ok"), (NOW - 1, "bad_signature")] {
        let verifier = Verifier::new(secret().until(at(end))).clock(Clock::fixed(at(NOW)));
        assert_eq!(code(&verifier, &signed::<Limbo>(BODY)), expected);
    }
}

#[test]
fn age_and_skew_have_separate_limits_and_zero_means_zero() {
    let dated = |offset| sign::<Limbo>(BODY, &secret(), NOW + offset);
    assert_eq!(code(&verifier(), &dated(1)), "ok");

    let no_past = verifier()
        .max_age(Duration::ZERO)
        .max_ahead(Duration::from_secs(9));
    let codes = [-1, 0, 9, 10].map(|offset| code(&no_past, &dated(offset)));
    assert_eq!(codes, ["too_old", "ok", "ok", "too_new"]);

    let no_future = verifier().max_age(Duration::MAX).max_ahead(Duration::ZERO);
    let codes = [-NOW, 0, 1].map(|offset| code(&no_future, &dated(offset)));
    assert_eq!(codes, ["ok", "ok", "too_new"]);
}

#[test]
fn a_refusal_for_age_says_how_far_off_it_was() {
    let refusal = |offset| {
        let header = sign::<Limbo>(BODY, &secret(), NOW + offset);
        verifier::<Limbo>().verify(BODY, &header).unwrap_err()
    };
    assert!(matches!(
        refusal(-412),
        Refusal::TooOld {
            age: 412,
            limit: 300,
            ..
        }
    ));
    assert!(matches!(
        refusal(412),
        Refusal::TooNew {
            ahead: 412,
            limit: 300,
            ..
        }
    ));
}

#[test]
fn odd_headers_get_their_verdicts() {
    let mac = mac();
    let other = "a".repeat(64);
    for (header, expected) in [
        (format!("t = {NOW} ,\tv1 = {mac},"), "ok"),
        (format!(",,t={NOW},v1=short,v1={mac}"), "ok"),
        (format!("t={NOW},v1={mac},v1={mac}"), "ok"),
        (format!("ts=5,t={NOW},v1={other},v1={mac},v1={other}"), "ok"),
        (format!("t={NOW},v1={other},v10={mac}"), "bad_signature"),
        (format!("t={NOW},v1=0x{mac}"), "malformed_signature"),
        (format!("t={NOW},v1=0x{}", &mac[2..]), "malformed_signature"),
        (format!("t=,v1={mac}"), "malformed_signature"),
        (format!("t={NOW}.0,v1={mac}"), "malformed_signature"),
        (format!("t={NOW},t=0{NOW},v1={mac}"), "malformed_signature"),
        (
            format!("t=9223372036854775808,v1={mac}"),
            "malformed_signature",
        ),
        (format!("t=١٢٣,v1={mac}"), "malformed_signature"),
        (" \t".to_owned(), "missing_signature"),
    ] {
        assert_eq!(code(&verifier(), &header), expected, "{header}");
    }
}

#[test]
fn the_right_mac_is_found_among_thousands() {
    let decoys = format!("v1={},", "0".repeat(64)).repeat(5000);
    assert_eq!(
        code(&verifier(), &format!("t={NOW},{decoys}v1={}", mac())),
        "ok"
    );
    assert_eq!(
        code(&verifier(), &format!("t={NOW},{decoys}")),
        "bad_signature"
    );
}

#[test]
fn a_body_rewritten_before_the_check_is_refused() {
    let header = signed::<Limbo>(r#"{ "a": 1 }"#);
    let refusal = verifier::<Limbo>()
        .verify(br#"{"a":1}"#, &header)
        .unwrap_err();
    assert_eq!(refusal, Refusal::BadSignature);
}

#[test]
fn the_header_is_found_in_a_plain_map_in_any_case_and_repeats_are_joined() {
    for name in ["limbo-signature", "Limbo-Signature", "LIMBO-SIGNATURE"] {
        let headers = HashMap::from([(name, signed::<Limbo>(BODY)), ("x-signature", "no".into())]);
        assert_eq!(code(&verifier(), &Limbo::find_signature(&headers)), "ok");
    }
    let lines = [
        ("X-Signature", " a "),
        ("accept", "*/*"),
        ("x-signature", "b"),
    ];
    assert_eq!(Labyrinthe::find_signature(lines), "a,b");
    assert_eq!(LimAi::find_signature(lines), "");
}
