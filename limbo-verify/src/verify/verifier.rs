use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use bytes::Bytes;

use crate::error::{Refusal, SetupError};
use crate::event::Event;
use crate::event::decode::{self, Decoded};
use crate::provider::Provider;
use crate::verify::clock::Clock;
use crate::verify::keys::Keys;
use crate::verify::secret::Secret;
use crate::verify::signature::Signature;

/// Checks deliveries from provider `P`: the MAC in constant time, then the clock.
///
/// ```
/// use limbo_verify::{Limbo, Secret, Timestamp, Verifier};
///
/// # let secret = Secret::new("whsec_example")?;
/// # let body = br#"{"id":"evt_1","type":"a.b","created_at":"2030-01-01T00:00:00Z"}"#;
/// # let signature = limbo_verify::sign::<Limbo>(body, &secret, Timestamp::now().as_second());
/// let verifier = Verifier::<Limbo>::new(secret);
/// let verified = verifier.verify(body, &signature)?;
/// assert_eq!(verified.key(), 0);
/// assert_eq!(verified.event()?.id, "evt_1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Verifier<P> {
    pub(crate) keys: Keys,
    pub(crate) window: Window<P>,
}

impl<P: Provider> Verifier<P> {
    /// A verifier for a [`Secret`] or several [`Keys`], with the provider's default window.
    pub fn new(keys: impl Into<Keys>) -> Self {
        Self {
            keys: keys.into(),
            window: Window::new(),
        }
    }

    /// Takes its keys from `<PROVIDER>_WEBHOOK_SECRET` and `<PROVIDER>_WEBHOOK_SECRET_PREVIOUS`.
    pub fn from_env() -> Result<Self, SetupError> {
        let provider = P::NAME.to_ascii_uppercase().replace(['-', '.'], "_");
        Keys::from_env(&format!("{provider}_WEBHOOK_SECRET")).map(Self::new)
    }

    /// The greatest age accepted, inclusive, in whole seconds. Zero means zero.
    #[must_use]
    pub fn max_age(mut self, limit: Duration) -> Self {
        self.window.max_age = limit;
        self
    }

    /// How far ahead of our clock a delivery may be dated, inclusive. The default is 300 s.
    #[must_use]
    pub fn max_ahead(mut self, limit: Duration) -> Self {
        self.window.max_ahead = limit;
        self
    }

    /// Replaces the system's clock.
    #[must_use]
    pub fn clock(mut self, clock: Clock) -> Self {
        self.window.clock = clock;
        self
    }

    /// The keys it accepts.
    pub fn keys(&self) -> &Keys {
        &self.keys
    }

    /// Checks `body`, exactly as received, against the value of the signature header.
    #[inline]
    pub fn verify<'a>(&self, body: &'a [u8], signature: &str) -> Result<Verified<'a, P>, Refusal> {
        self.window
            .verify(self.keys.secrets(), body, signature.as_bytes())
    }
}

/// The part of a verifier that stays when its keys are replaced or looked up.
#[derive(Clone, Debug)]
pub(crate) struct Window<P> {
    pub(crate) max_age: Duration,
    pub(crate) max_ahead: Duration,
    pub(crate) clock: Clock,
    provider: PhantomData<P>,
}

impl<P: Provider> Window<P> {
    pub(crate) fn new() -> Self {
        Self {
            max_age: P::MAX_AGE,
            max_ahead: Duration::from_secs(300),
            clock: Clock::system(),
            provider: PhantomData,
        }
    }

    /// The one place that makes a [`Verified`].
    #[inline]
    pub(crate) fn verify<'a>(
        &self,
        secrets: &[Secret],
        body: &'a [u8],
        header: &[u8],
    ) -> Result<Verified<'a, P>, Refusal> {
        let signature = Signature::parse(P::SCHEME, header)?;
        let now = self.clock.now();
        let matches = |key: &Secret| !key.has_ended(now) && signature.matches(key.hmac(), body);
        let Some(key) = secrets.iter().position(matches) else {
            return Err(Refusal::BadSignature);
        };

        // A time in the body takes a pass over the JSON, so that pass also decodes the event.
        let decoded = match signature.time {
            Some(_) if P::CHALLENGE_TYPE.is_none() => None,
            _ => Some(decode::body::<P>(body)?),
        };
        let time = decode::signed_time(signature.time, decoded.as_ref());
        let age = time.map_or(0, |time| now.as_second().saturating_sub(time));
        if let Err(stale) = self.check_age(age) {
            let odd = decoded.as_ref().and_then(Decoded::envelope_fault);
            return Err(odd.unwrap_or(stale));
        }
        Ok(Verified {
            body,
            key,
            age,
            decoded,
        })
    }

    #[inline]
    pub(crate) fn check_age(&self, age: i64) -> Result<(), Refusal> {
        let (behind, gap) = (age >= 0, age.unsigned_abs());
        let limit = if behind { self.max_age } else { self.max_ahead }.as_secs();
        match behind {
            _ if gap <= limit => Ok(()),
            true => Err(Refusal::TooOld { age: gap, limit }),
            false => Err(Refusal::TooNew { ahead: gap, limit }),
        }
    }
}

/// What each vendor's plain `verify` function does first.
#[inline]
pub(crate) fn verify_by_default<'a, P: Provider>(
    body: &'a [u8],
    signature: &str,
    secret: &Secret,
) -> Result<Verified<'a, P>, Refusal> {
    Window::new().verify(std::slice::from_ref(secret), body, signature.as_bytes())
}

/// Proof that a body was genuine and fresh. Only a successful check makes one.
#[derive(Clone)]
pub struct Verified<'a, P: Provider> {
    body: &'a [u8],
    key: usize,
    age: i64,
    decoded: Option<Decoded<P>>,
}

impl<'a, P: Provider> Verified<'a, P> {
    /// The bytes that were checked.
    pub fn body(&self) -> &'a [u8] {
        self.body
    }

    /// The place of the key that matched among the [`Keys`]; 0 is the newest.
    pub fn key(&self) -> usize {
        self.key
    }

    /// The signed time's age in seconds when checked: negative if ahead, 0 for a challenge.
    pub fn age(&self) -> i64 {
        self.age
    }

    /// The value to echo, if this is a challenge. Only LimAI sends them.
    pub fn challenge(&self) -> Option<&str> {
        match &self.decoded {
            Some(Decoded::Challenge(challenge)) => Some(challenge),
            _ => None,
        }
    }

    /// Decodes the event. This reads no clock. A [challenge](Self::challenge) is not an event.
    #[inline]
    pub fn event(self) -> Result<Event<P>, Refusal> {
        let body = Bytes::copy_from_slice(self.body);
        self.decode()?.into_event(body)
    }

    #[inline]
    pub(crate) fn decode(self) -> Result<Decoded<P>, Refusal> {
        self.decoded.map_or_else(|| decode::body(self.body), Ok)
    }
}

impl<P: Provider> fmt::Debug for Verified<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verified")
            .field("provider", &P::NAME)
            .field("key", &self.key)
            .field("age", &self.age)
            .finish_non_exhaustive()
    }
}
