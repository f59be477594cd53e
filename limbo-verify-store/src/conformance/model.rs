use std::time::Duration;

use limbo_verify::receiver::{Claim, Store, Token};

use super::{Replica, key, new_id};

const STEPS: usize = 400;
const IDS: usize = 4;
const RETENTION: u64 = 6;

/// An id in the model. Times are in hours.
#[derive(Clone, Copy, Debug)]
enum Id {
    Free,
    Held { token: Token, end: u64 },
    Done { end: u64 },
}

/// Compares `store` with a simple model, under random claims, renewals, releases, completions and
/// jumps of the clock. The same `seed` gives the same steps.
///
/// `jump` must make the store act as if that much time had passed, by moving its clock on or its
/// expiry times back. Jumps are whole hours.
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)] async fn main() {
/// // This store reads tokio's clock, which a paused runtime can move.
/// let store = limbo_verify::MemoryStore::new();
/// limbo_verify_store::conformance::check_model(&store, 7, tokio::time::advance).await;
/// # }
/// ```
pub async fn check_model(store: &impl Store, seed: u64, mut jump: impl AsyncFnMut(Duration)) {
    store.prepare().await.expect("prepare failed");
    let (store, mut random) = (Replica(store), fastrand::Rng::with_seed(seed));
    let mut ids = [(); IDS].map(|()| (new_id(), Id::Free, vec![Token::random()]));
    let mut now = 0;

    for step in 0..STEPS {
        let (id, model, tokens) = &mut ids[random.usize(..IDS)];
        let (key, hours) = (key(id), random.u64(1..=4));
        // Mostly the last to acquire the id, and sometimes a stale owner or a stranger.
        let token = tokens[tokens.len() - 1 - random.usize(..tokens.len()) * random.usize(..2)];
        let context = format!("seed {seed}, step {step}, hour {now}, {model:?}");
        match (random.u8(..12), *model) {
            (0..4, _) => {
                let token = Token::random();
                let expected = match *model {
                    Id::Held { end, .. } if end > now => Claim::InFlight,
                    Id::Done { end } if end > now => Claim::Done,
                    _ => Claim::Acquired,
                };
                let claim = store.claim(key, token, span(hours)).await;
                assert_eq!(claim, expected, "claim: {context}");
                if claim == Claim::Acquired {
                    let end = now + hours;
                    *model = Id::Held { token, end };
                    tokens.push(token);
                }
            }
            (4..7, Id::Held { token: held, end }) if held == token => {
                // A lease that has ended but has no heir may be renewed, or may be gone.
                let renewed = store.renew(key, token, span(hours)).await;
                assert!(renewed || end <= now, "the owner's renewal: {context}");
                let end = now + hours;
                *model = [Id::Free, Id::Held { token, end }][usize::from(renewed)];
            }
            (4..7, _) => {
                let renewed = store.renew(key, token, span(hours)).await;
                assert!(!renewed, "another's renewal: {context}");
            }
            (7..9, _) => {
                store.release(key, token).await;
                if matches!(*model, Id::Held { token: held, .. } if held == token) {
                    *model = Id::Free;
                }
            }
            (9, _) => {
                store.complete(key, span(RETENTION)).await;
                let end = now + RETENTION;
                *model = Id::Done { end };
            }
            _ => {
                let hours = hours.div_ceil(2);
                jump(Duration::from_secs(3600 * hours)).await;
                now += hours;
            }
        }
    }
}

/// Half an hour short, so that the real time a run takes never decides whether it has ended.
fn span(hours: u64) -> Duration {
    Duration::from_secs(3600 * hours - 1800)
}
