//! Closed-loop load, and rounds that take turns.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use bench_report::median;
use limbo_verify::receiver::Token;
use tokio::task::JoinSet;

pub(crate) const CALLERS: usize = 64;
pub(crate) const DAY: Duration = Duration::from_secs(86_400);
const ROUND: Duration = Duration::from_millis(500);
const ROUNDS: usize = 5;

/// An id that is new, and as scattered as the vendors' are.
pub(crate) fn new_id() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!(
        "evt_{:016x}{:016x}",
        Token::random().get(),
        NEXT.fetch_add(1, Relaxed)
    )
}

/// Has each caller repeat `work` for one round, passing its state along. Gives the number done.
pub(crate) async fn repeat<S, F>(callers: Vec<S>, work: fn(S) -> F) -> u64
where
    S: Send + 'static,
    F: Future<Output = S> + Send + 'static,
{
    let end = Instant::now() + ROUND;
    let tasks = callers.into_iter().map(|mut state| async move {
        let mut done = 0;
        while Instant::now() < end {
            state = work(state).await;
            done += 1;
        }
        done
    });
    JoinSet::from_iter(tasks).join_all().await.iter().sum()
}

pub(crate) struct Comparison {
    /// The median of the rounds' ratios, first to second.
    pub(crate) ratio: f64,
    /// The median rates, a second.
    pub(crate) rates: (f64, f64),
}

impl Comparison {
    pub(crate) fn beside_plain(&self) -> String {
        format!("{:.0}/s, plain {:.0}/s", self.rates.0, self.rates.1)
    }
}

/// Runs the two in turn, after a round to warm up. Each gives the number of events it did.
pub(crate) async fn compare(
    first: impl AsyncFn() -> u64,
    second: impl AsyncFn() -> u64,
) -> Comparison {
    async fn rate(round: impl Future<Output = u64>) -> f64 {
        let began = Instant::now();
        round.await as f64 / began.elapsed().as_secs_f64()
    }
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        rounds.push((rate(first()).await, rate(second()).await));
    }
    let middle = |of: fn(&(f64, f64)) -> f64| median(rounds[1..].iter().map(of).collect());
    Comparison {
        ratio: middle(|round| round.0 / round.1),
        rates: (middle(|round| round.0), middle(|round| round.1)),
    }
}
