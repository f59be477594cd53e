//! No header panics, and none is accepted without the right MAC and time.
#![no_main]

use fuzz::{NOW, header, is_signed, verifier};
use limbo_verify::{Labyrinthe, Limbo, Provider};

const BODY: &[u8] = br#"{"id":"1","event":"test.ping","timestamp":1900000000}"#;

libfuzzer_sys::fuzz_target!(|pattern: &[u8]| {
    check::<Limbo>(pattern);
    check::<Labyrinthe>(pattern);
});

fn check<P: Provider>(pattern: &[u8]) {
    let (verifier, header) = (verifier::<P>(), header::<P>(pattern, BODY));
    if verifier.verify(BODY, &header).is_ok() {
        assert!(is_signed::<P>(&header, BODY));
        assert!(P::NAME != "limbo" || header.contains(&NOW.to_string()));
        assert_eq!(
            verifier.verify(&BODY[1..], &header).unwrap_err().code(),
            "bad_signature"
        );
    }
}
