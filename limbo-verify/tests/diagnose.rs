//! Every hint, each way round, alone and in pairs.
#![cfg(feature = "diagnose")]

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use limbo_verify::{
    Cause, Clock, Diagnosis, Keys, Labyrinthe, LimAi, Limbo, MacCheck, Provider, Secret, Timestamp,
    Verifier, sign,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const NOW: i64 = 1_900_000_000;
/// Decodes to text, so that either side can hold the decoded form.
const HEX: &str = "6b65792d666f722d7465737473";
const DECODED: &str = "key-for-tests";
const BODY: &str = "{\n  \"id\": \"e1\",\n  \"type\": \"a.b\",\n  \"event\": \"a.b\",\n  \
    \"timestamp\": 1900000000,\n  \"created_at\": \"2030-01-01T00:00:00Z\"\n}";

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn secret(text: &str) -> Secret {
    Secret::new(text).unwrap()
}

fn verifier<P: Provider>(keys: impl Into<Keys>) -> Verifier<P> {
    Verifier::new(keys).clock(Clock::fixed(at(NOW)))
}

fn causes(diagnosis: &Diagnosis) -> Vec<Cause> {
    diagnosis.hints.iter().map(|hint| hint.cause).collect()
}

fn explain(signed: &str, given: impl AsRef<[u8]>) -> Vec<Cause> {
    let header = sign::<Limbo>(signed.as_bytes(), &secret(HEX), NOW);
    causes(&verifier::<Limbo>(secret(HEX)).diagnose(given.as_ref(), &header))
}

/// One side's view of a delivery.
#[derive(Clone, Copy, Debug, Default)]
struct Side {
    newline: bool,
    crlf: bool,
    mark: bool,
    wide: bool,
    prefix: bool,
    decoded: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct Case {
    sender: Side,
    receiver: Side,
    base64: bool,
    other_scheme: bool,
    milliseconds: bool,
}

impl Side {
    fn body(self) -> String {
        let pick = |on: bool, text| if on { text } else { "" };
        let json = BODY.replace("  ", if self.wide { "    " } else { "  " });
        let body = [pick(self.mark, "\u{feff}"), &json, pick(self.newline, "\n")].concat();
        body.replace('\n', if self.crlf { "\r\n" } else { "\n" })
    }

    fn key(self) -> String {
        let prefix = if self.prefix { "whsec_" } else { "" };
        [prefix, if self.decoded { DECODED } else { HEX }].concat()
    }
}

impl Case {
    fn suffer(&mut self, cause: Cause, at_sender: bool) {
        let side = match at_sender {
            true => &mut self.sender,
            false => &mut self.receiver,
        };
        *match cause {
            Cause::TrailingNewline => &mut side.newline,
            Cause::LineEndings => &mut side.crlf,
            Cause::ByteOrderMark => &mut side.mark,
            Cause::ReformattedJson => &mut side.wide,
            Cause::SecretPrefix => &mut side.prefix,
            Cause::SecretHexDecoded => &mut side.decoded,
            Cause::Base64Signature => &mut self.base64,
            Cause::OtherProvider => &mut self.other_scheme,
            _ => &mut self.milliseconds,
        } = true;
    }

    /// Signs as Limbo, and checks as Limbo or else as Labyrinthe.
    fn diagnose(self) -> Diagnosis {
        let time = if self.milliseconds { NOW * 1000 } else { NOW };
        let mut hmac = Hmac::<sha2::Sha256>::new_from_slice(self.sender.key().as_bytes()).unwrap();
        hmac.update(format!("{time}.{}", self.sender.body()).as_bytes());
        let mac = hmac.finalize().into_bytes();
        let mac = match self.base64 {
            true => STANDARD.encode(mac),
            false => const_hex::encode(mac),
        };
        match self.other_scheme {
            true => self.check::<Labyrinthe>(&format!("t={time},v1={mac}")),
            false => self.check::<Limbo>(&format!("t={time},v1={mac}")),
        }
    }

    fn check<P: Provider>(self, header: &str) -> Diagnosis {
        let (verifier, body) = (
            verifier::<P>(secret(&self.receiver.key())),
            self.receiver.body(),
        );
        assert!(
            verifier.verify(body.as_bytes(), header).is_err(),
            "{self:?}"
        );
        verifier.diagnose(body.as_bytes(), header)
    }
}

#[test]
fn every_cause_is_named_alone_and_with_any_other_each_way_round() {
    use Cause::*;
    let all = [
        TrailingNewline,
        LineEndings,
        ByteOrderMark,
        ReformattedJson,
        SecretPrefix,
        SecretHexDecoded,
        Base64Signature,
        OtherProvider,
        Milliseconds,
    ];
    for (place, &first) in all.iter().enumerate() {
        for &second in &all[place..] {
            for sides in [[true, true], [true, false], [false, true], [false, false]] {
                let mut case = Case::default();
                let mut expected = vec![first];
                case.suffer(first, sides[0]);
                if second != first {
                    case.suffer(second, sides[1]);
                    expected.push(second);
                }
                // Writing the JSON again also replaces the receiver's CRLF, so one cause is enough.
                if expected == [LineEndings, ReformattedJson] && !sides[0] {
                    expected.remove(0);
                }
                assert_eq!(causes(&case.diagnose()), expected, "{case:?}");
            }
        }
    }
}

#[test]
fn the_advice_says_which_way_it_went() {
    for (at_sender, word) in [(true, "lost"), (false, "gained")] {
        let mut case = Case::default();
        case.suffer(Cause::TrailingNewline, at_sender);
        let hint = case.diagnose().hints[0].to_string();
        assert!(
            hint.starts_with("trailing_newline: ") && hint.contains(word),
            "{hint}"
        );
    }
}

#[test]
fn a_file_saved_on_windows_is_explained() {
    let saved = format!("\u{feff}{BODY}\n").replace('\n', "\r\n");
    let all = [
        Cause::TrailingNewline,
        Cause::LineEndings,
        Cause::ByteOrderMark,
    ];
    assert_eq!(explain(BODY, &saved), all);
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let utf16: Vec<u8> = saved.encode_utf16().flat_map(unit).collect();
        assert_eq!(explain(BODY, utf16), all);
    }
}

#[test]
fn blank_lines_and_spaces_at_the_end_are_one_cause() {
    assert_eq!(explain("{}", "{} \n\n"), [Cause::TrailingNewline]);
    assert_eq!(explain("{}\n", "{}\n\n \n"), [Cause::TrailingNewline]);
    assert_eq!(explain("{}\r\n", "{}"), [Cause::TrailingNewline]);
}

#[test]
fn each_usual_style_of_json_is_found_from_each_other() {
    let styles = [
        r#"{"z":"é/😀<, \"q\\","a":[1.50,{}],"n":9007199254740993}"#,
        r#"{"z":"\u00e9\/\ud83d\ude00<, \"q\\","a":[1.50,{}],"n":9007199254740993}"#,
        r#"{"z":"é\/😀<, \"q\\","a":[1.50,{}],"n":9007199254740993}"#,
        r#"{"z":"é/😀\u003c, \"q\\","a":[1.50,{}],"n":9007199254740993}"#,
        r#"{"z": "\u00e9/\ud83d\ude00<, \"q\\", "a": [1.50, {}], "n": 9007199254740993}"#,
        r#"{ "z": "é/😀<, \"q\\", "a": [1.50, {}], "n": 9007199254740993 }"#,
        r#"{ "z": "é/😀<, \"q\\", "a": [ 1.50, {} ], "n": 9007199254740993 }"#,
        r#"{
  "z": "é/😀<, \"q\\",
  "a": [
    1.50,
    {}
  ],
  "n": 9007199254740993
}"#,
        r#"{
    "z": "\u00e9\/\ud83d\ude00<, \"q\\",
    "a": [
        1.50,
        {}
    ],
    "n": 9007199254740993
}"#,
    ];
    for signed in styles {
        for given in styles.into_iter().filter(|&given| given != signed) {
            assert_eq!(
                explain(signed, given),
                [Cause::ReformattedJson],
                "{signed} as {given}"
            );
        }
    }
    assert_eq!(
        explain(r#"{ "a": 1 }"#, r#"{"a":1}"#),
        [Cause::ReformattedJson]
    );
}

