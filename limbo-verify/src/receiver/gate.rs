//! What a receiver checks deliveries with, and the three ways in: over HTTP, in memory, and trusted.

use std::error::Error;
use std::future::ready;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, TryFutureExt};

use super::body::BodyReader;
use super::builder::Limits;
use super::head::{self, Head};
use super::key_ring::KeyRing;
use super::outcome::{ChallengeReply, Outcome};
use super::pipeline::{Genuine, Request};
use super::raw_event::RawEvent;
use super::report::Report;
use super::tenant::Tenants;
use crate::run::drain::Drain;
use crate::verify::verifier::Window;
use crate::{Keys, Provider, Refusal, SetupError};

#[derive(Debug)]
pub(super) enum KeySource {
    Shared(Arc<KeyRing>),
    Tenants(Tenants),
}

#[derive(Debug)]
pub(super) struct Gate<P> {
    pub(super) keys: KeySource,
    pub(super) window: Window<P>,
    pub(super) reader: BodyReader,
    pub(super) limits: Limits,
    pub(super) challenge_reply: ChallengeReply,
    /// An inbox needs only an id: it can keep the rest for a person or a later version to read.
    pub(super) keeps_odd_envelopes: bool,
    pub(super) drain: Arc<Drain>,
}

impl<P: Provider> Gate<P> {
    pub(super) async fn deliver_request<E: Into<Box<dyn Error + Send + Sync>>, F: Future>(
        &self,
        mut head: impl Head,
        chunks: impl Stream<Item = Result<Bytes, E>>,
        finish: impl FnOnce(Genuine<P>) -> F,
    ) -> Result<F::Output, Outcome> {
        let tenant = match &self.keys {
            KeySource::Tenants(tenants) => Some(tenants.name_in(&mut head).map_err(refuse::<P>)?),
            KeySource::Shared(_) => None,
        };
        let request = Request {
            tenant: tenant.map(Into::into),
            signature: head::joined(&head, P::SIGNATURE_HEADER),
            length: head::declared_length(&head),
        };
        let body = self.reader.read(chunks);
        let body = body.map_ok(|(body, charge)| (body, Some(charge)));
        self.deliver(request, body, finish).await
    }

    pub(super) async fn deliver_message<F: Future<Output = Outcome>>(
        &self,
        tenant: Option<&str>,
        body: Bytes,
        signature: &str,
        finish: impl FnOnce(Genuine<P>) -> F,
    ) -> Outcome {
        let request = Request {
            tenant: tenant.map(Into::into),
            signature: signature.as_bytes().into(),
            length: Some(body.len() as u64),
        };
        let (Ok(outcome) | Err(outcome)) =
            self.deliver(request, ready(Ok((body, None))), finish).await;
        outcome
    }

    /// Admits a trusted event, unless it would be kept under a key that no live delivery has.
    pub(super) fn admit_trusted(&self, event: &RawEvent) -> Result<(), Outcome> {
        let has_tenants = matches!(self.keys, KeySource::Tenants(_));
        if event.provider == P::NAME && event.tenant.is_some() == has_tenants {
            return Ok(());
        }
        Err(Outcome::misconfigured::<P>(
            "the event must be this receiver's provider's, with `tenant` set if, and only if, the \
             receiver has tenants",
        ))
    }

    pub(super) fn replace_keys(&self, keys: Keys) -> Result<(), SetupError> {
        let KeySource::Shared(current) = &self.keys else {
            return Err(SetupError::Setting {
                name: "the source of keys",
                found: "a tenant look-up".into(),
                expected: "a verifier or a key file for its keys to be replaced".into(),
            });
        };
        current.replace(P::NAME, &keys)
    }
}

#[cold]
pub(super) fn refuse<P: Provider>(refusal: Refusal) -> Outcome {
    Report::default().of(P::NAME, refusal.into())
}
