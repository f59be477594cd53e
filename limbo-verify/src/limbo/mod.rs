//! Limbo: music distribution.
//!
//! `Limbo-Signature: t=<unix>,v1=<hex>` signs `t`, a dot and the body, with the whole secret,
//! `whsec_` included. Each attempt is signed afresh. Events come in any order: see [`current`].

mod events;
mod record;

use std::time::Duration;

use serde::{Deserialize, Deserializer};

pub use self::events::*;
pub use self::record::{Status, current};
use crate::record::{Arrival, Change, History};
use crate::verify::verifier::verify_by_default;
use crate::{Envelope, Event, Provider, RawJson, Refusal, Scheme, Secret, TimeFormat};

/// Checks a delivery against the value of its `Limbo-Signature` header, and decodes it.
///
/// ```
/// use limbo_verify::{Secret, limbo};
///
/// # let secret = Secret::new("whsec_example")?;
/// # let body = br#"{"id":"evt_1","type":"webhook.test","created_at":"2030-01-01T00:00:00Z",
/// #     "data":{"webhook_endpoint":{"id":4},"message":"hello"}}"#;
/// # let now = limbo_verify::Timestamp::now().as_second();
/// # let signature = &limbo_verify::sign::<limbo::Limbo>(body, &secret, now);
/// let event = limbo::verify(body, signature, &secret)?;
/// if let limbo::Data::DeliveryCreated(delivery) = event.data {
///     println!("{} went to {}", delivery.album_id, delivery.dsp.name);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn verify(body: &[u8], signature: &str, secret: &Secret) -> Result<Event<Limbo>, Refusal> {
    verify_by_default(body, signature, secret)?.event()
}

/// Names Limbo as the provider of a verifier, receiver or event.
#[derive(Clone, Copy, Debug)]
pub struct Limbo;

impl Provider for Limbo {
    const NAME: &str = "limbo";
    const SIGNATURE_HEADER: &str = "limbo-signature";
    const SCHEME: Scheme = Scheme::Timestamped {
        time: "t",
        mac: "v1",
        separator: b',',
        joiner: ".",
    };
    const ENVELOPE: Envelope = Envelope::new("id", "type", "created_at", TimeFormat::Rfc3339);
    const EVENT_TYPES: &[&str] = &[
        "album.status_changed",
        "distribution_request.status_changed",
        "delivery.created",
        "analytics_report.completed",
        "analytics_report.failed",
        "webhook.test",
    ];
    /// A day longer than the history that catch-up reads.
    const RETENTION: Duration = Duration::from_secs(31 * 86_400);

    type Data = Data;
    type Meta = ();

    #[inline]
    fn decode_data<'de, D: Deserializer<'de>>(kind: &str, data: D) -> Result<Data, D::Error> {
        Ok(match kind {
            "album.status_changed" => Data::AlbumStatusChanged(Deserialize::deserialize(data)?),
            "distribution_request.status_changed" => {
                Data::DistributionRequestStatusChanged(Deserialize::deserialize(data)?)
            }
            "delivery.created" => Data::DeliveryCreated(<InDelivery>::deserialize(data)?.delivery),
            "analytics_report.completed" => {
                Data::AnalyticsReportCompleted(<InReport>::deserialize(data)?.analytics_report)
            }
            "analytics_report.failed" => {
                Data::AnalyticsReportFailed(<InReport>::deserialize(data)?.analytics_report)
            }
            "webhook.test" => Data::WebhookTest(Deserialize::deserialize(data)?),
            _ => Data::Unknown(RawJson::deserialize(data)?),
        })
    }

    fn change(event: &Event<Self>) -> Option<Change> {
        record::change(event)
    }

    fn settle(history: &History) -> Option<Arrival<'_>> {
        record::current(history)
    }
}
