//! The second half of catch-up: giving missed events to a receiver, oldest first.

use std::fmt::Display;
use std::time::Duration;

use limbo_verify::{
    Bytes, Event, InboxReceiver, Limbo, Outcome, Provider, RawEvent, Receiver, Refusal, Secret,
    Timestamp,
};
use serde::Serialize;

use super::{Gap, Missed};
use crate::api::MAX_WAIT;
use crate::receiver_url::Answer;
use crate::{Error, ReceiverUrl};

/// Faults of the receiver in a row, after which the remaining events are left for another run.
const MAX_FAULTS: u32 = 5;
const RATE_LIMIT_RETRIES: u32 = 3;

/// What a catch-up did. Run it again until [`is_complete`](Self::is_complete).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[must_use = "some events may be unfinished"]
#[non_exhaustive]
pub struct Report {
    /// Events that are now done or stored, whether by this run or before it.
    pub acknowledged: usize,
    /// Those of them that this run handled or stored. Always 0 by delivery, since a receiver
    /// answers a duplicate just as it does a new event.
    pub handled: usize,
    /// Events that were tried and not acknowledged, oldest first.
    pub unfinished: Vec<Unfinished>,
    /// Events that were left, because the receiver failed five in a row whatever they held.
    pub not_tried: usize,
    /// The parts of the window that the history does not cover.
    pub gaps: Vec<Gap>,
}

impl Report {
    /// Whether every missed event in the history is acknowledged. See also [`gaps`](Self::gaps).
    pub fn is_complete(&self) -> bool {
        self.unfinished.is_empty() && self.not_tried == 0
    }
}

/// An event that catch-up tried and that is not known to be done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// The event's id.
    pub id: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// When it happened.
    pub created_at: Timestamp,
    /// A [refusal's code](Refusal::code), such as `in_flight`, `handler_failed` or
    /// `bad_event_data`. By delivery also `no_answer`, or `refused` for an answer with no code.
    pub code: String,
    /// The reason in words.
    pub reason: String,
}

enum Step {
    Handled,
    Acknowledged,
    Unfinished {
        code: String,
        reason: String,
        /// The next event would fare no better.
        receiver_at_fault: bool,
    },
}

