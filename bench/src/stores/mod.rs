//! The id stores, through the `Store` trait.

pub mod growth;
pub mod ids;

use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::rounds::per_second;

pub const DAY: Duration = Duration::from_secs(86_400);
const ROUND: Duration = Duration::from_millis(400);
const ROUNDS: usize = 5;

/// An id that is new, and as scattered as the vendors' are.
fn new_id() -> String {
    format!("evt_{:032x}", fastrand::u128(..))
}

/// Has each caller repeat `work` for one round, passing its state along. Gives the rate.
async fn repeat<S, F>(callers: Vec<S>, work: fn(S) -> F) -> f64
where
    S: Send + 'static,
    F: Future<Output = S> + Send + 'static,
{
    let began = Instant::now();
    let tasks = callers.into_iter().map(|mut state| async move {
        let mut done = 0;
        while began.elapsed() < ROUND {
            state = work(state).await;
            done += 1;
        }
        done
    });
    per_second(
        JoinSet::from_iter(tasks).join_all().await.iter().sum(),
        began,
    )
}
