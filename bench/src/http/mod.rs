//! The HTTP rows, and steady load on both frameworks while memory is watched. Linux only, with two
//! cores.

mod load;
mod servers;

use std::time::{Duration, Instant};

use limbo_verify::Limbo;
use limbo_verify_sender::Sample;

use self::load::{Load, pin_to};
use crate::Result;
use crate::bodies::grown;
use crate::process::{memory_of, setting};
use crate::report::Report;
use crate::rounds::median;

const FRAMEWORKS: [&str; 2] = ["axum", "actix"];
const SLICE: Duration = Duration::from_millis(100);

pub fn rows(report: &mut Report) {
    for name in FRAMEWORKS {
        framework(report, name);
    }
}

fn typical() -> Sample<Limbo> {
    Sample::new("delivery.created")
}

pub fn serve(framework: &str) -> Result {
    pin_to(0);
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    println!("{}", listener.local_addr().unwrap());
    std::thread::spawn(|| {
        let _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(0);
    });
    match framework {
        "axum" => servers::axum(listener),
        _ => servers::actix(listener),
    }
    Ok(())
}

fn framework(report: &mut Report, framework: &str) {
    const ROUTES: [&str; 6] = ["/bare", "/peer", "/once", "/layer", "/two", "/t/7"];
    const ROWS: [&str; 6] = [
        "bare",
        "webhook-verify",
        "extractor",
        "layer",
        "second key",
        "tenant look-up",
    ];
    let mut load = Load::start(framework);
    pin_to(1);
    let size = typical().body().len();
    for (name, sample, rounds) in [
        ("typical", typical(), 15),
        ("10 times the size", grown(typical(), 10 * size), 5),
        ("64 KiB", grown(typical(), 64 << 10), 3),
    ] {
        let works = ROWS.map(|row| format!("{framework} {row}, {name} / bare"));
        if !works.iter().any(|work| report.wants(work)) {
            continue;
        }
        let round = |_| ROUTES.map(|route| load.run(route, &sample, SLICE));
        let rounds: Vec<_> = (0..rounds).map(round).collect();
        let of =
            |figure: &dyn Fn(&[load::Slice; 6]) -> f64| median(rounds.iter().map(figure).collect());
        let ratio = |a: usize, b: usize| of(&|round| round[a].per_second / round[b].per_second);
        let detail = |a: usize| {
            let (rate, busy) = (of(&|round| round[a].per_second), of(&|round| round[a].busy));
            format!("{rate:.0}/s, server {:.0}% busy", busy * 100.0)
        };
        for (place, work) in works.iter().enumerate() {
            let detail = format!(
                "{}; {:.2} of webhook-verify",
                detail(place),
                ratio(place, 1)
            );
            report.figure(work, ratio(place, 0), &detail);
        }
    }
}

pub fn soak(report: &mut Report) {
    let time = Duration::from_secs(setting("SOAK_SECONDS", 600));
    let mut loads = FRAMEWORKS.map(Load::start);
    pin_to(1);
    let (start, sample) = (Instant::now(), typical());
    let mut readings = [const { Vec::new() }; 2];
    let mut requests = [0.0; 2];
    while start.elapsed() < time {
        for ((load, readings), requests) in loads.iter_mut().zip(&mut readings).zip(&mut requests) {
            for route in ["/once", "/layer"] {
                *requests += load.run(route, &sample, 5 * SLICE).per_second / 2.0;
            }
            // By four million the store has been full, and its index has reached its final size.
            if *requests > 4e6 {
                readings.push(memory_of(load.server.id(), "VmRSS") / f64::from(1 << 20));
            }
        }
    }
    for ((framework, readings), requests) in FRAMEWORKS.iter().zip(readings).zip(requests) {
        let first = *readings
            .first()
            .expect("too short a soak to fill the store");
        let most = readings.iter().copied().fold(first, f64::max);
        let detail = format!(
            "{first:.1} MiB, at most {most:.1}, over {:.0} million events",
            requests / 1e6
        );
        report.at_most(
            &format!("{framework} soak: most memory / first"),
            most / first,
            1.05,
            &detail,
        );
    }
}
