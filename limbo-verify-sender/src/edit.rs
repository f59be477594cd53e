//! Changes one value in a JSON text and leaves every other byte as it was.

use std::collections::HashMap;
use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::near_miss;

/// How far down a field that was put at the wrong level is looked for.
const MAX_DEPTH: usize = 6;

/// Where an object and the values of its fields lie in a body.
struct Object {
    span: Range<usize>,
    fields: HashMap<String, Range<usize>>,
}

impl Object {
    fn read(body: &[u8], span: Range<usize>) -> Option<Self> {
        let text = &body[span];
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let text = text.trim_ascii();
        let span_of = |part: &[u8]| {
            let start = part.as_ptr().addr() - body.as_ptr().addr();
            start..start + part.len()
        };
        let fields: HashMap<String, &RawValue> = serde_json::from_slice(text).ok()?;
        let fields = fields.into_iter();
        Some(Self {
            span: span_of(text),
            fields: fields
                .map(|(name, value)| (name, span_of(value.get().as_bytes())))
                .collect(),
        })
    }

    /// The object that holds the last name of a dotted `path`, and that name.
    fn holding<'p>(body: &[u8], path: &'p str) -> Result<(Self, &'p str), String> {
        let mut object = Self::read(body, 0..body.len()).ok_or("the body is not a JSON object")?;
        let mut rest = path;
        while let Some((name, after)) = rest.split_once('.') {
            object = Self::read(body, object.field(name)?)
                .ok_or_else(|| format!("{name:?} is not an object"))?;
            rest = after;
        }
        Ok((object, rest))
    }

    fn field(&self, name: &str) -> Result<Range<usize>, String> {
        let span = self.fields.get(name).cloned();
        span.ok_or_else(|| format!("there is no field {name:?}"))
    }

    fn near_miss(&self, name: &str) -> Option<&str> {
        near_miss::among(name, self.fields.keys().map(String::as_str))
    }

    /// The shortest path from here to a field called `name`.
    fn path_to(&self, body: &[u8], name: &str, depth: usize) -> Option<String> {
        if self.fields.contains_key(name) {
            return Some(name.to_owned());
        }
        let depth = depth.checked_sub(1)?;
        let paths = self.fields.iter().filter_map(|(field, span)| {
            let rest = Self::read(body, span.clone())?.path_to(body, name, depth)?;
            Some(format!("{field}.{rest}"))
        });
        paths.min_by_key(|path| (path.len(), path.clone()))
    }

    /// Where the last value before `place` ends.
    fn end_before(&self, place: usize) -> Option<usize> {
        let ends = self.fields.values().map(|span| span.end);
        ends.filter(|&end| end <= place).max()
    }
}

pub(crate) fn get<T: DeserializeOwned>(body: &[u8], path: &str) -> Option<T> {
    let (object, name) = Object::holding(body, path).ok()?;
    serde_json::from_slice(&body[object.field(name).ok()?]).ok()
}

/// The path that was probably meant, if `path` names no field: one with a name corrected, or with
/// the same name at another level.
pub(crate) fn likely_path(body: &[u8], path: &str) -> Option<String> {
    let root = || Object::read(body, 0..body.len());
    let (mut object, mut start) = (root()?, 0);
    for name in path.split('.') {
        let (before, after) = (&path[..start], &path[start + name.len()..]);
        let Some(span) = object.fields.get(name) else {
            let corrected = object.near_miss(name).map(|near| [before, near].concat());
            let moved = || root()?.path_to(body, name, MAX_DEPTH);
            return corrected.or_else(moved).map(|path| path + after);
        };
        object = Object::read(body, span.clone())?;
        start += name.len() + 1;
    }
    None
}

/// Replaces the value at `path`, or adds it as the last field of its object.
pub(crate) fn set(body: &[u8], path: &str, value: &Value) -> Result<Vec<u8>, String> {
    let (object, name) = Object::holding(body, path)?;
    if let Ok(span) = object.field(name) {
        return Ok(splice(body, span, &value.to_string()));
    }
    let (place, comma) = match object.end_before(object.span.end) {
        Some(end) => (end, ","),
        None => (object.span.start + 1, ""),
    };
    let field = format!("{comma}{}:{value}", Value::from(name));
    Ok(splice(body, place..place, &field))
}

pub(crate) fn remove(body: &[u8], path: &str) -> Result<Vec<u8>, String> {
    let (object, name) = Object::holding(body, path)?;
    let value = object.field(name)?;
    let span = match object.end_before(value.start) {
        Some(end) => end..value.end,
        None => {
            let mut after = body[value.end..object.span.end].iter();
            let comma = after.position(|&byte| byte == b',');
            object.span.start + 1..value.end + comma.map_or(0, |place| place + 1)
        }
    };
    Ok(splice(body, span, ""))
}

fn splice(body: &[u8], span: Range<usize>, text: &str) -> Vec<u8> {
    [&body[..span.start], text.as_bytes(), &body[span.end..]].concat()
}
