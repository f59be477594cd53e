//! `webhook-verify` and a serde tagged enum, giving the same typed fields as we do.

use std::hint::black_box;

use limbo_verify::{Labyrinthe, LimAi, Limbo, Timestamp, Verifier, labyrinthe, limai, limbo};
use limbo_verify_sender::{Sample, Vendor};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::bodies::{SECRET, secret};

pub trait Peered: Vendor {
    const TYPICAL: &str;
    /// A text field of the typical event.
    const TEXT: &str;
    const PEER: (webhook_verify::Provider, &str);
    /// The typical event, for a reader who knows its type beforehand.
    type Known: DeserializeOwned;
    type Tagged: DeserializeOwned;
}

/// One signed body, with both verifiers made ready for it.
pub struct Case<P> {
    pub body: Vec<u8>,
    pub header: String,
    pub verifier: Verifier<P>,
    peer_secret: webhook_verify::Secret,
}

impl<P: Peered> Case<P> {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        Self {
            header: limbo_verify::sign::<P>(&body, &secret(), Timestamp::now().as_second()),
            body,
            verifier: Verifier::new(secret()),
            peer_secret: webhook_verify::Secret::new(SECRET),
        }
    }

    pub fn typical() -> Sample<P> {
        Sample::new(P::TYPICAL)
    }

    pub fn verify(&self) {
        let verified = self
            .verifier
            .verify(black_box(&self.body), black_box(&self.header));
        assert!(black_box(&verified).is_ok());
    }

    pub fn decode(&self) {
        let verified = self
            .verifier
            .verify(black_box(&self.body), black_box(&self.header));
        black_box(verified.unwrap().event().unwrap());
    }

    pub fn peer_verify(&self) {
        let headers = [(P::PEER.1, black_box(&*self.header))];
        let (body, options) = (black_box(&self.body), Default::default());
        webhook_verify::verify(P::PEER.0, &headers, body, &self.peer_secret, options).unwrap();
    }

    pub fn peer_decode<T: DeserializeOwned>(&self) {
        self.peer_verify();
        self.parse::<T>();
    }

    pub fn parse<T: DeserializeOwned>(&self) {
        // Checking the UTF-8 once is faster than `from_slice`, which checks each string.
        let text = str::from_utf8(black_box(&self.body)).unwrap();
        black_box(serde_json::from_str::<T>(text).unwrap());
    }
}

impl Peered for Limbo {
    const TYPICAL: &str = "delivery.created";
    const TEXT: &str = "data.delivery.dsp.name";
    const PEER: (webhook_verify::Provider, &str) =
        (webhook_verify::Provider::Stripe, "Stripe-Signature");
    type Known = DeliveryCreated;
    type Tagged = LimboEvent<DeliveryCreated>;
}

impl Peered for Labyrinthe {
    const TYPICAL: &str = "message.status_changed";
    const TEXT: &str = "data.error_message";
    const PEER: (webhook_verify::Provider, &str) =
        (webhook_verify::Provider::GitHub, "X-Hub-Signature-256");
    type Known = StatusChanged;
    type Tagged = LabyrintheEvent<StatusChanged>;
}

impl Peered for LimAi {
    const TYPICAL: &str = "DOCUMENT_EXTRACTED";
    const TEXT: &str = "data.errorMessage";
    const PEER: (webhook_verify::Provider, &str) = Labyrinthe::PEER;
    type Known = Extracted;
    type Tagged = LimAiEvent<Extracted>;
}

#[derive(Deserialize)]
#[serde(tag = "type")]
pub enum LimboEvent<T> {
    #[serde(rename = "delivery.created")]
    Typical(T),
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[serde(tag = "event")]
pub enum LabyrintheEvent<T> {
    #[serde(rename = "message.status_changed")]
    Typical(T),
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[serde(tag = "eventType")]
pub enum LimAiEvent<T> {
    #[serde(rename = "DOCUMENT_EXTRACTED")]
    Typical(T),
    #[serde(other)]
    Unknown,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "decoded to be timed")]
pub struct DeliveryCreated<D = limbo::Delivery> {
    id: String,
    created_at: Timestamp,
    data: InDelivery<D>,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "decoded to be timed")]
struct InDelivery<D> {
    delivery: D,
}

pub type WithErrors = DeliveryCreated<Errors>;

/// A tagged enum cannot hold raw JSON, as our `Delivery` does. The short fields are left out.
#[derive(Deserialize)]
#[expect(dead_code, reason = "decoded to be timed")]
pub struct Errors {
    errors: serde_json::Value,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "decoded to be timed")]
pub struct StatusChanged {
    id: String,
    timestamp: i64,
    data: labyrinthe::MessageStatusChanged,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "decoded to be timed")]
pub struct Extracted {
    event_id: String,
    timestamp: Timestamp,
    organization_id: Option<String>,
    deployment_id: Option<String>,
    extraction_schema_id: Option<String>,
    file_id: Option<String>,
    job_id: Option<String>,
    data: limai::DocumentExtracted,
}
