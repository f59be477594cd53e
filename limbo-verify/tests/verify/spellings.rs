//! Values that are spelt another way. CI also runs these under serde_json's
//! `arbitrary_precision`.

use std::collections::HashMap;
use std::fmt::Debug;
use std::marker::PhantomData;
use std::time::Duration;

use limbo_verify::{
    Envelope, Event, Labyrinthe, LimAi, Limbo, Provider, RawJson, Scheme, labyrinthe,
};
use serde::de::DeserializeOwned;
use serde::{Deserializer, Serialize};
use serde_json::{Value, json};

use crate::fixture_bodies;

fn leaves(value: &Value, pointer: String) -> Vec<(String, Value)> {
    match value.as_object() {
        Some(fields) => fields
            .iter()
            .flat_map(|(name, value)| leaves(value, format!("{pointer}/{name}")))
            .collect(),
        None => vec![(pointer, value.clone())],
    }
}

/// What the field at `pointer` reads as, when it is written as `json`.
fn read_as<P: Provider>(body: &str, pointer: &str, json: &str) -> Result<Value, &'static str> {
    let mut body: Value = serde_json::from_str(body).unwrap();
    *body.pointer_mut(pointer).unwrap() = json!("HERE");
    let event = Event::<P>::from_trusted(body.to_string().replace("\"HERE\"", json));
    let event = event.map_err(|refusal| refusal.code())?;
    let written = format!(
        r#"{{"data":{}}}"#,
        serde_json::to_string(&event.data).unwrap()
    );
    let mut written: Value = serde_json::from_str(&written).unwrap();
    if let Value::Object(meta) = json!(event.meta) {
        written.as_object_mut().unwrap().extend(meta);
    }
    Ok(written.pointer(pointer).cloned().unwrap_or_default())
}

fn every_field_follows_the_rule<P: Provider>() -> usize {
    let mut checked = 0;
    for (_, body) in fixture_bodies::<P>() {
        let event = Event::<P>::from_trusted(body.clone()).unwrap();
        if format!("{:?}", event.data).contains("(RawJson(") && P::NAME == "limai" {
            continue;
        }
        let fixture: Value = serde_json::from_str(&body).unwrap();
        let mut fields = leaves(&fixture["data"], "/data".into());
        fields.extend(leaves(&json!(event.meta), String::new()));
        for (pointer, value) in fields {
            if pointer.is_empty()
                || fixture.pointer(&pointer).is_none()
                || pointer.contains("/errors")
                || pointer.contains("by_status/")
            {
                continue;
            }
            let read = |json: &str| read_as::<P>(&body, &pointer, json);
            let misfit = read("null").map_err(|_| "bad_event_data");
            assert_eq!(read("[true]"), misfit, "{pointer}");
            if let Some(number) = value.as_i64() {
                for form in [
                    format!("\"{number}\""),
                    format!("{number}.0"),
                    format!("{number}e0"),
                ] {
                    assert_eq!(read(&form), Ok(value.clone()), "{pointer} as {form}");
                }
                for form in [
                    "1.5",
                    "1.0000000000000000001",
                    "1e-400",
                    "1e400",
                    "\"\"",
                    "\"inf\"",
                ] {
                    assert_eq!(read(form), misfit, "{pointer} as {form}");
                }
            } else if pointer.ends_with("_at") {
                for form in ["\"\"", "\"2027-01-02 07:00:00\"", "1900000000"] {
                    assert_eq!(read(form), Ok(Value::Null), "{pointer} as {form}");
                }
            } else if value.is_string() && !pointer.ends_with("date") {
                for digits in ["30003", "-1.50", "1e3", "123456789012345678901234567890"] {
                    assert_eq!(read(digits), Ok(json!(digits)), "{pointer}");
                }
            }
            checked += 1;
        }
    }
    checked
}

#[test]
fn every_field_of_every_vendor_is_read_without_loss_or_absent_or_refused() {
    assert!(every_field_follows_the_rule::<Limbo>() > 25);
    assert!(every_field_follows_the_rule::<Labyrinthe>() > 20);
    assert!(every_field_follows_the_rule::<LimAi>() > 10);
}

