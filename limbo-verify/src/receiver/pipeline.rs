//! A delivery's way from request to outcome.

use std::borrow::Cow;

use bytes::Bytes;

use super::body::Charge;
use super::claim::Ids;
use super::gate::{Gate, KeySource};
use super::inbox::{Inbox, Put};
use super::outcome::Outcome;
use super::raw_event::RawEvent;
use super::report::{Checked, Report, report};
use crate::event::decode::{Decoded, Parts};
use crate::run::bounds::{NoResult, ask};
use crate::run::run;
use crate::verify::signature::Signature;
use crate::{DecodeError, Provider, Refusal};

/// What a delivery says before its body. Nothing vouches for any of it.
pub(super) struct Request<'a> {
    pub(super) tenant: Option<Cow<'a, str>>,
    pub(super) signature: Cow<'a, [u8]>,
    pub(super) length: Option<u64>,
}

/// A genuine, fresh event.
pub(super) struct Genuine<P: Provider> {
    pub(super) raw: RawEvent,
    pub(super) checked: Option<Checked>,
    pub(super) parts: Box<Parts<P>>,
}

impl<P: Provider> Gate<P> {
    /// Takes a delivery its whole way. `Err` is one that ended before `finish`, already reported.
    #[inline]
    pub(super) async fn deliver<'a, F: Future>(
        &'a self,
        request: Request<'_>,
        body: impl Future<Output = Result<(Bytes, Option<Charge<'a>>), Refusal>>,
        finish: impl FnOnce(Genuine<P>) -> F,
    ) -> Result<F::Output, Outcome> {
        let Request {
            tenant,
            signature,
            length,
        } = request;
        let mut ending = Report::default();
        let admission = async {
            // 1. The head, so that what can be refused at once costs no reading.
            if signature.trim_ascii().is_empty() {
                return Err(Refusal::MissingSignature.into());
            }
            self.reader.check_length(length.unwrap_or(0))?;

            // 2. The body, bounded in size and time. It counts against the budget until verified.
            let (body, _charge) = body.await?;
            if length.map_or(body.is_empty(), |length| length != body.len() as u64) {
                ending.note = Some(
                    "the body is empty or not of its declared length: an earlier extractor or \
                     middleware may have taken or rewritten it",
                );
            }

            // 3. The keys, and under them the MAC and the time.
            let (verified, tenant) = match (&self.keys, tenant) {
                (KeySource::Shared(keys), None) => (
                    self.window
                        .verify(keys.load().secrets(), &body, &signature)
                        .inspect_err(|_| keys.report_if_ended(P::NAME))?,
                    None,
                ),
                (KeySource::Tenants(tenants), Some(name)) => {
                    // What is refused for its form costs no look-up.
                    Signature::parse(P::SCHEME, &signature)?;
                    let found = tenants.find(&name, self.limits.store_timeout).await?;
                    let keys = found.as_ref().map_or(&tenants.decoy, |tenant| &tenant.keys);
                    let verified = self.window.verify(keys.secrets(), &body, &signature);
                    let Some(tenant) = found else {
                        std::hint::black_box(verified.is_ok());
                        ending.note = Some("the look-up knows no such tenant");
                        return Err(Refusal::BadSignature.into());
                    };
                    (verified?, Some(tenant.id))
                }
                _ => {
                    let advice = "call `receive_for` on a receiver with tenants, and `receive` on \
                                  any other";
                    return Err(Refusal::Misconfigured(advice.into()).into());
                }
            };
            let checked = ending.checked.insert(Checked {
                key: verified.key(),
                age: verified.age(),
                oddity: None,
            });

            // 4. A challenge is echoed. Anything else must be an event.
            let parts = match verified.decode()? {
                Decoded::Event(parts) => parts,
                Decoded::Challenge(value) => {
                    return Err(Outcome::Challenge(value, self.challenge_reply));
                }
            };
            checked.oddity = match parts.check_envelope() {
                Ok(()) => absent_fields(&parts.absent),
                Err(refusal) if self.keeps_odd_envelopes => Some(refusal.to_string().into()),
                Err(refusal) => return Err(refusal.into()),
            };
            let raw =
                RawEvent::from_parts(P::NAME, tenant, parts.id.clone(), parts.kind.clone(), body);
            let checked = ending.checked.take();
            Ok(Genuine {
                raw,
                checked,
                parts,
            })
        };

        // 5. `store` commits the event for a worker, or `handle` runs it now. An adapter's
        //    extractor comes back for `handle` once its route has named the handler.
        match admission.await {
            Ok(event) => Ok(finish(event).await),
            Err(outcome) => Err(ending.of(P::NAME, outcome)),
        }
    }

    /// Commits the event to the inbox, and only then acknowledges it.
    pub(super) async fn store(
        &self,
        inbox: &dyn Inbox,
        event: RawEvent,
        checked: Option<Checked>,
    ) -> Outcome {
        let put = async {
            let _under_way = self.drain.enter()?;
            let put = inbox.put(&event, self.limits.retention);
            let put = ask("inbox", self.limits.store_timeout, put).await;
            put.map_err(Refusal::Unavailable)
        };
        let outcome = match put.await {
            Ok(Put::Stored) => Outcome::Stored,
            Ok(Put::Duplicate) => Outcome::Duplicate,
            Err(refusal) => refusal.into(),
        };
        report(&event, checked, None, outcome)
    }

    /// Claims the event's id, runs `handler`, and marks the id done only if it `succeeded`.
    pub(super) async fn handle<F: Future>(
        &self,
        ids: &Ids,
        event: &RawEvent,
        handler: impl FnOnce() -> F,
        succeeded: impl FnOnce(&F::Output) -> bool,
    ) -> Result<F::Output, Outcome> {
        let claim = ids.claim(event, &self.limits, self.drain.enter()?).await?;
        let result = run(event, self.limits.handler_timeout, handler).await;
        claim.settle(result.as_ref().is_ok_and(succeeded)).await;
        result.map_err(|why| {
            let advice = match why {
                NoResult::TimedOut(_) => " and was cancelled; work this slow belongs in the inbox",
                NoResult::Panicked => "",
            };
            Refusal::HandlerFailed(format!("{why}{advice}")).into()
        })
    }
}

#[inline]
fn absent_fields(absent: &[DecodeError]) -> Option<Box<str>> {
    (!absent.is_empty()).then(|| {
        let fields: Vec<_> = absent.iter().map(ToString::to_string).collect();
        format!("read as absent {}", fields.join("; ")).into()
    })
}