#[test]
fn changed_content_gets_no_hint() {
    for (signed, given) in [
        (r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#),
        (r#"{"a":1.0}"#, r#"{"a":1}"#),
        (r#"{"a":"xy"}"#, r#"{"a":"x y"}"#),
        ("notjson", "not json"),
    ] {
        assert_eq!(explain(signed, given), [], "{signed}");
    }
}

#[test]
fn base64_is_recognised_in_its_usual_forms_and_only_when_it_matches() {
    let header = sign::<Labyrinthe>(BODY.as_bytes(), &secret(HEX), NOW);
    let hex = header.strip_prefix("sha256=").unwrap();
    let mac = const_hex::decode(hex).unwrap();
    let diagnose =
        |header: &str| verifier::<Labyrinthe>(secret(HEX)).diagnose(BODY.as_bytes(), header);
    for text in [
        STANDARD.encode(&mac),
        URL_SAFE_NO_PAD.encode(&mac),
        STANDARD.encode(hex),
    ] {
        for header in [format!("sha256={text}"), text] {
            let diagnosis = diagnose(&header);
            assert_eq!(diagnosis.mac, MacCheck::Unreadable);
            assert_eq!(causes(&diagnosis), [Cause::Base64Signature], "{header}");
        }
    }
    assert_eq!(
        diagnose(&format!("sha256={}", STANDARD.encode([7; 32]))).hints,
        []
    );
}

#[test]
fn another_providers_header_signed_bytes_or_body_is_named() {
    let body = br#"{"id":"1","event":"test.ping","timestamp":1900000000}"#;
    let header = sign::<Labyrinthe>(body, &secret(HEX), NOW);
    let around = header.replace("sha256=", "t=1900000000,v1=");
    for diagnosis in [
        verifier::<Limbo>(secret(HEX)).diagnose(body, &header),
        verifier::<Limbo>(secret(HEX)).diagnose(body, &around),
        verifier::<LimAi>(secret(HEX)).diagnose(body, &header),
    ] {
        assert_eq!(causes(&diagnosis), [Cause::OtherProvider]);
    }
    assert_eq!(
        verifier::<Limbo>(secret("another"))
            .diagnose(body, &header)
            .hints,
        []
    );
}

#[test]
fn milliseconds_are_named_only_when_genuine_and_plausible() {
    let diagnose = |time: i64, key| {
        let body = format!(r#"{{"id":"1","event":"test.ping","timestamp":{time}}}"#);
        let header = sign::<Labyrinthe>(body.as_bytes(), &secret(key), NOW);
        causes(&verifier::<Labyrinthe>(secret(HEX)).diagnose(body.as_bytes(), &header))
    };
    assert_eq!(diagnose((NOW - 86_400) * 1000, HEX), [Cause::Milliseconds]);
    assert_eq!(diagnose(NOW * 1000, "forged"), []);
    for time in [NOW + 301, NOW * 3, i64::MAX, i64::MIN] {
        assert_eq!(diagnose(time, HEX), []);
    }
}

#[test]
fn the_mac_and_the_age_are_reported_apart() {
    let header = sign::<Limbo>(BODY.as_bytes(), &secret(HEX), NOW - 86_400);
    let keys = Keys::new([secret("newer"), secret(HEX)]).unwrap();
    let genuine = verifier::<Limbo>(keys).diagnose(BODY.as_bytes(), &header);
    assert_eq!(
        genuine.to_string(),
        "MAC: matches key 1\nage: 86400 s old, outside the window"
    );
    let forged = verifier::<Limbo>(secret("newer")).diagnose(BODY.as_bytes(), &header);
    assert_eq!(forged.mac, MacCheck::Differs);
    assert_eq!((forged.age, forged.fresh), (Some(86_400), Some(false)));
}

#[test]
fn the_events_own_time_is_no_age_where_the_header_dates_the_attempt() {
    let diagnosis = verifier::<Limbo>(secret(HEX)).diagnose(BODY.as_bytes(), "garbled");
    assert_eq!((diagnosis.mac, diagnosis.age), (MacCheck::Unreadable, None));
}

#[test]
fn a_match_with_an_ended_key_is_reported() {
    let header = sign::<Limbo>(BODY.as_bytes(), &secret(HEX), NOW);
    let end = at(NOW - 1);
    let keys = Keys::new([secret("newer"), secret(HEX).until(end)]).unwrap();
    let diagnosis = verifier::<Limbo>(keys).diagnose(BODY.as_bytes(), &header);
    assert_eq!(diagnosis.mac, MacCheck::KeyEnded { key: 1, end });
    assert_eq!((diagnosis.fresh, diagnosis.hints), (Some(true), vec![]));
}

#[test]
fn nothing_shows_a_secret_or_the_expected_mac() {
    let expected = sign::<Labyrinthe>(b"{}\n", &secret(HEX), NOW);
    let header = sign::<Labyrinthe>(b"{}", &secret(HEX), NOW);
    let diagnosis = verifier::<Labyrinthe>(secret(HEX)).diagnose(b"{}\n", &header);
    let shown = format!("{diagnosis} {diagnosis:?}");
    assert!(
        !shown.contains(HEX) && !shown.contains(&expected[7..15]),
        "{shown}"
    );
}

#[test]
fn a_deep_nest_costs_neither_stack_nor_the_square_of_its_depth() {
    let nest = |gap: &str| format!("{}{gap}{}", "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(explain(&nest(""), nest(" ")), [Cause::ReformattedJson]);
    assert_eq!(explain("other", nest("")), []);
}

#[test]
fn the_right_mac_is_found_among_thousands() {
    let genuine = sign::<Limbo>(b"{}", &secret(HEX), NOW);
    let header = format!("v1={},", "ab".repeat(32)).repeat(3000) + &genuine;
    let diagnosis = verifier::<Limbo>(secret(HEX)).diagnose(b"{}\n", &header);
    assert_eq!(causes(&diagnosis), [Cause::TrailingNewline]);
}

#[test]
fn the_work_is_bounded_and_the_diagnosis_says_so() {
    let keys = Keys::new((0..200).map(|n| secret(&format!("key{n}")))).unwrap();
    let header = format!("sha256={}", "ab".repeat(32));
    let diagnosis = verifier::<LimAi>(keys).diagnose(&vec![b'x'; 2 << 20], &header);
    assert!(diagnosis.cut_short && diagnosis.hints.is_empty());
}

proptest! {
    #![proptest_config(Config {
        cases: 200,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_forgery_gets_no_hint_and_causes_no_panic(
        body in r#"[\[{][\]\[{}"\\,: \r\nué/0]{0,40}"#,
        extra in "[tv1=,é +/A]{0,60}",
    ) {
        let header = format!("{},{extra}", sign::<Limbo>(body.as_bytes(), &secret("forger"), NOW));
        let diagnosis = verifier::<Limbo>(secret(HEX)).diagnose(body.as_bytes(), &header);
        prop_assert_eq!(diagnosis.hints, []);
    }
}