fn data(kind: &str, data: &str) -> labyrinthe::Data {
    let body = format!(r#"{{"id":"1","event":"{kind}","data":{data},"timestamp":1900000000.0}}"#);
    Event::<Labyrinthe>::from_trusted(body).unwrap().data
}

#[test]
fn several_misfits_leave_the_other_fields_whole() {
    let odd = r#"{"campaign_id":7,"name":false,"recipients_count":"3","credits_charged":"many",
        "messages_by_status":{"sent":1,"failed":"some"},"completed_at":""}"#;
    let plain = r#"{"campaign_id":"7","recipients_count":3}"#;
    assert_eq!(
        data("campaign.completed", odd),
        data("campaign.completed", plain)
    );
}

#[test]
fn an_error_from_raw_json_gives_the_path_and_the_kinds_but_no_value() {
    #[derive(Debug, serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "only its errors are of interest")]
    struct Mine {
        to: Option<Vec<u8>>,
        by_phone: Option<HashMap<String, bool>>,
        result: Option<Result<u8, u8>>,
    }
    for (json, expected) in [
        (
            r#""+243000000001""#,
            "at `.`: expected struct Mine, found string",
        ),
        (
            r#"{"to":[1,"+243000000001"]}"#,
            "at `to[1]`: expected u8, found string",
        ),
        (
            r#"{"to":[243000000001]}"#,
            "at `to[0]`: expected u8, found integer",
        ),
        (
            r#"{"by_phone":{"243000000001":[]}}"#,
            "at `by_phone.*`: expected a boolean, found sequence",
        ),
        (
            r#"{"result":"243000000001"}"#,
            "at `result`: the value is not in the documented form",
        ),
        (
            r#"{"result":{"Ok":"x"}}"#,
            "at `result.Ok`: expected u8, found string",
        ),
        (
            r#"{"243000000001":1}"#,
            "at `*`: the value is not in the documented form",
        ),
    ] {
        let raw: RawJson = serde_json::from_str(json).unwrap();
        let error: serde_json::Error = raw.parse::<Mine>().unwrap_err();
        assert_eq!(error.to_string(), expected);
        assert!(!format!("{error:?}").contains("243"));
    }
}

/// A provider whose `data` is a `T`.
#[derive(Clone, Debug)]
struct Of<T>(PhantomData<T>);

impl<T> Provider for Of<T>
where
    T: DeserializeOwned + Serialize + Clone + Debug + Send + Sync + Unpin + 'static,
{
    const NAME: &str = "of";
    const SIGNATURE_HEADER: &str = Labyrinthe::SIGNATURE_HEADER;
    const SCHEME: Scheme = Labyrinthe::SCHEME;
    const ENVELOPE: Envelope = Labyrinthe::ENVELOPE;
    const EVENT_TYPES: &[&str] = &[];
    const RETENTION: Duration = Labyrinthe::RETENTION;
    type Data = T;
    type Meta = ();

    fn decode_data<'de, D: Deserializer<'de>>(_: &str, data: D) -> Result<T, D::Error> {
        T::deserialize(data)
    }
}

fn read<T>(data: &str) -> Option<T>
where
    Of<T>: Provider<Data = T>,
{
    let body = format!(r#"{{"id":"1","event":"x","timestamp":1,"data":{data}}}"#);
    Some(Event::<Of<T>>::from_trusted(body).ok()?.data)
}

#[test]
fn the_rule_reaches_into_lists_and_up_to_the_largest_integer() {
    let numbers = read::<Vec<u64>>(r#"["18446744073709551615",2.0]"#);
    assert_eq!(numbers, Some(vec![u64::MAX, 2]));
}

#[test]
fn the_rule_ends_at_64_absent_fields_and_32_levels() {
    let misfits = |count| read::<Vec<Option<u8>>>(&json!(vec![true; count]).to_string());
    assert_eq!(misfits(64), Some(vec![None; 64]));
    assert_eq!(misfits(65), None);

    #[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
    struct Chain {
        next: Option<Box<Chain>>,
        number: u8,
    }
    let chain = |levels: usize| {
        let outer = r#"{"number":1,"next":"#.repeat(levels - 1);
        let chain = read::<Chain>(&format!(
            r#"{outer}{{"number":"1"}}{}"#,
            "}".repeat(levels - 1)
        ));
        std::iter::successors(chain.as_ref(), |link| link.next.as_deref()).count()
    };
    assert_eq!([chain(32), chain(33)], [32, 32]);
}

#[test]
fn a_status_parses_from_any_text() {
    use labyrinthe::MessageStatus::{Other, Sent};
    assert_eq!("sent".parse(), Ok(Sent));
    assert_eq!("read".parse(), Ok(Other("read".into())));
}