impl Missed {
    /// Runs `handler` on each event that `receiver`'s store does not know as done.
    ///
    /// `tenant` is the [id](limbo_verify::receiver::Tenant::new) of the tenant that owns the
    /// endpoint, and `None` for a receiver without tenants. It is part of the key that events are
    /// deduplicated by, so it must be what live deliveries get.
    ///
    /// An event that fails, is in flight or does not decode is reported, and the rest go on.
    /// Dropping the future stops the run and frees the event being handled.
    pub async fn handle<F, E>(
        self,
        receiver: &Receiver<Limbo>,
        tenant: Option<&str>,
        handler: impl Fn(Event<Limbo>) -> F,
    ) -> Result<Report, Error>
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let handler = &handler;
        let once = |raw: RawEvent| async move {
            Step::from(match Event::from_trusted(raw.body) {
                Ok(mut event) => {
                    event.tenant = raw.tenant;
                    receiver.once(event, handler).await
                }
                Err(refusal) => refusal.into(),
            })
        };
        self.run(tenant, once).await
    }

    /// Stores each event in `inbox`, whether or not its `data` decodes.
    /// `tenant` is as for [`handle`](Self::handle).
    pub async fn put(
        self,
        inbox: &InboxReceiver<Limbo>,
        tenant: Option<&str>,
    ) -> Result<Report, Error> {
        let put = |event| async move { Step::from(inbox.put(&event).await) };
        self.run(tenant, put).await
    }

    /// Signs each event with the endpoint's `secret` and posts it to the running receiver.
    ///
    /// ```
    /// use limbo_verify::{Secret, Timestamp};
    /// use limbo_verify_client::{Error, ReceiverUrl, limbo};
    ///
    /// async fn catch_up(client: &limbo::Client, secret: &Secret, since: Timestamp) -> Result<bool, Error> {
    ///     let to = ReceiverUrl::new("http://127.0.0.1:3000/webhooks/limbo")?;
    ///     let report = client.missed("31", since).await?.deliver(&to, secret).await?;
    ///     Ok(report.is_complete())
    /// }
    /// ```
    pub async fn deliver(self, to: &ReceiverUrl, secret: &Secret) -> Result<Report, Error> {
        self.run(None, |event| by_delivery(event.body, to, secret))
            .await
    }

    async fn run<F>(
        mut self,
        tenant: Option<&str>,
        step: impl Fn(RawEvent) -> F,
    ) -> Result<Report, Error>
    where
        F: Future<Output = Step>,
    {
        let mut report = Report::default();
        let mut faults = 0;
        while faults < MAX_FAULTS
            && let Some(event) = self.next().transpose()?
        {
            let (id, kind) = (event.id.clone(), event.kind.clone());
            let raw = RawEvent::new(
                Limbo::NAME,
                tenant.map(str::to_owned),
                id,
                kind,
                event.body(),
            );
            match step(raw).await {
                Step::Unfinished {
                    code,
                    reason,
                    receiver_at_fault,
                } => {
                    faults = if receiver_at_fault { faults + 1 } else { 0 };
                    report.unfinished.push(Unfinished {
                        id: event.id,
                        kind: event.kind,
                        created_at: event.created_at,
                        code,
                        reason,
                    });
                }
                done => {
                    faults = 0;
                    report.acknowledged += 1;
                    report.handled += usize::from(matches!(done, Step::Handled));
                }
            }
            (self.progress)(report.acknowledged + report.unfinished.len());
            // A memory store never waits, and live deliveries share this thread.
            tokio::task::coop::consume_budget().await;
        }
        report.not_tried = self.len();
        report.gaps = self.gaps;
        Ok(report)
    }
}

impl From<Outcome> for Step {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Handled | Outcome::Stored => Step::Handled,
            Outcome::Refused(refusal) => Step::Unfinished {
                code: refusal.code().to_owned(),
                reason: refusal.to_string(),
                receiver_at_fault: matches!(
                    refusal,
                    Refusal::Unavailable(_) | Refusal::Misconfigured(_)
                ),
            },
            _ => Step::Acknowledged,
        }
    }
}

async fn by_delivery(body: Bytes, to: &ReceiverUrl, secret: &Secret) -> Step {
    let mut answer = to.deliver::<Limbo>(body.clone(), secret).await;
    for _ in 0..RATE_LIMIT_RETRIES {
        let Ok(limited @ Answer { status: 429, .. }) = &answer else {
            break;
        };
        let wait = limited.retry_after.unwrap_or(Duration::from_secs(1));
        if wait > MAX_WAIT {
            break;
        }
        tokio::time::sleep(wait).await;
        answer = to.deliver::<Limbo>(body.clone(), secret).await;
    }
    match answer {
        Ok(answer) if (200..300).contains(&answer.status) => Step::Acknowledged,
        Ok(answer) => Step::Unfinished {
            reason: answer.to_string(),
            receiver_at_fault: refuses_everything(&answer),
            code: answer.code.unwrap_or_else(|| "refused".to_owned()),
        },
        Err(error) => Step::Unfinished {
            code: "no_answer".to_owned(),
            reason: error.to_string(),
            receiver_at_fault: true,
        },
    }
}

fn refuses_everything(answer: &Answer) -> bool {
    match answer.code.as_deref() {
        Some("in_flight") => false,
        Some("bad_signature" | "missing_signature" | "too_old" | "too_new" | "misconfigured") => {
            true
        }
        _ => matches!(answer.status, 300..=399 | 401 | 403..=405 | 429 | 502..=504),
    }
}
