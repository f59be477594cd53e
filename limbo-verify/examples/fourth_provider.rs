//! A provider of your own, with Stripe's scheme. It works in every verifier, receiver and adapter.

use std::time::Duration;

use limbo_verify::{Envelope, Provider, RawJson, Scheme, Secret, TimeFormat, Timestamp, Verifier};
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug)]
struct Stripe;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
enum Data {
    InvoicePaid(Holding<Invoice>),
    Unknown(RawJson),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Holding<T> {
    object: T,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Invoice {
    id: String,
    amount_paid: i64,
}

impl Provider for Stripe {
    const NAME: &str = "stripe";
    const SIGNATURE_HEADER: &str = "stripe-signature";
    const SCHEME: Scheme = Scheme::Timestamped {
        time: "t",
        mac: "v1",
        separator: b',',
        joiner: ".",
    };
    const ENVELOPE: Envelope = Envelope::new("id", "type", "created", TimeFormat::UnixSeconds);
    const EVENT_TYPES: &[&str] = &["invoice.paid"];
    const RETENTION: Duration = Duration::from_secs(31 * 86_400);

    type Data = Data;
    type Meta = ();

    fn decode_data<'de, D: Deserializer<'de>>(kind: &str, data: D) -> Result<Data, D::Error> {
        match kind {
            "invoice.paid" => Deserialize::deserialize(data).map(Data::InvoicePaid),
            _ => RawJson::deserialize(data).map(Data::Unknown),
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secret = Secret::new("whsec_for_this_example")?;
    let body = br#"{"id":"evt_8","created":1900000000,
        "data":{"object":{"id":"in_3","amount_paid":1250}},"type":"invoice.paid"}"#;
    let signature = limbo_verify::sign::<Stripe>(body, &secret, Timestamp::now().as_second());

    let event = Verifier::<Stripe>::new(secret)
        .verify(body, &signature)?
        .event()?;
    match event.data {
        Data::InvoicePaid(Holding { object }) => {
            println!("{} paid {}", object.id, object.amount_paid)
        }
        Data::Unknown(_) => println!("ignoring {}", event.kind),
    }
    Ok(())
}
