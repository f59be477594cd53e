//! The ways to give a verified delivery to a handler: `once`, and a layer around a whole service.

use std::fmt::{self, Display};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};

use super::gate::refuse;
use super::in_request::Receiver;
use super::outcome::Outcome;
use super::pipeline::Genuine;
use super::raw_event::RawEvent;
use super::report::report;
use crate::event::decode::Parts;
use crate::run::handling::Handling;
use crate::{Event, Provider, Refusal};

/// A genuine, fresh event on its way to a handler.
#[must_use = "nothing is handled or deduplicated until `once` is called"]
pub struct Admitted<P: Provider>(State<P>);

enum State<P: Provider> {
    Unclaimed(Receiver<P>, Genuine<P>),
    /// A layer further out holds the claim, and will settle and report it.
    Claimed(Claimed<P>),
}

impl<P: Provider> Admitted<P> {
    #[inline]
    pub(super) fn new(receiver: &Receiver<P>, mut genuine: Genuine<P>) -> Self {
        genuine.raw.handling = Some(Arc::new(Handling {
            retention: receiver.retention(),
            ..Handling::default()
        }));
        Self(State::Unclaimed(receiver.clone(), genuine))
    }

    /// The id, type, tenant and bytes.
    pub fn raw(&self) -> &RawEvent {
        match &self.0 {
            State::Unclaimed(_, genuine) => &genuine.raw,
            State::Claimed(claimed) => claimed.raw(),
        }
    }

    pub(super) fn is_claimed(&self) -> bool {
        matches!(self.0, State::Claimed(_))
    }

    /// Runs `handler` on the event, unless it is done or in flight.
    #[inline]
    pub fn once<F, E>(self, handler: impl FnOnce(Event<P>) -> F) -> impl Future<Output = Outcome>
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        self.run(|raw, parts| Ok(handler(event(raw, parts)?)))
    }

    /// As [`once`](Self::once) with the bytes, so it runs even when `data` does not decode.
    pub fn once_raw<F, E>(
        self,
        handler: impl FnOnce(RawEvent) -> F,
    ) -> impl Future<Output = Outcome>
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        self.run(|raw, _| Ok(handler(raw.clone())))
    }

    async fn run<F, E>(
        self,
        begin: impl FnOnce(&RawEvent, Option<Box<Parts<P>>>) -> Result<F, Refusal>,
    ) -> Outcome
    where
        F: Future<Output = Result<(), E>>,
        E: Display,
    {
        let work = async |raw, parts| begin(raw, parts)?.await.map_err(failed);
        match self.0 {
            State::Claimed(ref claimed) => match work(claimed.raw(), claimed.take_parts()).await {
                Ok(()) => Outcome::Handled,
                Err(refusal) => {
                    claimed.0.once_failed.store(true, Relaxed);
                    claimed.fail(refusal)
                }
            },
            State::Unclaimed(
                ref receiver,
                Genuine {
                    ref raw,
                    checked,
                    parts,
                },
            ) => {
                let handling = receiver.under_claim(raw, || work(raw, Some(parts)), Result::is_ok);
                let outcome = match handling.await {
                    Ok(Ok(())) => Outcome::Handled,
                    Ok(Err(refusal)) => refusal.into(),
                    Err(outcome) => outcome,
                };
                report(raw, checked, None, outcome)
            }
        }
    }

    /// Runs an inner service under the claim, which its response settles: a `status` of 2xx marks
    /// the id done, and any other, or none, frees it.
    ///
    /// `Err` is the answer to give when the service did not run, did not finish, or answered 2xx
    /// although its `once` failed.
    pub async fn around<F: Future>(
        self,
        service: impl FnOnce(Claimed<P>) -> F,
        status: impl Fn(&F::Output) -> Option<u16>,
    ) -> Result<F::Output, Outcome> {
        let (receiver, genuine) = match self.0 {
            State::Unclaimed(receiver, genuine) => (receiver, genuine),
            State::Claimed(claimed) => return Ok(service(claimed).await),
        };
        let undecoded = genuine.parts.data.as_ref().err().map(ToString::to_string);
        let claimed = Claimed(Arc::new(UnderLayer {
            receiver,
            raw: genuine.raw,
            parts: Mutex::new(Some(genuine.parts)),
            failure: OnceLock::new(),
            once_failed: AtomicBool::new(false),
        }));
        let UnderLayer {
            receiver,
            raw,
            failure,
            once_failed,
            ..
        } = &*claimed.0;

        let is_2xx = |response: &F::Output| matches!(status(response), Some(200..300));
        let succeeded = |response: &F::Output| is_2xx(response) && !once_failed.load(Relaxed);
        let result = receiver
            .under_claim(raw, || service(claimed.clone()), succeeded)
            .await;

        let outcome = match (&result, failure.get()) {
            (Err(outcome), _) => outcome.clone(),
            (Ok(response), _) if succeeded(response) => Outcome::Handled,
            (Ok(_), Some(refusal)) => refusal.clone().into(),
            (Ok(response), None) => Outcome::Refused(Refusal::HandlerFailed(
                status(response).map_or("gave no response".into(), |s| format!("answered {s}")),
            )),
        };
        let note = undecoded.as_deref().filter(|_| outcome.is_acknowledged());
        let outcome = report(raw, genuine.checked, note, outcome);
        match result {
            Ok(response) if is_2xx(&response) && !outcome.is_acknowledged() => Err(outcome),
            result => result,
        }
    }
}

