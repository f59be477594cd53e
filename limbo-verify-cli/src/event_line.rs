//! The line that `verify` and `listen` print for an event.

use limbo_verify::{Event, Provider};
use serde_json::Value;

/// The event's facts, then its whole body. The body is copied and not parsed again, so numbers stay
/// exact and depth has no limit.
pub(crate) fn event_line<P: Provider>(event: &Event<P>) -> String {
    let mut line = format!(
        r#"{{"ok":true,"provider":"{}","id":{},"type":{},"known":{},"event":"#,
        P::NAME,
        Value::from(&*event.id),
        Value::from(&*event.kind),
        event.is_known(),
    );
    push_on_one_line(&mut line, &String::from_utf8_lossy(&event.body));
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
