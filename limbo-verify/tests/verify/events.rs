use limbo_verify::labyrinthe::MessageStatus;
use limbo_verify::{Event, Labyrinthe, LimAi, Limbo, Provider, Refusal, labyrinthe, limai, limbo};
use serde_json::{Value, json};

use crate::{LIMBO_TEST, NOW, at, fixture_bodies};

fn labyrinthe(kind: &str, data: &str) -> Result<Event<Labyrinthe>, Refusal> {
    Event::from_trusted(format!(
        r#"{{"id":"1","event":"{kind}","data":{data},"timestamp":{NOW}}}"#
    ))
}

fn limai(rest: &str) -> Result<Event<LimAi>, Refusal> {
    Event::from_trusted(format!(
        r#"{{"eventId":"1","eventType":"DOCUMENT_EXTRACTED","timestamp":"2030-03-17T19:46:40.25+02:00",{rest}}}"#
    ))
}

fn fault<P: Provider>(result: Result<Event<P>, Refusal>) -> (&'static str, String) {
    let refusal = result.unwrap_err();
    match &refusal {
        Refusal::BadPayload(error) | Refusal::BadEventData(error) => {
            assert!(
                error
                    .to_string()
                    .starts_with(&format!("at `{}`", error.path()))
            );
            (refusal.code(), error.to_string())
        }
        other => panic!("{other}"),
    }
}

/// Times come back in UTC, whatever offset they came with.
fn in_utc(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(in_utc),
        Value::String(text) => {
            if let Ok(time) = text.parse::<limbo_verify::Timestamp>() {
                *text = time.to_string();
            }
        }
        _ => {}
    }
}

fn fixtures_round_trip<P: Provider>() {
    for (kind, body) in fixture_bodies::<P>() {
        let event = Event::<P>::from_trusted(body.clone()).unwrap();
        assert_eq!((&*event.kind, event.is_known()), (kind, true));
        assert!(
            !format!("{:?}", event.data).starts_with("Unknown"),
            "{kind}"
        );
        let mut written = serde_json::to_value(&event).unwrap();
        let mut original: Value = serde_json::from_str(&body).unwrap();
        in_utc(&mut written);
        in_utc(&mut original);
        assert!(
            crate::contains(&written, &original),
            "{written} lacks part of {original}"
        );
    }
}

#[test]
fn every_fixture_decodes_to_its_type_and_is_written_back_whole() {
    fixtures_round_trip::<Limbo>();
    fixtures_round_trip::<Labyrinthe>();
    fixtures_round_trip::<LimAi>();
}

