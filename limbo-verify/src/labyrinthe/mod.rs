//! Labyrinthe: SMS, campaigns and one-time codes.
//!
//! `X-Signature: sha256=<hex>` signs the body. The body's `timestamp` is when the *attempt* was
//! sent, so order status events with [`MessageStatus::supersedes`], never by [`Event::time`].

mod events;
mod record;

use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

pub use self::events::*;
pub use self::record::current;
use crate::record::{Arrival, Change, History};
use crate::verify::verifier::verify_by_default;
use crate::{Envelope, Event, Provider, RawJson, Refusal, Scheme, Secret, TimeFormat};

/// Checks a delivery against the value of its `X-Signature` header, and decodes it.
///
/// ```
/// use limbo_verify::{Secret, labyrinthe};
///
/// # let secret = Secret::new("example")?;
/// # let now = limbo_verify::Timestamp::now().as_second();
/// # let body = format!(r#"{{"id":"1","event":"test.ping","data":[],"timestamp":{now}}}"#);
/// # let body = body.as_bytes();
/// # let signature = &limbo_verify::sign::<labyrinthe::Labyrinthe>(body, &secret, now);
/// let event = labyrinthe::verify(body, signature, &secret)?;
/// if let labyrinthe::Data::BalanceLow(low) = event.data {
///     println!("{} credits left", low.balance);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn verify(body: &[u8], signature: &str, secret: &Secret) -> Result<Event<Labyrinthe>, Refusal> {
    verify_by_default(body, signature, secret)?.event()
}

/// Names Labyrinthe as the provider of a verifier, receiver or event.
#[derive(Clone, Copy, Debug)]
pub struct Labyrinthe;

impl Provider for Labyrinthe {
    const NAME: &str = "labyrinthe";
    const SIGNATURE_HEADER: &str = "x-signature";
    const SCHEME: Scheme = Scheme::Body { prefix: "sha256=" };
    const ENVELOPE: Envelope = Envelope::new("id", "event", "timestamp", TimeFormat::UnixSeconds);
    const EVENT_TYPES: &[&str] = &[
        "message.status_changed",
        "campaign.completed",
        "balance.low",
        "otp.verified",
        "otp.failed",
        "test.ping",
    ];
    /// Its last attempt comes 22.5 minutes after the first, and it sends no event again.
    const RETENTION: Duration = Duration::from_secs(86_400);

    type Data = Data;
    type Meta = ();

    #[inline]
    fn decode_data<'de, D: Deserializer<'de>>(kind: &str, data: D) -> Result<Data, D::Error> {
        match kind {
            "message.status_changed" => {
                Deserialize::deserialize(data).map(Data::MessageStatusChanged)
            }
            "campaign.completed" => Deserialize::deserialize(data).map(Data::CampaignCompleted),
            "balance.low" => Deserialize::deserialize(data).map(Data::BalanceLow),
            "otp.verified" => Deserialize::deserialize(data).map(Data::OtpVerified),
            "otp.failed" => Deserialize::deserialize(data).map(Data::OtpFailed),
            "test.ping" => IgnoredAny::deserialize(data).map(|_| Data::TestPing(TestPing {})),
            _ => RawJson::deserialize(data).map(Data::Unknown),
        }
    }

    fn change(event: &Event<Self>) -> Option<Change> {
        record::change(event)
    }

    fn settle(history: &History) -> Option<Arrival<'_>> {
        record::current(history)
    }
}
