use std::hint::black_box;
use std::time::{Duration, Instant};

use bench_report::{Report, median};
use limbo_verify::{Labyrinthe, Limbo, Secret, Verifier};

use crate::bodies::{SIZES, sample};
use crate::{Result, SECRET};

pub(crate) fn signing(report: &Report) -> Result {
    let secret = Secret::new(SECRET)?;
    for (size, added) in SIZES {
        let (limbo, labyrinthe) = (sample::<Limbo>(added)?, sample::<Labyrinthe>(added)?);
        let body = limbo.body();
        let detail = format!(
            "Limbo {:.1?}, Labyrinthe {:.1?}; the header alone {:.1?}",
            time(|| limbo.sign(&secret)),
            time(|| labyrinthe.sign(&secret)),
            time(|| limbo_verify::sign::<Limbo>(&body, &secret, 1_900_000_000)),
        );
        report.figure(
            &format!("sender, stamp and sign an attempt, {size}"),
            &detail,
        );
    }
    Ok(())
}

pub(crate) fn diagnosis(report: &Report) -> Result {
    let verifier = Verifier::<Limbo>::new(Secret::new(SECRET)?);
    for (size, added) in SIZES {
        let body = sample::<Limbo>(added)?.body();
        let as_php = String::from_utf8(body.to_vec())?.replace('/', "\\/");
        let mut times = Vec::new();
        for (signed, secret, given, hints) in [
            (&*body, SECRET, [&*body, b"\n"].concat(), 1),
            (as_php.as_bytes(), SECRET, [b" ", &*body, b"\n"].concat(), 2),
            (&*body, "another", body.to_vec(), 0),
        ] {
            let header = limbo_verify::sign::<Limbo>(signed, &Secret::new(secret)?, 1_900_000_000);
            let diagnosis = verifier.diagnose(&given, &header);
            if diagnosis.hints.len() != hints || diagnosis.cut_short {
                return Err(format!("expected {hints} hints for {size}: {diagnosis:?}").into());
            }
            times.push(time(|| verifier.diagnose(&given, &header)));
        }
        let detail = format!(
            "one cause {:.1?}, two {:.1?}, a forgery {:.1?}",
            times[0], times[1], times[2]
        );
        report.figure(&format!("diagnosis, {size}"), &detail);
    }
    Ok(())
}

/// The time of one call: the median of five rounds of at least 40 ms.
fn time<T>(work: impl Fn() -> T) -> Duration {
    let round = |_| {
        let (started, mut calls) = (Instant::now(), 0);
        while started.elapsed() < Duration::from_millis(40) {
            black_box(work());
            calls += 1;
        }
        started.elapsed().as_secs_f64() / f64::from(calls)
    };
    Duration::from_secs_f64(median((0..5).map(round).collect()))
}
