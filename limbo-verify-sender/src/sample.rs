use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use jiff::SignedDuration;
use limbo_verify::{Bytes, Event, Refusal, Scheme, Secret, TimeFormat, Timestamp};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::{Error, Signed, Vendor, edit};

/// An event that vendor `P` might send. A clone is the same event, so sending both is a duplicate.
///
/// ```
/// use limbo_verify::{Labyrinthe, labyrinthe::Data};
/// use limbo_verify_sender::Sample;
///
/// let sample = Sample::<Labyrinthe>::new("balance.low").set("data.balance", -3)?;
/// assert!(matches!(sample.event()?.data, Data::BalanceLow(low) if low.balance == -3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Sample<P> {
    body: Bytes,
    id: String,
    kind: String,
    /// The paths of fields that the caller added, which no later name is a slip for.
    added: Vec<String>,
    /// How far from the moment of sending each attempt is dated.
    offset: SignedDuration,
    restamp: bool,
    tamper: bool,
    /// How many characters are cut off the end of the signature header.
    dropped_digits: usize,
    provider: PhantomData<P>,
}

impl<P: Vendor> Sample<P> {
    /// An event of type `kind` that happens now, with an id of its own. An unknown type gets a
    /// small object as its `data`.
    pub fn new(kind: &str) -> Self {
        let data = P::sample_data(kind).unwrap_or(r#"{"note":"an event of a new type"}"#);
        let rest = format!(r#"{}"data":{data}"#, P::sample_meta(kind));
        Self::enveloped(kind, Timestamp::now(), &rest)
    }

    /// One new event of each type in [`EVENT_TYPES`](limbo_verify::Provider::EVENT_TYPES).
    pub fn all() -> Vec<Self> {
        P::EVENT_TYPES.iter().map(|kind| Self::new(kind)).collect()
    }

    /// A challenge that asks for `value` to be echoed, if the vendor sends challenges. LimAI does
    /// not say where the value sits, so it is both at the top level and in `data`.
    pub fn challenge(value: &str) -> Option<Self> {
        let (now, value) = (Timestamp::now(), Value::from(value));
        let rest = format!(r#""challenge":{value},"data":{{"challenge":{value}}}"#);
        Some(Self::enveloped(P::CHALLENGE_TYPE?, now, &rest))
    }

    /// Your own body, which need not be JSON. It is sent byte for byte, except that each attempt
    /// rewrites the value of Labyrinthe's `timestamp`, unless the sample is
    /// [`verbatim`](Self::verbatim).
    pub fn from_body(body: impl Into<Bytes>) -> Self {
        let empty = Self {
            body: Bytes::new(),
            id: String::new(),
            kind: String::new(),
            added: Vec::new(),
            offset: SignedDuration::ZERO,
            restamp: P::RESTAMPS_BODY,
            tamper: false,
            dropped_digits: 0,
            provider: PhantomData,
        };
        empty.with_body(body.into())
    }

    /// Sets the field at a dotted `path`, such as `data.album.title`.
    ///
    /// The last name may be new, unless it looks like a slip: close to a name beside it, or the
    /// same as one at another level. The error then names the path that was probably meant.
    pub fn set(self, path: &str, value: impl Into<Value>) -> Result<Self, Error> {
        if self.likely_path(path).is_none() {
            return self.add(path, value);
        }
        let problem = "there is no such field, and only `add` adds one so like another";
        let refused = edit::set(&self.body, path, &Value::Null).and(Err(problem.to_owned()));
        self.edited(path, refused)
    }

    /// As [`set`](Self::set), but takes any new name.
    pub fn add(mut self, path: &str, value: impl Into<Value>) -> Result<Self, Error> {
        let edited = edit::set(&self.body, path, &value.into());
        if edited.is_ok() && edit::get::<IgnoredAny>(&self.body, path).is_none() {
            self.added.push(path.to_owned());
        }
        self.edited(path, edited)
    }

    /// Removes the field at a dotted `path`.
    pub fn remove(self, path: &str) -> Result<Self, Error> {
        let edited = edit::remove(&self.body, path);
        self.edited(path, edited)
    }

    /// Sets the id, under the vendor's name for it.
    pub fn with_id(self, id: &str) -> Result<Self, Error> {
        self.add(P::ENVELOPE.id, id)
    }

    /// Sets the time in the envelope, in the vendor's format.
    pub fn with_time(self, time: Timestamp) -> Result<Self, Error> {
        self.add(P::ENVELOPE.time, time_value::<P>(time))
    }

    /// Makes the time that a receiver checks `age` old in every attempt, under a genuine
    /// signature. For LimAI that is the event's own time, so the body is dated once, from now.
    #[must_use]
    pub fn backdate(self, age: Duration) -> Self {
        self.shifted(-SignedDuration::try_from(age).unwrap_or(SignedDuration::MAX))
    }

    /// As [`backdate`](Self::backdate), but into the future.
    #[must_use]
    pub fn postdate(self, lead: Duration) -> Self {
        self.shifted(SignedDuration::try_from(lead).unwrap_or(SignedDuration::MAX))
    }

    /// Changes the body after each signing: its id gets another character. A body with no id
    /// gets another byte.
    #[must_use]
    pub fn tamper(mut self) -> Self {
        self.tamper = true;
        self
    }

    /// Leaves the signature header out of every attempt.
    #[must_use]
    pub fn unsigned(mut self) -> Self {
        self.dropped_digits = usize::MAX;
        self
    }

    /// Sends only the first `digits` of the MAC's 64, which a comparison of prefixes would accept.
    #[must_use]
    pub fn partial_mac(mut self, digits: usize) -> Self {
        self.dropped_digits = 64_usize.saturating_sub(digits);
        self
    }

    /// Keeps Labyrinthe's `timestamp` as it is in every attempt.
    #[must_use]
    pub fn verbatim(mut self) -> Self {
        self.restamp = false;
        self
    }

    /// The event's id; empty if the body has none.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The event's type; empty if the body has none.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The body, before any attempt stamps or tampers with it.
    pub fn body(&self) -> Bytes {
        self.body.clone()
    }

    /// The typed event that a handler would get.
    pub fn event(&self) -> Result<Event<P>, Refusal> {
        Event::from_trusted(self.body())
    }

    /// Stamps and signs an attempt that is sent now.
    pub fn sign(&self, secret: &Secret) -> Signed {
        self.sign_at(secret, Timestamp::now())
    }

    /// Stamps and signs an attempt that is sent at `now`. LimAI's attempts hold no such time.
    pub fn sign_at(&self, secret: &Secret, now: Timestamp) -> Signed {
        let now = shift(now, self.offset);
        let stamped = self.restamp.then(|| self.dated(now)).flatten();
        let mut body = stamped.unwrap_or_else(|| self.body());
        let mut signature = limbo_verify::sign::<P>(&body, secret, now.as_second());
        signature.truncate(signature.len().saturating_sub(self.dropped_digits));
        let headers = P::headers(&self.id, &self.kind, &body);
        if self.tamper {
            let other_id = Value::from(format!("{}0", self.id));
            let forged = edit::set(&body, P::ENVELOPE.id, &other_id);
            body = forged.unwrap_or_else(|_| [&body[..], b"0"].concat()).into();
        }
        Signed::new((P::SIGNATURE_HEADER, signature), headers, body)
    }

    /// The same sample under the type of the vendor whose name `P` was found to have.
    #[cfg(feature = "sandbox")]
    pub(crate) fn cast<Q>(self) -> Sample<Q> {
        Sample {
            body: self.body,
            id: self.id,
            kind: self.kind,
            added: self.added,
            offset: self.offset,
            restamp: self.restamp,
            tamper: self.tamper,
            dropped_digits: self.dropped_digits,
            provider: PhantomData,
        }
    }

    fn enveloped(kind: &str, now: Timestamp, rest: &str) -> Self {
        let names = P::ENVELOPE;
        let (id, kind) = (Value::from(P::new_id(now)), Value::from(kind));
        let head = format!(r#""{}":{id},"{}":{kind}"#, names.id, names.kind);
        let time = format!(r#""{}":{}"#, names.time, time_value::<P>(now));
        // The time of an attempt is added last, as it is sent.
        Self::from_body(match P::RESTAMPS_BODY {
            true => format!("{{{head},{rest},{time}}}"),
            false => format!("{{{head},{time},{rest}}}"),
        })
    }

    fn with_body(mut self, body: Bytes) -> Self {
        self.id = edit::get(&body, P::ENVELOPE.id).unwrap_or_default();
        self.kind = edit::get(&body, P::ENVELOPE.kind).unwrap_or_default();
        self.body = body;
        self
    }

    fn likely_path(&self, path: &str) -> Option<String> {
        edit::likely_path(&self.body, path).filter(|likely| !self.added.contains(likely))
    }

    fn edited(self, path: &str, body: Result<Vec<u8>, String>) -> Result<Self, Error> {
        let body = body.map_err(|problem| Error::Field {
            path: path.to_owned(),
            problem: match self.likely_path(path) {
                Some(likely) => format!("{problem}; did you mean {likely:?}?"),
                None => problem,
            },
        })?;
        Ok(self.with_body(body.into()))
    }

    /// The body with its time replaced, if it has one.
    fn dated(&self, time: Timestamp) -> Option<Bytes> {
        edit::get::<IgnoredAny>(&self.body, P::ENVELOPE.time)?;
        let body = edit::set(&self.body, P::ENVELOPE.time, &time_value::<P>(time));
        body.ok().map(Bytes::from)
    }

    fn shifted(mut self, by: SignedDuration) -> Self {
        self.offset = by;
        if matches!(P::SCHEME, Scheme::Body { .. })
            && let Some(body) = self.dated(shift(Timestamp::now(), by))
        {
            self.body = body;
        }
        self
    }
}

impl<P: Vendor> fmt::Debug for Sample<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sample")
            .field("provider", &P::NAME)
            .field("id", &self.id)
            .field("kind", &self.kind)
            .finish_non_exhaustive()
    }
}

/// `time` moved by `by`, but no further than a header or an envelope can express.
pub(crate) fn shift(time: Timestamp, by: SignedDuration) -> Timestamp {
    match time.checked_add(by) {
        Ok(time) => time.max(Timestamp::UNIX_EPOCH),
        Err(_) if by.is_negative() => Timestamp::UNIX_EPOCH,
        Err(_) => Timestamp::MAX,
    }
}

fn time_value<P: Vendor>(time: Timestamp) -> Value {
    match P::ENVELOPE.time_format {
        TimeFormat::UnixSeconds => time.as_second().into(),
        TimeFormat::Rfc3339Millis => format!("{time:.3}").into(),
        _ => format!("{time:.0}").into(),
    }
}
