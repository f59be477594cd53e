//! One attempt at one event, and what follows from how it ended: retries and parking.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::builder::Settings;
use super::handler::Verdict;
use super::queue::{Attempted, Crash, Ending, Next, Taken, Ticket};
use crate::receiver::Claim;
use crate::record::{Change, History};
use crate::run::handling::Handling;
use crate::run::run;
use crate::{Event, Provider, RawEvent};

/// How much of an error is kept, in bytes.
const ERROR_LENGTH: usize = 2000;

/// A handler of any shape, bound to its state.
pub(super) type Work = Box<
    dyn for<'a> Fn(&'a RawEvent, Ticket, &'a Arc<Handling>) -> BoxFuture<'a, Attempted>
        + Send
        + Sync,
>;

pub(crate) fn change_in<P: Provider>(body: Bytes) -> Option<Change> {
    P::change(&Event::from_trusted(body).ok()?)
}

impl Taken {
    /// Whether this event may be what kills workers. One crash is no evidence, unless the event
    /// has no attempt to spare.
    pub(super) fn is_suspect(&self, settings: &Settings) -> bool {
        self.crash == Crash::Counted && self.ordinal() >= settings.max_attempts.min(3)
    }

    /// The ending of an event whose handler is not to run this time.
    pub(super) fn without_running(&self, settings: &Settings) -> Option<Ending> {
        match (self.elsewhere, self.crash) {
            (Claim::Done, _) => Some(self.ending(Next::Done, false, None)),
            (Claim::InFlight, _) => Some(self.postponed(None, settings)),
            (Claim::Acquired, Crash::Begun) => {
                let error = "the lease ran out: the worker died, or could not reach the inbox";
                let ending = self.end(Attempted::Failed(error.into()), settings)?;
                let crash = Crash::Counted;
                Some(Ending { crash, ..ending })
            }
            (Claim::Acquired, _) => None,
        }
    }

    /// Whether it has been near a crash, and another would park it.
    pub(super) fn is_at_risk(&self, settings: &Settings) -> bool {
        self.crash == Crash::Held && self.ordinal() >= settings.max_attempts
    }

    /// Calls `set_waiting` when the handler begins or ends a wait for a connection or a commit.
    pub(super) async fn run<P: Provider>(
        &mut self,
        work: &Work,
        settings: &Settings,
        set_waiting: impl Fn(bool),
    ) -> Attempted {
        let record = self.record.take();
        let handling = Arc::new(Handling {
            retention: self.retention,
            attempt: Some(self.ordinal()),
            replay: self.ticket.replay,
            current: record.and_then(|(name, history)| {
                History::from_bytes(&history).current::<P>(&name, &self.event.id)
            }),
            ..Handling::default()
        });
        self.event.handling = Some(Arc::clone(&handling));
        let handler = || work(&self.event, self.ticket, &handling);
        let mut running = pin!(run(&self.event, settings.handler_timeout, handler));
        let mut was_waiting = false;
        let watched = poll_fn(|context| {
            let poll = running.as_mut().poll(context);
            if poll.is_pending() && handling.is_waiting() != was_waiting {
                was_waiting = !was_waiting;
                set_waiting(was_waiting);
            }
            poll
        });
        match watched.await {
            Ok(Attempted::Failed(error)) if handling.is_excused() => {
                Attempted::Verdict(Verdict::Postpone(error))
            }
            Ok(attempted) => attempted,
            Err(why) => Attempted::Failed(format!("the handler {why}")),
        }
    }

    /// Logs how the attempt ended, and gives what is to be recorded.
    pub(super) fn end(&self, attempted: Attempted, settings: &Settings) -> Option<Ending> {
        macro_rules! log {
            ($level:ident, $outcome:literal, $error:expr) => {
                tracing::$level!(
                    target: "limbo_verify",
                    provider = self.event.provider,
                    id = self.event.id.as_str(),
                    "type" = &*self.event.kind,
                    tenant = self.event.tenant.as_deref(),
                    number = self.ticket.number,
                    attempt = self.ordinal(),
                    replay = Some(self.ticket.replay).filter(|&replay| replay > 0),
                    outcome = $outcome,
                    error = $error,
                    "inbox attempt"
                )
            };
        }
        match attempted {
            Attempted::Verdict(Verdict::Done) | Attempted::Committed => {
                log!(info, "handled", None::<&str>);
                let is_recorded = matches!(attempted, Attempted::Committed);
                (!is_recorded).then(|| self.ending(Next::Done, true, None))
            }
            Attempted::Interrupted => {
                log!(warn, "interrupted", None::<&str>);
                None
            }
            Attempted::Verdict(Verdict::Postpone(reason)) => {
                log!(warn, "postponed", reason.as_str());
                Some(self.postponed(Some(reason), settings))
            }
            Attempted::Failed(error) if self.ordinal() < settings.max_attempts => {
                log!(warn, "retry", error.as_str());
                let wait = backoff(self.attempts, settings);
                Some(self.ending(Next::Retry(wait), true, Some(error)))
            }
            Attempted::Failed(error) | Attempted::Verdict(Verdict::GiveUp(error)) => {
                log!(error, "parked", error.as_str());
                Some(self.ending(Next::Parked, true, Some(error)))
            }
        }
    }

    pub(super) fn postponed(&self, reason: Option<String>, settings: &Settings) -> Ending {
        self.ending(Next::Retry(backoff(0, settings)), false, reason)
    }

    /// Counted from 1.
    fn ordinal(&self) -> u32 {
        self.attempts.saturating_add(1)
    }

    fn ending(&self, next: Next, spent: bool, mut error: Option<String>) -> Ending {
        if let Some(error) = &mut error {
            error.truncate(error.floor_char_boundary(ERROR_LENGTH));
        }
        Ending {
            ticket: self.ticket,
            next,
            attempts: if spent { self.ordinal() } else { self.attempts },
            crash: if spent { Crash::None } else { self.crash },
            error,
        }
    }
}

fn backoff(doublings: u32, settings: &Settings) -> Duration {
    let mut waits = ExponentialBuilder::new()
        .with_min_delay(settings.first_retry)
        .with_max_delay(settings.longest_retry)
        .with_jitter()
        .without_max_times()
        .build();
    let wait = waits.nth(doublings.min(64) as usize);
    wait.unwrap_or(settings.longest_retry)
}
