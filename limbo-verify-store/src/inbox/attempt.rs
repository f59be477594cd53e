//! One attempt at one event, and what follows from how it ended.

use std::fmt::Display;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use limbo_verify::{Bytes, RawEvent};

use super::builder::Settings;
use super::session::{Hold, TakenRow, Update, text};
use crate::driver::millis;

/// How much of an error is kept, in bytes.
const ERROR_LENGTH: usize = 2000;

/// The error of an attempt whose worker never came back.
pub(super) const ABANDONED: &str =
    "the lease ran out: the worker died, or could not reach the inbox";

/// What a worker's handler may return in `Ok`, where `()` means [`Done`](Self::Done).
///
/// ```
/// use limbo_verify::{Event, Limbo};
/// use limbo_verify_store::Verdict;
///
/// async fn handle(event: Event<Limbo>) -> std::io::Result<Verdict> {
///     Ok(match event.is_known() {
///         true => Verdict::Done,
///         false => Verdict::GiveUp("this version cannot handle the type".into()),
///     })
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The event is finished.
    Done,
    /// Trying again would not help: park the event, with this reason.
    GiveUp(String),
}

impl From<()> for Verdict {
    fn from((): ()) -> Self {
        Self::Done
    }
}

pub(super) type Handler = Arc<dyn Fn(RawEvent) -> BoxFuture<'static, Ending> + Send + Sync>;

pub(super) enum Ending {
    Done,
    Failed(String),
    GaveUp(String),
    /// Shutdown cut it off, which is no fault of the event's.
    Interrupted,
    /// It was not begun, and is to be taken again later.
    Deferred,
}

impl Ending {
    pub(super) fn of(result: Result<impl Into<Verdict>, impl Display>) -> Self {
        match result.map(Into::into) {
            Ok(Verdict::Done) => Self::Done,
            Ok(Verdict::GiveUp(reason)) => Self::GaveUp(reason),
            Err(error) => Self::Failed(format!("{error:#}")),
        }
    }
}

pub(super) struct Attempt {
    hold: Hold,
    /// Counted from 1.
    ordinal: u32,
    /// This is an earlier worker's attempt, which remains only to be recorded as failed.
    pub(super) abandoned: bool,
    follows_a_death: bool,
    event: RawEvent,
}

impl Attempt {
    pub(super) fn new(row: TakenRow, provider: &'static str, token: i64) -> Self {
        let (number, key, attempts, abandoned, error, tenant, id, kind, body) = row;
        let key = key.try_into().unwrap_or_default();
        let event = RawEvent::new(
            provider,
            tenant.map(text),
            text(id),
            text(kind),
            body.into(),
        );
        Self {
            hold: Hold { number, key, token },
            ordinal: attempts.try_into().unwrap_or(u32::MAX),
            abandoned,
            follows_a_death: error.as_deref() == Some(ABANDONED.as_bytes()),
            event,
        }
    }

    /// Whether this event may be what kills workers. One crash is no evidence, unless the event
    /// has no attempt to spare.
    pub(super) fn is_suspect(&self, settings: &Settings) -> bool {
        self.follows_a_death && self.ordinal >= settings.max_attempts.min(3)
    }

    pub(super) fn run(
        &mut self,
        handler: Handler,
        limit: Duration,
    ) -> impl Future<Output = Ending> + use<> {
        let event = self.event.clone();
        self.event.body = Bytes::new();
        async move {
            let work = AssertUnwindSafe(async move { handler(event).await }).catch_unwind();
            match tokio::time::timeout(limit, work).await {
                Ok(Ok(ending)) => ending,
                Ok(Err(_)) => Ending::Failed("the handler panicked".into()),
                Err(_) => Ending::Failed(format!("the handler did not finish within {limit:?}")),
            }
        }
    }

    pub(super) fn renewal(&self, lease: Duration) -> Update {
        self.update("running", lease, None)
    }

    /// Logs the ending, and gives the change that it calls for.
    pub(super) fn end(self, ending: Ending, settings: &Settings) -> Update {
        macro_rules! log {
            ($level:ident, $outcome:literal, $error:expr) => {
                tracing::$level!(
                    target: "limbo_verify",
                    provider = self.event.provider,
                    id = self.event.id.as_str(),
                    "type" = &*self.event.kind,
                    tenant = self.event.tenant.as_deref(),
                    number = self.hold.number,
                    attempt = self.ordinal,
                    outcome = $outcome,
                    error = $error,
                    "inbox attempt"
                )
            };
        }
        match ending {
            Ending::Done => {
                log!(info, "handled", None::<&str>);
                self.update("done", Duration::ZERO, None)
            }
            Ending::Interrupted => {
                log!(warn, "interrupted", None::<&str>);
                Update {
                    refund: 1,
                    ..self.update("waiting", Duration::ZERO, None)
                }
            }
            Ending::Deferred => Update {
                refund: 1,
                ..self.update("waiting", settings.first_retry, None)
            },
            Ending::Failed(error) if self.ordinal < settings.max_attempts => {
                log!(warn, "retry", error.as_str());
                self.update("waiting", self.backoff(settings), Some(error))
            }
            Ending::Failed(error) | Ending::GaveUp(error) => {
                log!(error, "parked", error.as_str());
                self.update("parked", Duration::ZERO, Some(error))
            }
        }
    }

    fn backoff(&self, settings: &Settings) -> Duration {
        let mut waits = ExponentialBuilder::new()
            .with_min_delay(settings.first_retry)
            .with_max_delay(settings.longest_retry)
            .with_jitter()
            .without_max_times()
            .build();
        let doublings = self.ordinal.saturating_sub(1).min(64);
        waits
            .nth(doublings as usize)
            .unwrap_or(settings.longest_retry)
    }

    fn update(&self, state: &'static str, due_in: Duration, mut error: Option<String>) -> Update {
        if let Some(error) = &mut error {
            error.truncate(error.floor_char_boundary(ERROR_LENGTH));
        }
        Update {
            hold: self.hold,
            state,
            due_in: millis(due_in),
            refund: 0,
            error,
        }
    }
}
