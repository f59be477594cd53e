//! Reading, checking and writing signature headers. Reading and checking never allocate, and are
//! inlined so that each provider's scheme folds into constants.

use hmac::Hmac;
use sha2::Sha256;
use subtle::{Choice, ConstantTimeEq};

use crate::error::Refusal;
use crate::provider::Provider;
use crate::verify::secret::{Secret, mac_of};

type Mac = [u8; 32];

/// The form of a signature header. The MAC is always HMAC-SHA256, as 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scheme {
    /// `<prefix><hex>`, over the body alone. Freshness rests on the time in the body.
    Body {
        /// What stands before the digits, such as `sha256=`. It matches in any letter case.
        prefix: &'static str,
    },
    /// `<time>=<unix seconds><separator><mac>=<hex>`, over the seconds, `joiner` and the body.
    Timestamped {
        /// The name of the part with the time, such as `t`.
        time: &'static str,
        /// The name of the parts with a MAC, such as `v1`.
        mac: &'static str,
        /// The ASCII character between parts.
        separator: u8,
        /// What is signed between the time and the body.
        joiner: &'static str,
    },
}

/// Signs `body` as provider `P` would at `now`, in Unix seconds, and returns the header's value.
///
/// `now` is used only where the header holds a time; other providers date the body itself.
///
/// ```
/// use limbo_verify::{Limbo, Secret};
///
/// let header = limbo_verify::sign::<Limbo>(b"{}", &Secret::new("whsec_example")?, 1_900_000_000);
/// assert!(header.starts_with("t=1900000000,v1="));
/// # Ok::<(), limbo_verify::SetupError>(())
/// ```
pub fn sign<P: Provider>(body: &[u8], secret: &Secret, now: i64) -> String {
    let hex = |time: &str| {
        let signed = P::SCHEME.signed_bytes(time.as_bytes(), body);
        const_hex::encode(mac_of(secret.hmac(), signed))
    };
    match P::SCHEME {
        Scheme::Body { prefix } => format!("{prefix}{}", hex("")),
        Scheme::Timestamped {
            time,
            mac,
            separator,
            ..
        } => {
            let separator = char::from(separator);
            format!("{time}={now}{separator}{mac}={}", hex(&now.to_string()))
        }
    }
}

/// Several lines of one header, in the comma-joined form that a proxy would give them.
pub(crate) fn join(lines: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut joined = Vec::new();
    for line in lines {
        if !joined.is_empty() {
            joined.push(b',');
        }
        joined.extend_from_slice(line.as_ref().trim_ascii());
    }
    joined
}

enum Part<'a> {
    Time(&'a [u8]),
    Mac(Mac),
    Other,
}

impl Scheme {
    #[inline]
    fn signed_bytes<'a>(self, time: &'a [u8], body: &'a [u8]) -> [&'a [u8]; 3] {
        match self {
            Self::Body { .. } => [b"", b"", body],
            Self::Timestamped { joiner, .. } => [time, joiner.as_bytes(), body],
        }
    }

    /// Takes the next part off the front of `rest`.
    #[inline(always)]
    fn next_part<'a>(self, rest: &mut &'a [u8]) -> Option<Part<'a>> {
        if rest.is_empty() {
            return None;
        }
        let end = match self {
            Self::Body { .. } => memchr::memchr(b',', rest),
            Self::Timestamped { separator, .. } => memchr::memchr2(b',', separator, rest),
        };
        let (part, after) = rest.split_at(end.unwrap_or(rest.len()));
        *rest = after.get(1..).unwrap_or_default();
        Some(self.classify(part.trim_ascii()).unwrap_or(Part::Other))
    }

    #[inline(always)]
    fn classify(self, part: &[u8]) -> Option<Part<'_>> {
        let digits = match self {
            Self::Body { prefix } => {
                let (start, digits) = part.split_at_checked(prefix.len())?;
                start
                    .eq_ignore_ascii_case(prefix.as_bytes())
                    .then_some(digits)?
            }
            Self::Timestamped { time, mac, .. } => match value_of(time, part) {
                Some(digits) => return Some(Part::Time(digits)),
                None => value_of(mac, part)?,
            },
        };
        // The length comes first because the decoder would also take a `0x` before the digits.
        let digits: &[u8; 64] = digits.try_into().ok()?;
        const_hex::decode_to_array(digits).ok().map(Part::Mac)
    }
}

