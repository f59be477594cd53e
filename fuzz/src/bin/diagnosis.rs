//! Diagnosis never panics, never calls an unsigned delivery a match, and never shows the right MAC.
#![no_main]

use fuzz::{header, is_signed, right_mac, verifier};
use limbo_verify::{Labyrinthe, Limbo, MacCheck, Provider};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // `pattern|received|signed`, where a missing part is the one before it.
    let mut parts = input.splitn(3, |&byte| byte == b'|');
    let pattern = parts.next().unwrap_or_default();
    let received = parts.next().unwrap_or(pattern);
    let signed = parts.next().unwrap_or(received);
    let pattern = if pattern.contains(&b'=') {
        pattern
    } else {
        b"t=$,v1=#,sha256=#"
    };
    if input.len() % 2 == 0 {
        check::<Limbo>(pattern, received, signed);
    } else {
        check::<Labyrinthe>(pattern, received, signed);
    }
});

fn check<P: Provider>(pattern: &[u8], received: &[u8], signed: &[u8]) {
    let (verifier, header) = (verifier::<P>(), header::<P>(pattern, signed));
    let diagnosis = verifier.diagnose(received, &header);
    let matches = matches!(diagnosis.mac, MacCheck::Matches { .. });
    assert!(!matches || is_signed::<P>(&header, received));
    assert!(matches || verifier.verify(received, &header).is_err());
    assert!(!format!("{diagnosis} {diagnosis:?}").contains(&right_mac::<P>(received)));
}
