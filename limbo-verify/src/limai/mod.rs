//! LimAI: document extraction.
//!
//! `X-Webhook-Signature: sha256=<hex>` signs the body, with the secret's 64 hex characters as
//! text. The body's `timestamp` is when the event happened and stays the same in every retry, so
//! the window is 30 days and it is the id store that stops replays.

mod events;
mod record;

use std::time::Duration;

use serde::{Deserialize, Deserializer};

pub use self::events::*;
pub use self::record::{Status, current};
use crate::record::{Arrival, Change, History};
use crate::verify::verifier::verify_by_default;
use crate::{Envelope, Event, Provider, RawJson, Refusal, Scheme, Secret, TimeFormat};

/// Checks a delivery against the value of its `X-Webhook-Signature` header, and decodes it.
///
/// ```
/// use limbo_verify::{Secret, limai};
///
/// # let secret = Secret::new("5d".repeat(32))?;
/// # let body = br#"{"eventType":"VERIFICATION","challenge":"c1"}"#;
/// # let signature = &limbo_verify::sign::<limai::LimAi>(body, &secret, 0);
/// let reply = match limai::verify(body, signature, &secret)? {
///     limai::Message::Challenge(challenge) => challenge,
///     limai::Message::Event(event) => {
///         println!("{} for {:?}", event.kind, event.meta.file_id);
///         String::new()
///     }
/// };
/// # assert_eq!(reply, "c1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn verify(body: &[u8], signature: &str, secret: &Secret) -> Result<Message, Refusal> {
    let verified = verify_by_default(body, signature, secret)?;
    match verified.challenge() {
        Some(challenge) => Ok(Message::Challenge(challenge.to_owned())),
        None => verified.event().map(Message::Event),
    }
}

/// What a genuine LimAI delivery holds. Exhaustive, since a receiver must deal with both.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every message is an event"
)]
pub enum Message {
    /// An event.
    Event(Event<LimAi>),
    /// A value to send back as `text/plain`. LimAI delivers nothing until it has been.
    Challenge(String),
}

/// Names LimAI as the provider of a verifier, receiver or event.
#[derive(Clone, Copy, Debug)]
pub struct LimAi;

impl Provider for LimAi {
    const NAME: &str = "limai";
    const SIGNATURE_HEADER: &str = "x-webhook-signature";
    const SCHEME: Scheme = Scheme::Body { prefix: "sha256=" };
    const ENVELOPE: Envelope = Envelope::new(
        "eventId",
        "eventType",
        "timestamp",
        TimeFormat::Rfc3339Millis,
    );
    const EVENT_TYPES: &[&str] = &[
        "DOCUMENT_EXTRACTED",
        "DOCUMENT_REVIEWED",
        "DOCUMENT_EXTRACTION_FAILED",
        "DOCUMENT_VALIDATED",
    ];
    /// A retry by hand can come a week after a failure, and can itself fail and be retried.
    const MAX_AGE: Duration = Duration::from_secs(30 * 86_400);
    const RETENTION: Duration = Duration::from_secs(31 * 86_400);
    const CHALLENGE_TYPE: Option<&str> = Some("VERIFICATION");

    type Data = Data;
    type Meta = Meta;

    #[inline]
    fn decode_data<'de, D: Deserializer<'de>>(kind: &str, data: D) -> Result<Data, D::Error> {
        match kind {
            "DOCUMENT_EXTRACTED" => Deserialize::deserialize(data).map(Data::DocumentExtracted),
            "DOCUMENT_REVIEWED" => Deserialize::deserialize(data).map(Data::DocumentReviewed),
            "DOCUMENT_EXTRACTION_FAILED" => {
                RawJson::deserialize(data).map(Data::DocumentExtractionFailed)
            }
            "DOCUMENT_VALIDATED" => RawJson::deserialize(data).map(Data::DocumentValidated),
            _ => RawJson::deserialize(data).map(Data::Unknown),
        }
    }

    #[inline]
    fn meta_field<'a>(meta: &'a mut Meta, name: &str) -> Option<&'a mut Option<String>> {
        match name {
            "organizationId" => Some(&mut meta.organization_id),
            "deploymentId" => Some(&mut meta.deployment_id),
            "extractionSchemaId" => Some(&mut meta.extraction_schema_id),
            "fileId" => Some(&mut meta.file_id),
            "jobId" => Some(&mut meta.job_id),
            _ => None,
        }
    }

    fn change(event: &Event<Self>) -> Option<Change> {
        record::change(event)
    }

    fn settle(history: &History) -> Option<Arrival<'_>> {
        record::current(history)
    }
}
