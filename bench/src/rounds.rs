//! Rounds that take turns, so that a busy spell on the machine slows every side.

use std::time::{Duration, Instant};

use crate::process::setting;

/// The middle of `samples`, which one disturbed round cannot move.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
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
    let began = Instant::now();
    for round in 0..41 {
        if round >= 5 && began.elapsed() > Duration::from_secs(1) {
            break;
        }
        for ((row, calls), rounds) in rows.iter_mut().zip(calls).zip(&mut rounds) {
            rounds.push(time(*row, calls).as_nanos() as f64 / f64::from(calls));
        }
    }
    rounds.map(median)
}

/// What each round measured of each side.
pub struct Rounds(Vec<Vec<f64>>);

impl Rounds {
    /// Measures each of `sides` in turn, in `rounds` rounds. Every other round goes backwards.
    pub async fn of<S>(
        rounds: usize,
        sides: &[S],
        mut measure: impl AsyncFnMut(&S) -> f64,
    ) -> Self {
        let mut all = vec![vec![0.0; sides.len()]; setting("ROUNDS", rounds).max(1)];
        for (round, figures) in all.iter_mut().enumerate() {
            for turn in 0..sides.len() {
                let side = if round % 2 == 0 {
                    turn
                } else {
                    sides.len() - 1 - turn
                };
                figures[side] = measure(&sides[side]).await;
            }
        }
        Self(all)
    }

    pub fn median(&self, side: usize) -> f64 {
        median(self.0.iter().map(|round| round[side]).collect())
    }

    /// The median of the rounds' ratios of side `a` to side `b`.
    pub fn ratio(&self, a: usize, b: usize) -> f64 {
        median(self.0.iter().map(|round| round[a] / round[b]).collect())
    }

    /// Each named side's median rate, with its lowest and highest.
    pub fn rates(&self, names: &[&str]) -> String {
        let rate = |(side, name)| {
            let all = || self.0.iter().map(|round| -> f64 { round[side] });
            let (least, most) = (all().fold(f64::MAX, f64::min), all().fold(0.0, f64::max));
            format!(
                "{name} {:.0}/s ({least:.0} to {most:.0})",
                self.median(side)
            )
        };
        Vec::from_iter(names.iter().enumerate().map(rate)).join(", ")
    }
}

pub fn per_second(count: usize, began: Instant) -> f64 {
    count as f64 / began.elapsed().as_secs_f64()
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
