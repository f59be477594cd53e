//! A subscription's delivery log, and retries from it.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use limbo_verify::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use super::common::{WebhookPath, not_found, time};
use crate::deliver::clock::after;
use crate::sandbox::queue;
use crate::sandbox::routes::common::{JsonError, Shared, parse};
use crate::sandbox::vendors::limai::{Job, Row, Status};

const RETAINED_FOR: Duration = Duration::from_hours(7 * 24);
const MAX_LIMIT: usize = 100;

impl Row {
    fn object(&self, subscription: &str) -> Value {
        let (sample, family) = (&self.outgoing.sample, self.route.family.name());
        let mut object = json!({
            "eventId": sample.id(),
            "subscriptionId": subscription,
            "eventType": sample.kind(),
            "timestamp": time(self.enqueued_at),
            "url": *self.url,
            "status": self.status,
            "retryCount": self.attempts.saturating_sub(1),
            "routeFamily": family,
            "responseCode": self.response.as_ref().map(|response| response.0),
            "responseBody": self.response.as_ref().map(|response| &response.1),
            "errorType": self.error_type,
            "durationMs": self.duration_ms,
            format!("{family}Id"): *self.route.id,
            format!("{family}Name"): *self.route.name,
        });
        if let Some(fields) = object.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        object
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Filter {
    status: Option<Status>,
    event_type: Option<String>,
    limit: Option<std::num::NonZeroUsize>,
    #[serde(default)]
    offset: usize,
}

pub(super) async fn list(
    State(engine): Shared,
    path: WebhookPath,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Result<Json<Value>, JsonError> {
    let mut state = engine.lock();
    let subscription = state.limai.find(&path)?;
    let Query(filter) = filter.map_err(JsonError::bad_request)?;
    let limit = filter.limit.map_or(50, |limit| limit.get().min(MAX_LIMIT));
    let rows = subscription.log.iter().rev().filter(|row| {
        let kind = filter.event_type.as_deref();
        filter.status.is_none_or(|status| status == row.status)
            && kind.is_none_or(|kind| kind == row.outgoing.sample.kind())
    });
    let page = rows.clone().skip(filter.offset).take(limit);
    Ok(Json(json!({
        "deliveries": Value::from_iter(page.map(|row| row.object(&subscription.id))),
        "total": rows.count(),
        "limit": limit,
        "offset": filter.offset,
    })))
}

pub(super) async fn retry(
    State(engine): Shared,
    path: WebhookPath,
    body: Bytes,
) -> Result<Json<Value>, JsonError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Retry {
        event_ids: Option<Vec<String>>,
    }
    let mut state = engine.lock();
    let project = &mut state.limai;
    let number = project.find(&path)?.number;
    let subscription = project
        .subscriptions
        .get_mut(&number)
        .ok_or_else(not_found)?;
    let asked: BTreeSet<usize> = match parse::<Retry>(&body)?.event_ids {
        Some(ids) => ids
            .iter()
            .filter_map(|id| subscription.row_of.get(id))
            .copied()
            .collect(),
        None => (0..subscription.log.len()).collect(),
    };

    let now = engine.clock.now();
    let (mut jobs, mut retried, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for index in asked {
        let row = &mut subscription.log[index];
        if !row.status.is_failure() {
            continue;
        }
        let mut entry = json!({ "eventId": row.outgoing.sample.id(), "url": *row.url });
        entry["reason"] = match row.failure {
            Some((failure, at))
                if now <= after(at, RETAINED_FOR) && project.retained.remove(&failure) =>
            {
                row.failure = None;
                jobs.push(Job {
                    subscription: number,
                    row: index,
                });
                retried.push(entry);
                continue;
            }
            Some(_) => "payload_unavailable".into(),
            None => "already_in_flight".into(),
        };
        skipped.push(entry);
    }
    engine.enqueue(&mut state, jobs, queue::Job::LimAi);
    let message = match retried.len() + skipped.len() {
        0 => "No failed webhook deliveries to retry".to_owned(),
        candidates => format!(
            "Re-queued {} of {candidates} webhook deliveries",
            retried.len()
        ),
    };
    Ok(Json(json!({
        "retriedCount": retried.len(),
        "retried": retried,
        "skipped": skipped,
        "message": message,
    })))
}
