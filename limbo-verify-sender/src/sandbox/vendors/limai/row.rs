//! One row of a subscription's delivery log.

use std::sync::Arc;

use limbo_verify::{LimAi, Timestamp};
use serde::{Deserialize, Serialize};

use super::route::Route;
use crate::sandbox::vendors::outgoing::Outgoing;
use crate::{Attempt, Failure};

const MAX_RESPONSE_BODY: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Pending,
    Retrying,
    Success,
    Failed,
    DeadLettered,
}

impl Status {
    pub(crate) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::DeadLettered)
    }
}

pub(crate) struct Row {
    pub(crate) outgoing: Outgoing<LimAi>,
    pub(crate) url: Arc<str>,
    pub(crate) route: Route,
    pub(crate) enqueued_at: Timestamp,
    pub(crate) status: Status,
    pub(crate) attempts: usize,
    /// The number and time of its last failure, unless it has been requeued since.
    pub(crate) failure: Option<(u64, Timestamp)>,
    pub(crate) duration_ms: Option<u64>,
    pub(crate) response: Option<(u16, String)>,
    pub(crate) error_type: Option<&'static str>,
}

impl Row {
    pub(crate) fn new(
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

    pub(crate) fn note(&mut self, attempt: &Attempt) {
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
}
