//! What every backend shares: URLs, names and keys.

mod any;
mod key;
mod url;

pub use self::any::AnyStore;
pub(crate) use self::key::StoredKey;
pub(crate) use self::url::Backend;
use crate::Error;

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    if name.is_empty() || name.len() > 255 || name.trim() != name || name.contains(char::is_control)
    {
        return Err(Error::Setup(
            "the endpoint's name must be 1 to 255 bytes, with no control characters and no space \
             at either end"
                .into(),
        ));
    }
    Ok(())
}

/// Whole milliseconds, rounded up, and at most a century so that no backend's clock overflows.
pub(crate) fn millis(span: std::time::Duration) -> i64 {
    span.as_nanos()
        .div_ceil(1_000_000)
        .min(100 * 365 * 86_400_000) as i64
}
