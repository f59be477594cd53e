//! What every backend shares. A call becomes a request in a [`Lane`], whose task sends whatever
//! has queued up as one batch over a [`Link`].

mod any;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod ids;
mod key;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod lane;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod link;
mod url;

pub use self::any::AnyStore;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use self::ids::{Action, IdRequest, IdSession, Ids, store_by_ids};
pub(crate) use self::key::StoredKey;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use self::lane::{Lane, Request};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) use self::link::{Fault, Link};
pub(crate) use self::url::Backend;
use crate::Error;

/// The version of the tables and keys. It changes only when older code would misread them.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) const FORMAT: i64 = 1;

#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn check_format(found: i64) -> Result<(), Error> {
    match found {
        FORMAT => Ok(()),
        _ => Err(Error::Format {
            found,
            known: FORMAT,
        }),
    }
}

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