impl<P: Provider> fmt::Debug for Admitted<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Admitted").field(self.raw()).finish()
    }
}

/// What a layer leaves in the request for the service or extractors behind it.
#[derive(Clone)]
pub struct Claimed<P: Provider>(Arc<UnderLayer<P>>);

struct UnderLayer<P: Provider> {
    receiver: Receiver<P>,
    raw: RawEvent,
    /// The first extractor to ask takes this; any other decodes again.
    parts: Mutex<Option<Box<Parts<P>>>>,
    /// Why the inner service failed, so that the layer's one log event can say.
    failure: OnceLock<Refusal>,
    /// A `once` behind the layer failed, which no status from the service can undo.
    once_failed: AtomicBool,
}

impl<P: Provider> Claimed<P> {
    /// The id, type, tenant and bytes.
    pub fn raw(&self) -> &RawEvent {
        &self.0.raw
    }

    /// The typed event, or the answer to give when its `data` does not fit.
    pub fn event(&self) -> Result<Event<P>, Outcome> {
        event(self.raw(), self.take_parts()).map_err(|refusal| self.fail(refusal))
    }

    /// This delivery, for a `once` or second layer that must not claim it again.
    ///
    /// `None` if they belong to another `receiver`, which has its own keys to check.
    pub fn delivery(&self, receiver: Option<&Receiver<P>>) -> Option<Admitted<P>> {
        let ours = receiver.is_none_or(|receiver| receiver.is(&self.0.receiver));
        ours.then(|| Admitted(State::Claimed(self.clone())))
    }

    fn take_parts(&self) -> Option<Box<Parts<P>>> {
        self.0.parts.lock().ok()?.take()
    }

    fn fail(&self, refusal: Refusal) -> Outcome {
        self.0.failure.get_or_init(|| refusal.clone());
        refusal.into()
    }
}

impl<P: Provider> fmt::Debug for Claimed<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Claimed").field(self.raw()).finish()
    }
}

impl Outcome {
    /// For adapters: fails closed on a route that lacks some set-up, and logs what to add.
    pub fn misconfigured<P: Provider>(advice: &str) -> Self {
        refuse::<P>(Refusal::Misconfigured(advice.to_owned()))
    }
}

/// The typed event, from the gate's parts if no one has taken them, or else from the bytes.
#[inline]
fn event<P: Provider>(raw: &RawEvent, parts: Option<Box<Parts<P>>>) -> Result<Event<P>, Refusal> {
    parts.map_or_else(|| raw.decode(), |parts| raw.with_parts(*parts))
}

fn failed(error: impl Display) -> Refusal {
    Refusal::HandlerFailed(format!("failed: {error:#}"))
}