#[inline(always)]
fn value_of<'a>(name: &str, part: &'a [u8]) -> Option<&'a [u8]> {
    let rest = part.strip_prefix(name.as_bytes())?.trim_ascii_start();
    Some(rest.strip_prefix(b"=")?.trim_ascii_start())
}

/// A well-formed header. Nothing in it is trusted until [`matches`](Self::matches) says so.
pub(crate) struct Signature<'a> {
    scheme: Scheme,
    /// The time's own digits, since those are what is signed.
    digits: &'a [u8],
    pub(crate) time: Option<i64>,
    first: Mac,
    /// The header after its first MAC.
    rest: &'a [u8],
}

impl<'a> Signature<'a> {
    #[inline(always)]
    pub(crate) fn parse(scheme: Scheme, header: &'a [u8]) -> Result<Self, Refusal> {
        use Refusal::MalformedSignature as Malformed;

        let mut rest = header.trim_ascii();
        if rest.is_empty() {
            return Err(Refusal::MissingSignature);
        }
        let (mut digits, mut first) = (None, None);
        while let Some(part) = scheme.next_part(&mut rest) {
            match part {
                Part::Time(found) if *digits.get_or_insert(found) != found => {
                    return Err(Malformed("has two different times"));
                }
                Part::Mac(mac) if first.is_none() => first = Some((mac, rest)),
                _ => {}
            }
        }
        let Some((first, rest)) = first else {
            return Err(Malformed(match scheme {
                Scheme::Body { .. } => "has no prefix such as `sha256=` followed by 64 hex digits",
                Scheme::Timestamped { .. } => "has no part such as `v1=` followed by 64 hex digits",
            }));
        };
        let time = match (scheme, digits) {
            (Scheme::Body { .. }, _) => None,
            (_, None) => return Err(Malformed("has no time")),
            (_, Some(digits)) => match seconds(digits) {
                None => return Err(Malformed("has a time that is not digits within 64 bits")),
                time => time,
            },
        };
        Ok(Self {
            scheme,
            digits: digits.unwrap_or_default(),
            time,
            first,
            rest,
        })
    }

    /// Whether any MAC in the header is this key's for `body`, which is hashed once.
    #[inline(always)]
    pub(crate) fn matches(&self, key: &Hmac<Sha256>, body: &[u8]) -> bool {
        let expected = mac_of(key, self.scheme.signed_bytes(self.digits, body));
        let mut matched = same(&expected, &self.first);
        let mut rest = self.rest;
        while let Some(part) = self.scheme.next_part(&mut rest) {
            if let Part::Mac(mac) = part {
                matched |= same(&expected, &mac);
            }
        }
        matched.into()
    }
}

#[inline]
fn seconds(digits: &[u8]) -> Option<i64> {
    digits.first()?;
    digits.iter().try_fold(0_i64, |sum, &digit| {
        let digit = char::from(digit).to_digit(10)?;
        sum.checked_mul(10)?.checked_add(digit.into())
    })
}

/// Constant-time equality, by halves: `subtle` pays for an optimisation barrier on each element.
#[inline]
fn same(a: &Mac, b: &Mac) -> Choice {
    let halves = |mac: &Mac| {
        let (halves, _) = mac.as_chunks::<16>();
        [halves[0], halves[1]].map(u128::from_ne_bytes)
    };
    halves(a).ct_eq(&halves(b))
}
