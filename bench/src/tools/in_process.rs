//! Signing and diagnosis.

use std::hint::black_box;

use limbo_verify::{Labyrinthe, Limbo, Secret, Verifier};

use crate::Result;
use crate::bodies::{SECRET, SIZES, secret, varied};
use crate::report::Report;
use crate::rounds::race;

pub fn signing(report: &mut Report) {
    let secret = secret();
    for (size, bytes) in SIZES {
        let (limbo, labyrinthe) = (varied::<Limbo>(bytes), varied::<Labyrinthe>(bytes));
        let body = limbo.body();
        let [limbo, labyrinthe, header] = race([
            &mut || drop(black_box(limbo.sign(&secret))),
            &mut || drop(black_box(labyrinthe.sign(&secret))),
            &mut || {
                drop(black_box(limbo_verify::sign::<Limbo>(
                    &body,
                    &secret,
                    1_900_000_000,
                )))
            },
        ])
        .map(|nanoseconds| nanoseconds / 1e3);
        let detail = format!("Labyrinthe {labyrinthe:.1}; the header alone {header:.1}");
        report.figure(
            &format!("sender, stamp and sign a Limbo attempt, {size}, us"),
            limbo,
            &detail,
        );
    }
}

pub fn diagnosis(report: &mut Report) -> Result {
    let verifier = Verifier::<Limbo>::new(secret());
    for (size, bytes) in SIZES {
        let body = varied::<Limbo>(bytes).body();
        let as_php = String::from_utf8(body.to_vec())?.replace('/', "\\/");
        for (cause, signed, secret, given, hints) in [
            ("one cause", &*body, SECRET, [&*body, b"\n"].concat(), 1),
            (
                "two causes",
                as_php.as_bytes(),
                SECRET,
                [b" ", &*body, b"\n"].concat(),
                2,
            ),
            ("a forgery", &*body, "another", body.to_vec(), 0),
        ] {
            let header = limbo_verify::sign::<Limbo>(signed, &Secret::new(secret)?, 1_900_000_000);
            let diagnosis = verifier.diagnose(&given, &header);
            if diagnosis.hints.len() != hints || diagnosis.cut_short {
                return Err(format!("expected {hints} hints for {size}: {diagnosis:?}").into());
            }
            let [time] = race([&mut || drop(black_box(verifier.diagnose(&given, &header)))]);
            report.figure(&format!("diagnosis of {cause}, {size}, us"), time / 1e3, "");
        }
    }
    Ok(())
}
