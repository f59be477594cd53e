//! Generated bodies, and a timer that interleaves the rows it compares.

use std::time::{Duration, Instant};

use bench_report::median;
use limbo_verify::Secret;
use limbo_verify_sender::{Sample, Vendor};
use serde_json::{Value, json};

/// A secret as long as Limbo's.
pub const SECRET: &str = "whsec_5b1f0e9c7a3d42868e6b2c0f4a9d7e135b1f0e9c7a3d42868e6b2c0f4a9d7e13";

/// [`SECRET`], keyed.
pub fn secret() -> Secret {
    Secret::new(SECRET).unwrap()
}

/// Grows a sample to about `size` bytes with an added field of random records.
pub fn grown<P: Vendor>(sample: Sample<P>, size: usize) -> Sample<P> {
    let mut random = fastrand::Rng::new();
    let (mut records, mut length) = (Vec::new(), sample.body().len());
    while length < size {
        let name: String = (0..random.usize(3..40))
            .map(|_| random.alphanumeric())
            .collect();
        let record =
            json!({ "id": random.u32(..), "name": name, "ok": random.bool(), "note": null });
        length += record.to_string().len() + 1;
        records.push(record);
    }
    sample.set("data.added", Value::Array(records)).unwrap()
}

/// Nanoseconds a call for each of `rows`: the median of 2 ms rounds, taken in turn.
pub fn race<const N: usize>(mut rows: [&mut dyn FnMut(); N]) -> [f64; N] {
    let time = |row: &mut dyn FnMut(), calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| row());
        start.elapsed()
    };
    let calls = rows.each_mut().map(|row| {
        let mut doubling = (0..30).map(|power| 1 << power);
        doubling
            .find(|&calls| time(*row, calls) > Duration::from_millis(2))
            .unwrap()
    });
    let mut rounds = [const { Vec::new() }; N];
    for _ in 0..41 {
        for ((row, calls), rounds) in rows.iter_mut().zip(calls).zip(&mut rounds) {
            rounds.push(time(*row, calls).as_nanos() as f64 / f64::from(calls));
        }
    }
    rounds.map(median)
}

/// A number from a process's `/proc/<pid>/status`, such as `VmRSS`, in bytes.
pub fn memory_of(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        * 1024.0
}
