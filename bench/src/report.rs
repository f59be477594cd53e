//! Prints each benchmark row beside its target.

use crate::Result;

pub struct Report {
    words: Vec<String>,
    printed: bool,
}

impl Report {
    pub fn of_rows_with(words: &[&str]) -> Self {
        Self {
            words: words.iter().map(|word| word.to_lowercase()).collect(),
            printed: false,
        }
    }

    /// Whether the row named `work` is to be printed. One that is slow to measure asks first.
    pub fn wants(&self, work: &str) -> bool {
        let work = work.to_lowercase();
        self.words.iter().all(|word| work.contains(word))
    }

    /// A row whose `value` should be `target` or more. `detail` gives the figures behind it.
    pub fn at_least(&mut self, work: &str, value: f64, target: f64, detail: &str) {
        self.row(
            work,
            value,
            &format!(">= {target}"),
            Some(value >= target),
            detail,
        );
    }

    /// A row whose `value` should be `target` or less.
    pub fn at_most(&mut self, work: &str, value: f64, target: f64, detail: &str) {
        self.row(
            work,
            value,
            &format!("<= {target}"),
            Some(value <= target),
            detail,
        );
    }

    /// A row that has no target.
    pub fn figure(&mut self, work: &str, value: f64, detail: &str) {
        self.row(work, value, "", None, detail);
    }

    /// A row with a target in words.
    pub fn row(&mut self, work: &str, value: f64, target: &str, met: Option<bool>, detail: &str) {
        if self.wants(work) {
            self.printed = true;
            let verdict = met.map_or("", |met| if met { "met" } else { "MISSED" });
            let places = if value < 1000.0 { 2 } else { 0 };
            println!("{verdict:<6} {work:<72} {value:>8.places$}  {target:<8} {detail}");
        }
    }

    pub fn finish(&self) -> Result {
        match self.printed {
            true => Ok(()),
            false => Err(format!("no row's name holds all of {:?}", self.words).into()),
        }
    }
}
