//! Data goes to stdout and words to stderr. Nothing here panics on a closed pipe, and outside text
//! cannot steer a terminal or break a line.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;

use crate::failure::Failure;

/// Writes `value` to stdout as one line of JSON, and flushes it.
pub(crate) fn print(value: &impl Serialize) -> Result<(), Failure> {
    print_json(serde_json::to_string(value).map_err(Failure::setup)?)
}

/// As [`print`], for JSON that is already text, on one line.
pub(crate) fn print_json(json: String) -> Result<(), Failure> {
    write(&line(json))
}

/// `text` as one safe line. In a JSON string the escapes mean what they replace.
pub(crate) fn line(text: String) -> Vec<u8> {
    (escape_controls(text) + "\n").into_bytes()
}

/// Writes `bytes` to stdout as they are, and flushes them.
pub(crate) fn write(bytes: &[u8]) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    let written = stdout.write_all(bytes).and_then(|()| stdout.flush());
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::setup(format_args!("cannot write to stdout: {error}")),
    })
}

/// Writes one line for people to stderr.
pub(crate) fn say(words: impl Display) {
    // With stderr gone there is no one left to tell.
    let _ = io::stderr().write_all(&line(words.to_string()));
}

/// `text` with whatever could steer a terminal spelt as a JSON escape.
pub(crate) fn escape_controls(text: String) -> String {
    // Line and paragraph separators, and the marks that reorder text on a screen.
    let steers = |c: char| matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_unsafe = |c: char| c.is_control() || steers(c);
    if !text.contains(is_unsafe) {
        return text;
    }
    let mut escaped = String::with_capacity(text.len() + 16);
    for c in text.chars() {
        if is_unsafe(c) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
