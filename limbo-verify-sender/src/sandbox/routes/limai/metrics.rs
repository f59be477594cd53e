//! Counts over a subscription's delivery log.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use limbo_verify::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::common::{WebhookPath, time};
use crate::sandbox::routes::common::{JsonError, Shared};
use crate::sandbox::vendors::limai::Status;

const HOUR: i64 = 3_600;
const DAY: i64 = 24 * HOUR;

#[derive(Deserialize)]
pub(super) struct Range {
    window: Option<String>,
    bucket: Option<String>,
}

#[derive(Default)]
struct Counts {
    successful: u64,
    failed: u64,
    pending: u64,
}

impl Counts {
    fn add(&mut self, status: Status) {
        match status {
            Status::Success => self.successful += 1,
            Status::Failed | Status::DeadLettered => self.failed += 1,
            Status::Pending | Status::Retrying => self.pending += 1,
        }
    }

    fn object(&self) -> Value {
        let total = self.successful + self.failed + self.pending;
        json!({
            "totalEvents": total,
            "successfulEvents": self.successful,
            "failedEvents": self.failed,
            "pendingEvents": self.pending,
            "successRate": ratio(100 * self.successful, total),
        })
    }
}

/// To two decimals, and with none when whole, as JavaScript writes it.
fn ratio(sum: u64, count: u64) -> Value {
    match (100 * sum + count / 2).checked_div(count).unwrap_or(0) {
        hundredths if hundredths % 100 == 0 => (hundredths / 100).into(),
        hundredths => (hundredths as f64 / 100.0).into(),
    }
}

pub(super) async fn show(
    State(engine): Shared,
    path: WebhookPath,
    range: Result<Query<Range>, QueryRejection>,
) -> Result<Json<Value>, JsonError> {
    let mut state = engine.lock();
    let subscription = state.limai.find(&path)?;
    let Query(range) = range.map_err(JsonError::bad_request)?;
    let window = range.window.as_deref().unwrap_or("7d");
    let bucket = range.bucket.as_deref().unwrap_or("day");
    let reach = match window {
        "24h" => DAY,
        "7d" => 7 * DAY,
        "30d" => 30 * DAY,
        _ => return Err(JsonError::bad_request("window must be 24h, 7d or 30d")),
    };
    let step = match bucket {
        "hour" => HOUR,
        "day" => DAY,
        _ => return Err(JsonError::bad_request("bucket must be hour or day")),
    };

    let since = engine.clock.now().as_second() - reach;
    let (mut all, mut timed, mut milliseconds) = (Counts::default(), 0, 0);
    let mut per_route = BTreeMap::<_, Counts>::new();
    let mut series = BTreeMap::<_, Counts>::new();
    let rows = subscription.log.iter().rev();
    for row in rows.take_while(|row| row.enqueued_at.as_second() >= since) {
        let route = (row.route.family, &*row.route.id, &*row.route.name);
        let start = row.enqueued_at.as_second().div_euclid(step) * step;
        all.add(row.status);
        per_route.entry(route).or_default().add(row.status);
        series.entry(start).or_default().add(row.status);
        timed += u64::from(row.duration_ms.is_some());
        milliseconds += row.duration_ms.unwrap_or(0);
    }

    let per_route = per_route.into_iter().map(|((family, id, name), counts)| {
        let mut object = counts.object();
        object["routeFamily"] = family.name().into();
        object["routeId"] = id.into();
        object["routeName"] = name.into();
        object
    });
    let series = series.into_iter().map(|(start, counts)| {
        json!({
            "bucket": Timestamp::from_second(start).ok().map(time),
            "successful": counts.successful,
            "failed": counts.failed,
            "pending": counts.pending,
        })
    });
    let mut object = all.object();
    object["organizationId"] = "org_h5t2wq".into();
    object["averageResponseTime"] = ratio(milliseconds, timed);
    object["perRoute"] = per_route.collect();
    object["series"] = series.collect();
    object["window"] = window.into();
    object["bucket"] = bucket.into();
    Ok(Json(object))
}
