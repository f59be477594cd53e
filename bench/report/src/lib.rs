//! Prints each benchmark row beside its target, and counts the targets met.

use std::process::ExitCode;

/// The rows of one benchmark program.
#[derive(Debug, Default)]
pub struct Report {
    met: usize,
    missed: usize,
}

impl Report {
    /// A row whose `value` should be `target` or more. `detail` gives the figures behind it.
    pub fn at_least(&mut self, work: &str, value: f64, target: f64, detail: &str) {
        self.row(
            work,
            value,
            &format!(">= {target}"),
            value >= target,
            detail,
        );
    }

    /// A row whose `value` should be `target` or less.
    pub fn at_most(&mut self, work: &str, value: f64, target: f64, detail: &str) {
        self.row(
            work,
            value,
            &format!("<= {target}"),
            value <= target,
            detail,
        );
    }

    /// A row with a target in words.
    pub fn row(&mut self, work: &str, value: f64, target: &str, met: bool, detail: &str) {
        *(if met { &mut self.met } else { &mut self.missed }) += 1;
        let verdict = if met { "met" } else { "MISSED" };
        println!("{verdict:<6} {work:<58} {value:>7.2}  {target:<8}  {detail}");
    }

    /// A figure that has no target.
    pub fn figure(&self, work: &str, detail: &str) {
        println!("{:<6} {work:<58} {detail}", "");
    }

    /// Prints the count, and fails if a target was missed.
    pub fn finish(self) -> ExitCode {
        println!("{} of {} targets met", self.met, self.met + self.missed);
        ExitCode::from(u8::from(self.missed > 0))
    }
}

/// The middle of `samples`, which one disturbed round cannot move.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
