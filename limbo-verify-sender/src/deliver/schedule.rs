//! When a vendor tries again.

use std::time::Duration;

use fastrand::Rng;
use jiff::fmt::rfc2822::DateTimeParser;
use limbo_verify::Timestamp;

use crate::{Answer, Attempt, Vendor};

/// The wait after the `last` attempt, which is retry number `retry` or, at 0, the first. There is
/// none after a 2xx, or once the vendor gives up.
pub(crate) fn wait<P: Vendor>(retry: usize, last: &Attempt, rng: &mut Rng) -> Option<Duration> {
    if last.is_acknowledged() {
        return None;
    }
    let jitter = f64::from(P::JITTER_PERCENT.min(100)) / 100.0;
    let nominal = P::RETRY_WAITS.get(retry)?;
    let scheduled = nominal.mul_f64(1.0 + jitter * (2.0 * rng.f64() - 1.0));
    let answer = last.answer.as_ref().ok();
    let asked = answer.and_then(|answer| retry_after(answer, last.sent_at));
    Some(scheduled.max(asked.unwrap_or_default().min(P::MAX_RETRY_AFTER)))
}

fn retry_after(answer: &Answer, now: Timestamp) -> Option<Duration> {
    let value = answer.header("retry-after")?.trim();
    if !matches!(answer.status, 429 | 503) || value.is_empty() {
        return None;
    }
    if value.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(value.parse().map_or(Duration::MAX, Duration::from_secs));
    }
    let date = DateTimeParser::new().parse_timestamp(value).ok()?;
    date.duration_since(now).try_into().ok()
}
