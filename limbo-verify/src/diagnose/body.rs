//! What a body may have been before an editor, a shell or a framework had it.

use super::hint::{self, Hint};
use super::json;

pub(super) const MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) type Originals<'a> = Box<dyn Iterator<Item = (Hint, Vec<u8>)> + 'a>;

/// Each step undoes one kind of accident. The encoding comes first so that the others see UTF-8.
pub(super) const STEPS: [fn(&[u8]) -> Originals<'_>; 4] = [mark, layout, line_ends, last_newline];

fn mark(body: &[u8]) -> Originals<'_> {
    let from_utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        let text = String::from_utf16_lossy(&units);
        (hint::SAVED_AS_UTF16, text.into_bytes())
    };
    let original = match body {
        [0xff, 0xfe, rest @ ..] => from_utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => from_utf16(rest, u16::from_be_bytes),
        _ => match body.strip_prefix(MARK) {
            Some(rest) => (hint::MARK_ADDED, rest.to_vec()),
            None => (hint::MARK_LOST, [MARK, body].concat()),
        },
    };
    Box::new([original].into_iter())
}

fn layout(body: &[u8]) -> Originals<'_> {
    let (mark, rest) = body.split_at(if body.starts_with(MARK) {
        MARK.len()
    } else {
        0
    });
    // What surrounds the JSON is left for the other steps, so that each accident gets its name.
    let (value, end) = rest.split_at(rest.trim_ascii_end().len());
    let Ok(value) = str::from_utf8(value.trim_ascii_start()) else {
        return Box::new(std::iter::empty());
    };
    Box::new(
        json::rewritings(value).map(move |json| (hint::REFORMATTED, [mark, &json, end].concat())),
    )
}

fn line_ends(body: &[u8]) -> Originals<'_> {
    let with = move |line_end: &[u8]| {
        let mut converted = Vec::with_capacity(body.len());
        let mut rest = body;
        while let Some(at) = memchr::memchr2(b'\r', b'\n', rest) {
            converted.extend_from_slice(&rest[..at]);
            converted.extend_from_slice(line_end);
            let after = rest[at..].strip_prefix(b"\r\n");
            rest = after.unwrap_or(&rest[at + 1..]);
        }
        converted.extend_from_slice(rest);
        converted
    };
    let ends = [
        (hint::SIGNED_WITH_LF, "\n"),
        (hint::SIGNED_WITH_CRLF, "\r\n"),
    ];
    Box::new((ends.into_iter()).map(move |(hint, end)| (hint, with(end.as_bytes()))))
}

fn last_newline(body: &[u8]) -> Originals<'_> {
    let trimmed = body.trim_ascii_end();
    let first_newline = memchr::memchr(b'\n', &body[trimmed.len()..]);
    let with_one = first_newline.map(|at| &body[..=trimmed.len() + at]);
    let originals = [
        (hint::NEWLINE_ADDED, Some(trimmed), ""),
        (hint::NEWLINE_ADDED, with_one, ""),
        (hint::NEWLINE_LOST, Some(body), "\n"),
        (hint::NEWLINE_LOST, Some(body), "\r\n"),
    ];
    let join = |(hint, start, end): (_, Option<&[u8]>, &str)| {
        Some((hint, [start?, end.as_bytes()].concat()))
    };
    Box::new(originals.into_iter().filter_map(join))
}
