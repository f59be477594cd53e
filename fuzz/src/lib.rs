//! What the targets share: a verifier, and a judge of signatures that shares no code with it.

use hmac::{Hmac, KeyInit, Mac};
use limbo_verify::{Clock, Provider, Scheme, Secret, Timestamp, Verifier};

pub const NOW: i64 = 1_900_000_000;
const SECRET: &str = "whsec_00ff";

pub fn verifier<P: Provider>() -> Verifier<P> {
    let now = Clock::fixed(Timestamp::from_second(NOW).unwrap());
    Verifier::new(Secret::new(SECRET).unwrap()).clock(now)
}

/// The hex MAC that `P` would send for `body` at [`NOW`].
pub fn right_mac<P: Provider>(body: &[u8]) -> String {
    let mut hmac = Hmac::<sha2::Sha256>::new_from_slice(SECRET.as_bytes()).unwrap();
    if let Scheme::Timestamped { .. } = P::SCHEME {
        hmac.update(format!("{NOW}.").as_bytes());
    }
    const_hex::encode(hmac.chain_update(body).finalize().into_bytes())
}

/// Turns `@` into the right MAC, `#` into a wrong one and `$` into the time, none of which a
/// fuzzer would find alone.
pub fn header<P: Provider>(pattern: &[u8], body: &[u8]) -> String {
    String::from_utf8_lossy(pattern)
        .replace('@', &right_mac::<P>(body))
        .replace('#', &"5a".repeat(32))
        .replace('$', &NOW.to_string())
}

/// Whether `header` holds what only a holder of the secret could make for `body`.
pub fn is_signed<P: Provider>(header: &str, body: &[u8]) -> bool {
    header.to_ascii_lowercase().contains(&right_mac::<P>(body))
}
