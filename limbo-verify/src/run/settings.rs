//! The checks on a receiver's and a worker's settings.

use std::time::Duration;

use crate::SetupError;

/// The longest that anything is timed for, which keeps every clock's arithmetic in range.
pub(crate) const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
pub(crate) const MILLISECOND: Duration = Duration::from_millis(1);
/// Below this a lease can end between two renewals, and then protects nothing.
pub(crate) const MIN_LEASE: Duration = Duration::from_millis(100);

/// Refuses a `value` under `least`, and reads one such as `Duration::MAX` as a century.
pub(crate) fn at_least(
    name: &'static str,
    value: Duration,
    least: Duration,
) -> Result<Duration, SetupError> {
    if value < least {
        return Err(SetupError::Setting {
            name,
            found: format!("{value:?}"),
            expected: format!("at least {least:?}"),
        });
    }
    Ok(value.min(CENTURY))
}

pub(crate) fn not_zero(name: &'static str, value: usize) -> Result<(), SetupError> {
    match value {
        0 => Err(SetupError::Setting {
            name,
            found: "0".into(),
            expected: "at least 1".into(),
        }),
        _ => Ok(()),
    }
}
