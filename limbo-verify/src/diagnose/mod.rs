//! Says why a delivery was refused, by undoing the usual accidents until its MAC matches.

mod body;
mod header;
mod hint;
mod json;
mod key;
mod search;

use std::fmt;

use jiff::Timestamp;

pub use self::hint::{Cause, Hint};
use self::search::Search;
use crate::event::decode;
use crate::verify::signature::Signature;
use crate::{Labyrinthe, LimAi, Limbo, Provider, Verifier};

/// What [`Verifier::diagnose`] found. It is no proof of a delivery, and holds no secret, expected
/// MAC or payload. It displays as a few lines for a person.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnosis {
    /// How the MAC fares for the delivery as it was given, whatever its age.
    pub mac: MacCheck,
    /// The delivery's age in seconds, negative if ahead, where it has a time that can be read.
    /// Unless the MAC matches, this is only what the delivery claims.
    pub age: Option<i64>,
    /// Whether that age is within the verifier's window.
    pub fresh: Option<bool>,
    /// The fewest causes that explain the refusal, in the order of [`Cause`].
    pub hints: Vec<Hint>,
    /// Whether the search reached its bound on work, so that a cause may have been missed.
    pub cut_short: bool,
}

/// How a MAC fares. A key is named by its place among the [`Keys`](crate::Keys); 0 is the newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MacCheck {
    /// It matches under a key that is in use.
    Matches {
        /// The key's place.
        key: usize,
    },
    /// It matches only under a key that is past its end date.
    KeyEnded {
        /// The key's place.
        key: usize,
        /// Its end date.
        end: Timestamp,
    },
    /// It matches under no key.
    Differs,
    /// The header is missing or malformed.
    Unreadable,
}

impl<P: Provider> Verifier<P> {
    /// Says why [`verify`](Self::verify) refuses a delivery. It accepts nothing.
    ///
    /// Any two causes are found together, and three in a body of up to 64 KiB. That takes hundreds
    /// of MACs, up to a bound of 1 GiB hashed, so keep it off the request path, and never send the
    /// result to whoever made the request.
    ///
    /// ```
    /// use limbo_verify::{Cause, Limbo, MacCheck, Secret, Verifier};
    ///
    /// let secret = Secret::new("whsec_example")?;
    /// let signature = limbo_verify::sign::<Limbo>(br#"{ "a": 1 }"#, &secret, 1_900_000_000);
    ///
    /// let diagnosis = Verifier::<Limbo>::new(secret).diagnose(br#"{"a":1}"#, &signature);
    /// assert_eq!(diagnosis.mac, MacCheck::Differs);
    /// assert_eq!(diagnosis.hints[0].cause, Cause::ReformattedJson);
    /// println!("{diagnosis}");
    /// # Ok::<(), limbo_verify::SetupError>(())
    /// ```
    pub fn diagnose(&self, body: &[u8], signature: &str) -> Diagnosis {
        let now = self.window.clock.now();
        let parsed = Signature::parse(P::SCHEME, signature.as_bytes()).ok();
        let mac = parsed.as_ref().map_or(MacCheck::Unreadable, |parsed| {
            self.check_mac(parsed, body, now)
        });

        let mut search = Search::new(P::SCHEME, self.keys.secrets(), signature);
        let proof = search.explain(body);
        let (signed_body, header_time) = match &proof {
            Some(proof) => (&*proof.body, proof.time),
            None => (body, parsed.and_then(|parsed| parsed.time)),
        };
        let decoded = decode::body::<P>(signed_body).ok();
        let time = decode::signed_time(header_time, decoded.as_ref());

        let mut hints = Vec::new();
        if let Some(proof) = &proof {
            hints.clone_from(&proof.hints);
            if decoded.is_none() && is_any_vendors_event(signed_body) {
                hints.push(hint::OTHER_ENVELOPE);
            }
            if time.is_some_and(|time| is_in_milliseconds(time, now)) {
                hints.push(hint::MILLISECONDS);
            }
        }
        hints.sort_by_key(|hint| hint.cause);
        hints.dedup_by_key(|hint| hint.cause);

        let age = time.map(|time| now.as_second().saturating_sub(time));
        Diagnosis {
            mac,
            age,
            fresh: age.map(|age| self.window.check_age(age).is_ok()),
            hints,
            cut_short: proof.is_none() && search.is_spent(),
        }
    }

    fn check_mac(&self, signature: &Signature<'_>, body: &[u8], now: Timestamp) -> MacCheck {
        let mut check = MacCheck::Differs;
        for (key, secret) in self.keys.secrets().iter().enumerate() {
            if signature.matches(secret.hmac(), body) {
                match secret.end().filter(|_| secret.has_ended(now)) {
                    Some(end) => check = MacCheck::KeyEnded { key, end },
                    None => return MacCheck::Matches { key },
                }
            }
        }
        check
    }
}

fn is_any_vendors_event(body: &[u8]) -> bool {
    fn fits<P: Provider>(body: &[u8]) -> bool {
        decode::body::<P>(body).is_ok_and(|decoded| decoded.envelope_fault().is_none())
    }
    fits::<Limbo>(body) || fits::<Labyrinthe>(body) || fits::<LimAi>(body)
}

/// The range is far wider than a window, since a saved delivery may be examined years later.
fn is_in_milliseconds(time: i64, now: Timestamp) -> bool {
    let now = now.as_second();
    time > now && (now / 2..now * 2).contains(&(time / 1000))
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.mac {
            MacCheck::Matches { key } => write!(f, "MAC: matches key {key}"),
            MacCheck::KeyEnded { key, end } => write!(
                f,
                "MAC: matches key {key}, which ended at {end}; \
                 move that date and restart if the sender still uses the key"
            ),
            MacCheck::Differs => write!(f, "MAC: matches no key"),
            MacCheck::Unreadable => write!(f, "MAC: the header cannot be read"),
        }?;
        if let Some(age) = self.age {
            let side = if age < 0 { "ahead" } else { "old" };
            write!(f, "\nage: {} s {side}", age.unsigned_abs())?;
        }
        if let Some(fresh) = self.fresh {
            write!(
                f,
                ", {} the window",
                if fresh { "inside" } else { "outside" }
            )?;
        }
        for hint in &self.hints {
            write!(f, "\n{hint}")?;
        }
        if self.cut_short {
            write!(f, "\nThe search was cut short: try one key at a time.")?;
        } else if self.mac == MacCheck::Differs && self.hints.is_empty() {
            write!(
                f,
                "\nNo usual accident explains it: the secret is another endpoint's or was \
                 rotated, or the body's content was changed."
            )?;
        }
        Ok(())
    }
}
