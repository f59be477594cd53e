use std::fmt::Debug;
use std::time::Duration;

use serde::{Deserializer, Serialize};

use crate::event::Event;
use crate::record::{Arrival, Change, History};
use crate::verify::signature::Scheme;

/// All that is particular to one vendor: header, signed bytes, freshness, envelope and events.
///
/// Everything else is generic over this trait, which any crate can implement for a vendor that
/// sends a hex HMAC-SHA256 and a JSON object with its id, type and time at the top level.
///
/// ```
/// use std::time::Duration;
///
/// use limbo_verify::{Envelope, Provider, RawJson, Scheme, Secret, TimeFormat, Verifier};
/// use serde::{Deserialize, Deserializer};
///
/// #[derive(Clone, Debug)]
/// struct Paddle;
///
/// impl Provider for Paddle {
///     const NAME: &str = "paddle";
///     const SIGNATURE_HEADER: &str = "paddle-signature";
///     const SCHEME: Scheme =
///         Scheme::Timestamped { time: "ts", mac: "h1", separator: b';', joiner: ":" };
///     const ENVELOPE: Envelope =
///         Envelope::new("event_id", "event_type", "occurred_at", TimeFormat::Rfc3339);
///     const EVENT_TYPES: &[&str] = &[];
///     const RETENTION: Duration = Duration::from_secs(7 * 86_400);
///     type Data = RawJson;
///     type Meta = ();
///
///     fn decode_data<'de, D: Deserializer<'de>>(_: &str, data: D) -> Result<RawJson, D::Error> {
///         RawJson::deserialize(data)
///     }
/// }
///
/// let secret = Secret::new("pdl_example")?;
/// let body = br#"{"event_id":"e1","event_type":"a.b","occurred_at":"2030-01-01T00:00:00Z"}"#;
/// let header = limbo_verify::sign::<Paddle>(body, &secret, limbo_verify::Timestamp::now().as_second());
/// assert_eq!(Verifier::<Paddle>::new(secret).verify(body, &header)?.event()?.id, "e1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait Provider: Clone + Debug + Send + Sync + Unpin + 'static {
    /// A short lower-case name. It labels logs and metrics, names the secret's variable
    /// (`<NAME>_WEBHOOK_SECRET`) and scopes stored ids, so it must never change.
    const NAME: &'static str;

    /// The name of the header that holds the signature, in lower case.
    const SIGNATURE_HEADER: &'static str;

    /// The header's form, and which bytes are signed.
    const SCHEME: Scheme;

    /// Which fields of the body hold the id, type and time.
    const ENVELOPE: Envelope;

    /// The types that [`decode_data`](Self::decode_data) knows.
    const EVENT_TYPES: &'static [&'static str];

    /// The greatest age accepted by default.
    const MAX_AGE: Duration = Duration::from_secs(300);

    /// How long a handled id is kept by default: as long as the vendor might send it again.
    const RETENTION: Duration;

    /// The type of a delivery whose `challenge` is to be echoed, if the vendor sends one.
    const CHALLENGE_TYPE: Option<&'static str> = None;

    /// An event's `data`, usually an enum with a variant for each type.
    type Data: Clone + Debug + Serialize + Send + Sync + Unpin + 'static;

    /// The envelope's other fields, or `()`.
    type Meta: Clone + Debug + Default + Serialize + Send + Sync + Unpin + 'static;

    /// Decodes the `data` of an event of type `kind`. An unknown type must not be an error: keep
    /// its data as [`RawJson`](crate::RawJson). Absent `data` reads as `null`.
    ///
    /// If it fails, it is called again with a reader that takes numbers for text, digits for
    /// integers, and an `Option` that does not fit for `None`.
    fn decode_data<'de, D: Deserializer<'de>>(kind: &str, data: D) -> Result<Self::Data, D::Error>;

    /// Where in `meta` the envelope's text field `name` goes, if it is kept.
    fn meta_field<'a>(meta: &'a mut Self::Meta, name: &str) -> Option<&'a mut Option<String>> {
        let _ = (meta, name);
        None
    }

    /// What an event says of the [record](crate::record) that it is about, if it is about one.
    fn change(event: &Event<Self>) -> Option<Change> {
        let _ = event;
        None
    }

    /// The event that gives a record its status. By default that is the one with the highest
    /// order, and among equals the last to arrive.
    fn settle(history: &History) -> Option<Arrival<'_>> {
        history.newest()
    }

    /// Finds the signature among a request's headers, in any letter case, joining repeats.
    ///
    /// The result is empty if there is none, which verifies as `missing_signature`.
    ///
    /// ```
    /// use std::collections::HashMap;
    /// use limbo_verify::{Limbo, Provider};
    ///
    /// let headers = HashMap::from([("Limbo-Signature", "t=1,v1=ab")]);
    /// assert_eq!(Limbo::find_signature(&headers), "t=1,v1=ab");
    /// ```
    fn find_signature(
        headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<[u8]>)>,
    ) -> String {
        let lines = headers
            .into_iter()
            .filter(|(name, _)| name.as_ref().eq_ignore_ascii_case(Self::SIGNATURE_HEADER));
        String::from_utf8_lossy(&crate::verify::signature::join(lines.map(|(_, line)| line)))
            .into_owned()
    }
}

/// The names of the top-level fields that every event of a provider has.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Envelope {
    /// The field with the event's id, which must be text.
    pub id: &'static str,
    /// The field with the event's type.
    pub kind: &'static str,
    /// The field with the event's time. Freshness rests on it when the header has no time.
    pub time: &'static str,
    /// How that time is written.
    pub time_format: TimeFormat,
    /// The field that [`Provider::decode_data`] is given.
    pub data: &'static str,
}

impl Envelope {
    /// Names the id, type and time fields, with the data under `data`.
    pub const fn new(
        id: &'static str,
        kind: &'static str,
        time: &'static str,
        time_format: TimeFormat,
    ) -> Self {
        Self {
            id,
            kind,
            time,
            time_format,
            data: "data",
        }
    }

    /// Names another field for the data.
    #[must_use]
    pub const fn with_data(mut self, name: &'static str) -> Self {
        self.data = name;
        self
    }
}

/// How an envelope writes its time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TimeFormat {
    /// RFC 3339, with `Z` or an offset, with or without a fraction.
    Rfc3339,
    /// Read as [`Rfc3339`](Self::Rfc3339), and written with milliseconds, as JavaScript does.
    Rfc3339Millis,
    /// Seconds since 1970, as an integer, a whole float or a string of digits.
    UnixSeconds,
}
