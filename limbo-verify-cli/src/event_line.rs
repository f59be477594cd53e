//! The line that is printed for an event.

use limbo_verify::{Event, Provider, RawEvent};
use serde::Serialize;

/// What `verify` prints.
pub(crate) fn event_line<P: Provider>(event: &Event<P>) -> String {
    line(&event.into(), event.is_known())
}

/// The same for `listen`, where an event whose `data` does not fit its type is not `known`.
pub(crate) fn raw_event_line<P: Provider>(event: &RawEvent) -> String {
    let typed = Event::<P>::from_trusted(event.body.clone());
    line(event, typed.is_ok_and(|typed| typed.is_known()))
}

fn line(event: &RawEvent, known: bool) -> String {
    #[derive(Serialize)]
    struct Facts<'a> {
        ok: bool,
        provider: &'a str,
        id: &'a str,
        #[serde(rename = "type")]
        kind: &'a str,
        known: bool,
    }
    let facts = Facts {
        ok: true,
        provider: event.provider,
        id: &event.id,
        kind: &event.kind,
        known,
    };
    with_body(&facts, &event.body)
}

/// The fields of the struct `facts`, then a verified `body` as `event`. The body is copied and not
/// parsed again, so numbers stay exact and depth has no limit.
pub(crate) fn with_body(facts: &impl Serialize, body: &[u8]) -> String {
    let mut line = serde_json::to_string(facts).expect("the facts are plain fields");
    line.pop();
    line.push_str(r#","event":"#);
    // An inbox keeps a body with a byte-order mark, which is not JSON.
    let body = String::from_utf8_lossy(body);
    push_on_one_line(&mut line, body.trim_start_matches('\u{feff}'));
    line.push('}');
    line
}

/// Appends valid `json` less the white space between its tokens.
pub(crate) fn push_on_one_line(line: &mut String, json: &str) {
    line.reserve(json.len() + 2);
    let (mut in_string, mut escaped, mut kept_from) = (false, false, 0);
    for (at, byte) in json.bytes().enumerate() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b' ' | b'\t' | b'\r' | b'\n' if !in_string => {
                line.push_str(&json[kept_from..at]);
                kept_from = at + 1;
            }
            _ => {}
        }
    }
    line.push_str(&json[kept_from..]);
}
