//! Writes JSON again as the usual encoders would. It works on tokens and builds no tree, so keys
//! keep their order, numbers their digits, and depth costs no stack.

use std::fmt::Write;

/// Which characters an encoder escapes although JSON does not ask it to.
const ESCAPES: [fn(char) -> bool; 5] = [
    // JavaScript and serde_json.
    |_| false,
    // PHP.
    |c| c == '/' || !c.is_ascii(),
    // Python.
    |c| !c.is_ascii(),
    // PHP with JSON_UNESCAPED_UNICODE.
    |c| matches!(c, '/' | '\u{2028}' | '\u{2029}'),
    // Go and Rails.
    |c| matches!(c, '<' | '>' | '&' | '\u{2028}' | '\u{2029}'),
];

#[derive(Clone, Copy)]
enum Spacing {
    AsItIs,
    Compact,
    /// A space after each comma and colon, and inside the brackets that are listed.
    Spaced(&'static [u8]),
    Indented(&'static str),
}

const SPACINGS: [Spacing; 8] = [
    Spacing::Compact,
    Spacing::AsItIs,
    Spacing::Spaced(b""),
    Spacing::Indented("  "),
    Spacing::Indented("    "),
    Spacing::Indented("\t"),
    Spacing::Spaced(b"{}"),
    Spacing::Spaced(b"{}[]"),
];

/// `json` in every usual style, made one at a time. Nothing if it is no object or array.
pub(super) fn rewritings(json: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let mut texts = Vec::new();
    if json.starts_with(['{', '[']) {
        let plain = unescaped(json);
        texts.push(json.to_owned());
        for text in ESCAPES.map(|escapes| escaped(&plain, escapes)) {
            if !texts.contains(&text) {
                texts.push(text);
            }
        }
    }
    // Vendors send compact JSON, so every compact style comes before any other.
    let count = texts.len();
    let styles = SPACINGS
        .into_iter()
        .flat_map(move |spacing| (0..count).map(move |text| (text, spacing)));
    styles.filter_map(move |(text, spacing)| spaced(&texts[text], spacing))
}

/// Splits off each string, each mark of punctuation, and each run of space or of anything else.
fn tokens(json: &str) -> impl Iterator<Item = &str> {
    let is_mark = |byte: &u8| matches!(byte, b'"' | b'{' | b'}' | b'[' | b']' | b',' | b':');
    let mut rest = json;
    std::iter::from_fn(move || {
        let bytes = rest.as_bytes();
        let end = match bytes.first()? {
            b'"' => string_end(bytes),
            first if is_mark(first) => Some(1),
            first => bytes.iter().position(|byte| {
                is_mark(byte) || byte.is_ascii_whitespace() != first.is_ascii_whitespace()
            }),
        };
        let token;
        (token, rest) = rest.split_at(end.unwrap_or(rest.len()));
        Some(token)
    })
}

fn string_end(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += memchr::memchr2(b'"', b'\\', bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some(at + 1);
        }
        at += 2;
    }
}

/// `json` with only the escapes that JSON requires.
fn unescaped(json: &str) -> String {
    let mut plain = String::with_capacity(json.len());
    for token in tokens(json) {
        let text = token.contains('\\').then(|| serde_json::from_str(token));
        match text.and_then(Result::ok) {
            Some(text) => plain.push_str(&serde_json::Value::String(text).to_string()),
            None => plain.push_str(token),
        }
    }
    plain
}

/// Needs no tokens, since these characters can stand only in strings.
fn escaped(plain: &str, escapes: fn(char) -> bool) -> String {
    let mut text = String::with_capacity(plain.len());
    for c in plain.chars() {
        match c {
            _ if !escapes(c) => text.push(c),
            '/' => text.push_str("\\/"),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(text, "\\u{unit:04x}");
                }
            }
        }
    }
    text
}

/// `None` if the result outgrows any real body's, as indenting deep nests does: by their square.
fn spaced(json: &str, spacing: Spacing) -> Option<Vec<u8>> {
    if let Spacing::AsItIs = spacing {
        return Some(json.into());
    }
    let most = json.len() * 4 + 64 * 1024;
    let mut out = Vec::with_capacity(json.len());
    let (mut depth, mut last) = (0_usize, 0);
    for token in tokens(json).map(str::as_bytes) {
        let first = token[0];
        if first.is_ascii_whitespace() {
            continue;
        }
        let (opened, closes) = (matches!(last, b'{' | b'['), matches!(first, b'}' | b']'));
        depth = (depth + usize::from(opened)).saturating_sub(usize::from(closes));
        // An empty object or array has nothing inside it in any style.
        let inside_bracket = opened != closes;
        match spacing {
            Spacing::Spaced(padded) => {
                let bracket = if opened { last } else { first };
                if matches!(last, b',' | b':') || (inside_bracket && padded.contains(&bracket)) {
                    out.push(b' ');
                }
            }
            Spacing::Indented(_) if last == b':' => out.push(b' '),
            Spacing::Indented(indent) if inside_bracket || last == b',' => {
                if out.len() > most {
                    return None;
                }
                out.push(b'\n');
                for _ in 0..depth {
                    out.extend_from_slice(indent.as_bytes());
                }
            }
            _ => {}
        }
        out.extend_from_slice(token);
        last = first;
    }
    Some(out)
}
