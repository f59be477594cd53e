//! `constant-time BYTE`: refuses MACs that are wrong in that one byte, for callgrind to count.

use std::hint::black_box;

use limbo_verify::{Clock, Labyrinthe, Limbo, Provider, Refusal, Secret, Timestamp, Verifier};

const BODY: &[u8] = b"{}";

fn main() {
    let byte = std::env::args().nth(1).unwrap().parse().unwrap();
    probe::<Limbo>(byte);
    probe::<Labyrinthe>(byte);
}

fn probe<P: Provider>(byte: usize) {
    let secret = Secret::new("whsec_only_for_counting").unwrap();
    let mut header = limbo_verify::sign::<P>(BODY, &secret, 0);
    // The low digit, because the hex decoder branches on whether the sender's own text starts with
    // `0`. That tells the sender nothing, but would show in the count.
    let digit = header.len() - 63 + 2 * byte;
    let wrong = if header.as_bytes()[digit] == b'0' {
        "1"
    } else {
        "0"
    };
    header.replace_range(digit..=digit, wrong);

    let verifier = Verifier::<P>::new(secret).clock(Clock::fixed(Timestamp::UNIX_EPOCH));
    for _ in 0..500 {
        assert!(counted(&verifier, black_box(&header)));
    }
}

#[inline(never)]
fn counted<P: Provider>(verifier: &Verifier<P>, header: &str) -> bool {
    matches!(verifier.verify(BODY, header), Err(Refusal::BadSignature))
}