#[test]
fn times_are_written_back_as_each_vendor_writes_them() {
    let limbo = Event::<Limbo>::from_trusted(LIMBO_TEST).unwrap();
    assert_eq!(serde_json::to_string(&limbo).unwrap(), LIMBO_TEST);
    assert_eq!(limbo.time, at(NOW));
    assert_eq!(json!(labyrinthe("x", "{}").unwrap())["timestamp"], NOW);
    let mut event = limai(r#""data":{"status":"success"}"#).unwrap();
    assert_eq!(json!(event)["timestamp"], "2030-03-17T17:46:40.250Z");
    event.time = "2030-03-17T17:46:40.000001Z".parse().unwrap();
    assert_eq!(json!(event)["timestamp"], "2030-03-17T17:46:40.000001Z");
}

#[test]
fn a_decode_error_gives_the_path_and_the_kinds_but_not_the_value() {
    for (result, expected) in [
        (
            labyrinthe(
                "balance.low",
                r#"{"balance":"lots, expected 243","threshold":1}"#,
            ),
            "at `data.balance`: expected a 64-bit integer, found string",
        ),
        (
            labyrinthe("balance.low", r#"{"balance":1.5,"threshold":1}"#),
            "at `data.balance`: expected a 64-bit integer, found floating point",
        ),
        (
            labyrinthe("balance.low", r#"{"balance":{},"threshold":1}"#),
            "at `data.balance`: expected a 64-bit integer, found map",
        ),
        (
            labyrinthe("balance.low", r#"{"balance":null,"threshold":1}"#),
            "at `data.balance`: expected a 64-bit integer, found null",
        ),
        (
            labyrinthe("balance.low", r#"{"balance":true,"threshold":1}"#),
            "at `data.balance`: expected a 64-bit integer, found boolean",
        ),
        (
            labyrinthe(
                "balance.low",
                r#"{"balance":99999999999999999999,"threshold":1}"#,
            ),
            "at `data.balance`: expected a 64-bit integer, found a larger one",
        ),
        (
            labyrinthe("balance.low", r#"{"balance":1}"#),
            "at `data`: missing field `threshold`",
        ),
        (
            labyrinthe("balance.low", r#"{"balance":1,"balance":2,"threshold":1}"#),
            "at `data`: duplicate field `balance`",
        ),
        (
            Event::from_trusted(
                r#"{"data":{"balance":[]},"id":"1","event":"balance.low","timestamp":1}"#,
            ),
            "at `data.balance`: expected a 64-bit integer, found sequence",
        ),
        (
            Event::from_trusted(r#"{"id":"1","event":"balance.low","timestamp":1}"#),
            "at `data`: the field is missing",
        ),
    ] {
        assert_eq!(fault(result), ("bad_event_data", expected.to_owned()));
    }
}

#[test]
fn a_broken_envelope_is_named() {
    for (body, expected) in [
        (
            &br#"{"id":7,"event":"x","timestamp":1}"#[..],
            "at `id`: expected a string, found integer",
        ),
        (
            br#"{"id":"1","event":"","timestamp":1}"#,
            "at `event`: expected text, found it empty",
        ),
        (
            br#"{"id":"1","event":"x"}"#,
            "at `timestamp`: the field is missing",
        ),
        (
            br#"{"id":"1","event":"x","timestamp":999999999999999}"#,
            "before the year 10000",
        ),
        (br#"{"id":"\ud83c","event":"x","timestamp":1}"#, "at `id`"),
        (
            br#"{"id":"1","id":"2","event":"x","timestamp":1}"#,
            "stands twice",
        ),
        (
            br#"{"id":"1","event":"x","data":1,"data":2,"timestamp":1}"#,
            "stands twice",
        ),
        (
            br#"{"data":1,"id":"1","event":"x","data":2,"timestamp":1}"#,
            "stands twice",
        ),
        (b"\xef\xbb\xbf{}", "byte-order mark"),
        (b"{\"id\":\"\xff\"}", "not UTF-8"),
        (b"{\"id\"", "expected JSON: EOF"),
        (br#""243000000001""#, "at `.`: expected a map, found string"),
    ] {
        let (code, text) = fault(Event::<Labyrinthe>::from_trusted(body));
        assert_eq!(code, "bad_payload", "{text}");
        assert!(text.contains(expected), "{text}");
    }
}

#[test]
fn labyrinthe_integers_come_in_three_forms_and_are_never_rounded() {
    let balance = |value: &str| match labyrinthe(
        "balance.low",
        &format!(r#"{{"balance":{value},"threshold":1}}"#),
    ) {
        Ok(Event {
            data: labyrinthe::Data::BalanceLow(low),
            ..
        }) => Some(low.balance),
        _ => None,
    };
    for form in ["-40", "-40.0", "-4e1", r#""-40""#] {
        assert_eq!(balance(form), Some(-40), "{form}");
    }
    assert_eq!(balance("9007199254740993"), Some(9_007_199_254_740_993));
    for form in [
        "9007199254740993.0",
        "9007199254740992e0",
        "9223372036854775808",
        "1e300",
        "null",
        r#""""#,
    ] {
        assert_eq!(balance(form), None, "{form}");
    }
    for time in [r#""1900000000""#, "1900000000.0"] {
        let body = format!(r#"{{"id":"1","event":"test.ping","timestamp":{time}}}"#);
        assert_eq!(
            Event::<Labyrinthe>::from_trusted(body).unwrap().time,
            at(NOW)
        );
    }
}

#[test]
fn an_empty_map_of_counts_comes_in_four_forms() {
    let campaign = |rest: &str| match labyrinthe(
        "campaign.completed",
        &format!(r#"{{"campaign_id":"c"{rest}}}"#),
    ) {
        Ok(Event {
            data: labyrinthe::Data::CampaignCompleted(campaign),
            ..
        }) => campaign,
        other => panic!("{other:?}"),
    };
    assert!(campaign("").messages_by_status.is_empty());
    for empty in ["{}", "[]", "null"] {
        assert_eq!(
            campaign(&format!(r#","messages_by_status":{empty}"#)),
            campaign("")
        );
    }
    let full = campaign(r#","messages_by_status":{"read":"3"},"recipients_count":"3""#);
    assert_eq!(full.messages_by_status[&"read".into()], 3);
    assert_eq!(full.recipients_count, Some(3));
}

#[test]
fn text_cut_in_the_middle_of_a_character_still_decodes() {
    for (sent, expected) in [
        (r"\ud83c\udfb5 cut \ud83c", "🎵 cut \u{fffd}"),
        (r"\udfb5\ud83c\ud83c\udfb5\u00f1", "\u{fffd}\u{fffd}🎵ñ"),
        (r"\\ud83c \ud83c\n\\\udfb5", "\\ud83c \u{fffd}\n\\\u{fffd}"),
    ] {
        let event = limai(&format!(
            r#""data":{{"status":"failed","errorMessage":"{sent}"}}"#
        ));
        let limai::Data::DocumentExtracted(extracted) = event.unwrap().data else {
            panic!("another type");
        };
        assert_eq!(extracted.error_message.unwrap(), expected);
    }
}

#[test]
fn nesting_100_000_deep_overflows_no_stack() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let labyrinthe::Data::Unknown(raw) = labyrinthe("new.type", &deep).unwrap().data else {
        panic!("a known type");
    };
    assert_eq!(raw.as_str(), deep);
    let added = format!(r#"{{"balance":1,"added":{deep},"threshold":2}}"#);
    assert!(labyrinthe("balance.low", &added).is_ok());
    let misfit = format!(r#"{{"added":{deep},"balance":{deep}}}"#);
    assert_eq!(
        fault(labyrinthe("balance.low", &misfit)).0,
        "bad_event_data"
    );
    assert_eq!(fault(labyrinthe("x", &deep[..150_000])).0, "bad_payload");
}

#[test]
fn undocumented_json_is_kept_as_it_came() {
    let body = r#"{"id":"1","type":"delivery.created","created_at":"2030-01-01T00:00:00Z","data":{"delivery":
        {"id":1,"album_id":2,"dsp":{"id":3,"name":"n"},"type":"remaster","status":"error","errors":{"cover": [7]}}}}"#;
    let limbo::Data::DeliveryCreated(delivery) = Event::<Limbo>::from_trusted(body).unwrap().data
    else {
        panic!("another type");
    };
    assert_eq!(delivery.kind.to_string(), "remaster");
    let errors = delivery.errors.unwrap();
    assert_eq!(errors.as_str(), r#"{"cover": [7]}"#);
    assert_eq!(errors.parse::<Value>().unwrap()["cover"][0], 7);
    assert_eq!(errors, errors.clone());
    assert_ne!(
        labyrinthe("x", "1").unwrap().data,
        labyrinthe("x", "2").unwrap().data
    );
}

#[test]
fn a_message_status_only_moves_forward() {
    let finals = [
        "delivered",
        "failed",
        "rejected",
        "expired",
        "undeliverable",
    ];
    let stages: [&[&str]; 5] = [
        &["queued"],
        &["submitted"],
        &["sent"],
        &["unheard_of"],
        &finals,
    ];
    let all = || {
        (0..).zip(stages).flat_map(|(stage, names)| {
            names
                .iter()
                .map(move |name| (stage, MessageStatus::from(*name)))
        })
    };
    for (stage, status) in all() {
        assert_eq!(status.is_final(), stage == 4, "{status}");
        for (other_stage, other) in all() {
            assert_eq!(
                status.supersedes(&other),
                stage > other_stage,
                "{status} over {other}"
            );
        }
    }
}

/// The second pass gives the same event, but allocates for its type.
#[test]
fn a_good_body_takes_one_pass() {
    fn check<P: Provider>() {
        for (kind, body) in fixture_bodies::<P>() {
            let event = Event::<P>::from_trusted(body).unwrap();
            assert!(
                matches!(event.kind, std::borrow::Cow::Borrowed(_)),
                "{kind}"
            );
        }
    }
    check::<Limbo>();
    check::<Labyrinthe>();
    check::<LimAi>();
}
