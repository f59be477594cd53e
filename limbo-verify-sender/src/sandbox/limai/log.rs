//! A subscription's delivery log, and retries from it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use limbo_verify::{Bytes, LimAi, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::route::Route;
use super::{Job, Place, not_found, time};
use crate::deliver::clock::after;
use crate::sandbox::engine::Outgoing;
use crate::sandbox::queue;
use crate::sandbox::server::{Plain, Shared, parse};
use crate::{Attempt, Failure};

const RETAINED_FOR: Duration = Duration::from_hours(7 * 24);
const MAX_LIMIT: usize = 100;
const MAX_RESPONSE_BODY: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    Pending,
    Retrying,
    Success,
    Failed,
    DeadLettered,
}

impl Status {
    pub(super) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::DeadLettered)
    }
}

pub(super) struct Row {
    pub(super) outgoing: Outgoing<LimAi>,
    url: Arc<str>,
    pub(super) route: Route,
    pub(super) enqueued_at: Timestamp,
    pub(super) status: Status,
    pub(super) attempts: usize,
    /// The number and time of its last failure, unless it has been requeued since.
    pub(super) failure: Option<(u64, Timestamp)>,
    pub(super) duration_ms: Option<u64>,
    response: Option<(u16, String)>,
    error_type: Option<&'static str>,
}

impl Row {
    pub(super) fn new(
        outgoing: Outgoing<LimAi>,
        url: Arc<str>,
        route: Route,
        now: Timestamp,
    ) -> Self {
        Self {
            outgoing,
            url,
            route,
            enqueued_at: now,
            status: Status::Pending,
            attempts: 0,
            failure: None,
            duration_ms: None,
            response: None,
            error_type: None,
        }
    }

    pub(super) fn note(&mut self, attempt: &Attempt) {
        self.attempts += 1;
        self.duration_ms = attempt.elapsed.as_millis().try_into().ok();
        self.response = attempt.answer.as_ref().ok().map(|answer| {
            let start = &answer.body[..answer.body.len().min(MAX_RESPONSE_BODY)];
            (answer.status, String::from_utf8_lossy(start).into_owned())
        });
        self.error_type = match &attempt.answer {
            Ok(answer) => (!answer.is_acknowledgement()).then_some("ENDPOINT_ERROR"),
            Err(Failure::Timeout) => Some("TIMEOUT"),
            Err(_) => Some("NETWORK_ERROR"),
        };
    }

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
    place: Place,
    filter: Result<Query<Filter>, QueryRejection>,
) -> Result<Json<Value>, Plain> {
    let mut state = engine.lock();
    let subscription = state.limai.find(&place)?;
    let Query(filter) = filter.map_err(Plain::bad_request)?;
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
    place: Place,
    body: Bytes,
) -> Result<Json<Value>, Plain> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Retry {
        event_ids: Option<Vec<String>>,
    }
    let mut state = engine.lock();
    let project = &mut state.limai;
    let number = project.find(&place)?.number;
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
                jobs.push(queue::Job::LimAi(Job {
                    subscription: number,
                    row: index,
                }));
                retried.push(entry);
                continue;
            }
            Some(_) => "payload_unavailable".into(),
            None => "already_in_flight".into(),
        };
        skipped.push(entry);
    }
    engine.enqueue(&mut state, jobs);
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
