//! The first half of the pipeline: from a request to a genuine, fresh event.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::Stream;

use super::body::BodyReader;
use super::builder::Limits;
use super::drain::Drain;
use super::head::{self, Head};
use super::key_ring::KeyRing;
use super::outcome::{ChallengeReply, Outcome};
use super::raw_event::RawEvent;
use super::report::{Checked, Report};
use super::tenant::Tenants;
use crate::event::decode::{Decoded, Parts};
use crate::verify::verifier::Window;
use crate::{DecodeError, Keys, Provider, Refusal, SetupError};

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

/// An event that has passed the gate.
pub(super) struct Admitted<P: Provider> {
    pub(super) raw: RawEvent,
    pub(super) checked: Option<Checked>,
    pub(super) parts: Box<Parts<P>>,
}

/// Either an event, or the outcome of a delivery that ends here, already reported.
type Admission<P> = Result<Admitted<P>, Outcome>;

impl<P: Provider> Gate<P> {
    pub(super) async fn admit_request<E: Into<Box<dyn Error + Send + Sync>>>(
        &self,
        mut head: impl Head,
        chunks: impl Stream<Item = Result<Bytes, E>>,
    ) -> Admission<P> {
        let tenant = match &self.keys {
            KeySource::Tenants(tenants) => Some(tenants.name_in(&mut head).map_err(refuse::<P>)?),
            KeySource::Shared(_) => None,
        };
        let declared = head::declared_length(&head);
        let signature = head::joined(&head, P::SIGNATURE_HEADER);
        if signature.trim_ascii().is_empty() {
            return Err(refuse::<P>(Refusal::MissingSignature));
        }
        let within_limit = self.reader.check_length(declared.unwrap_or(0));
        within_limit.map_err(refuse::<P>)?;
        // Held to the end, since the body is unverified for as long as a look-up takes.
        let (body, _charge) = self.reader.read(chunks).await.map_err(refuse::<P>)?;

        let whole = declared.map_or(!body.is_empty(), |length| length == body.len() as u64);
        let note = (!whole).then_some(
            "the body is empty or not of its declared length: an earlier extractor or middleware \
             may have taken or rewritten it",
        );
        self.admit(tenant.as_deref(), body, &signature, note).await
    }

    /// Admits a delivery that is already in memory.
    pub(super) async fn admit_message(
        &self,
        tenant: Option<&str>,
        body: Bytes,
        signature: &str,
    ) -> Admission<P> {
        let within_limit = self.reader.check_length(body.len() as u64);
        within_limit.map_err(refuse::<P>)?;
        self.admit(tenant, body, signature.as_bytes(), None).await
    }

    async fn admit(
        &self,
        tenant: Option<&str>,
        body: Bytes,
        signature: &[u8],
        note: Option<&str>,
    ) -> Admission<P> {
        let (tenants, name) = match (&self.keys, tenant) {
            (KeySource::Shared(keys), None) => {
                return self.check(&keys.load(), None, body, signature, note);
            }
            (KeySource::Tenants(tenants), Some(name)) => (tenants, name),
            _ => {
                return Err(refuse::<P>(Refusal::Misconfigured(
                    "call `receive_for` on a receiver with tenants, and `receive` on any other"
                        .into(),
                )));
            }
        };
        // The header is read first, so that what is refused for its form costs no look-up.
        crate::verify::signature::Signature::parse(P::SCHEME, signature).map_err(refuse::<P>)?;
        let found = tenants.find(name, self.limits.store_timeout).await;
        match found.map_err(refuse::<P>)? {
            Some(tenant) => self.check(&tenant.keys, Some(tenant.id), body, signature, note),
            None => {
                let decoy = tenants.decoy.secrets();
                std::hint::black_box(self.window.verify(decoy, &body, signature).is_ok());
                let report = Report {
                    note: Some("the look-up knows no such tenant"),
                    ..Report::default()
                };
                Err(report.of(P::NAME, Refusal::BadSignature.into()))
            }
        }
    }

    #[inline]
    fn check(
        &self,
        keys: &Keys,
        tenant: Option<String>,
        body: Bytes,
        signature: &[u8],
        note: Option<&str>,
    ) -> Admission<P> {
        let end = |checked, outcome| {
            let report = Report {
                event: None,
                checked,
                note,
            };
            report.of(P::NAME, outcome)
        };
        let verified = self.window.verify(keys.secrets(), &body, signature);
        let verified = verified.map_err(|refusal| end(None, refusal.into()))?;
        let (key, age) = (verified.key(), verified.age());
        let checked = |oddity| Some(Checked { key, age, oddity });
        let parts = match verified.decode() {
            Ok(Decoded::Event(parts)) => parts,
            Ok(Decoded::Challenge(value)) => {
                return Err(end(
                    checked(None),
                    Outcome::Challenge(value, self.challenge_reply),
                ));
            }
            Err(refusal) => return Err(end(checked(None), refusal.into())),
        };
        let oddity = match parts.check_envelope() {
            Ok(()) => absent_fields(&parts.absent),
            Err(refusal) if self.keeps_odd_envelopes => Some(refusal.to_string().into()),
            Err(refusal) => return Err(end(checked(None), refusal.into())),
        };
        let raw = RawEvent {
            provider: P::NAME,
            id: parts.id.clone(),
            kind: parts.kind.clone(),
            tenant,
            body,
        };
        Ok(Admitted {
            raw,
            checked: checked(oddity),
            parts,
        })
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

    /// Waits as long as one delivery can take: a claim, `work`, and its settlement.
    pub(super) async fn drain(&self, work: Duration) {
        let limit = work + 2 * self.limits.store_timeout;
        self.drain.close_and_wait(limit).await;
    }
}

#[inline]
fn absent_fields(absent: &[DecodeError]) -> Option<Box<str>> {
    (!absent.is_empty()).then(|| {
        let fields: Vec<_> = absent.iter().map(ToString::to_string).collect();
        format!("read as absent {}", fields.join("; ")).into()
    })
}

#[cold]
pub(super) fn refuse<P: Provider>(refusal: Refusal) -> Outcome {
    Report::default().of(P::NAME, refusal.into())
}
