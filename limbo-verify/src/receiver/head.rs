use std::borrow::Cow;

use crate::verify::signature;

/// The part of an HTTP request before its body, as an adapter shows it to the pipeline.
pub trait Head {
    /// Every line of the header with this lower-case name.
    fn header(&self, name: &str) -> impl Iterator<Item = &[u8]>;

    /// The host in the request's target, where HTTP/2 puts it, if there is one.
    fn authority(&self) -> Option<&str>;

    /// The percent-decoded value of a path parameter: `None` if the route has none of this name,
    /// and empty if its value is not text.
    fn path_parameter(&mut self, name: &str) -> Option<String>;
}

/// A header's lines as one value.
#[inline]
pub(super) fn joined<'a>(head: &'a impl Head, name: &'a str) -> Cow<'a, [u8]> {
    let mut lines = head.header(name);
    match (lines.next(), lines.next()) {
        (only, None) => Cow::Borrowed(only.unwrap_or_default()),
        _ => Cow::Owned(signature::join(head.header(name))),
    }
}

#[inline]
pub(super) fn declared_length(head: &impl Head) -> Option<u64> {
    let line = head.header("content-length").next()?;
    str::from_utf8(line).ok()?.parse().ok()
}
