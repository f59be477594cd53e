//! Claims in a store that can fail.

use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use tokio::time::Instant;

use crate::faulty::{Faulty, Health};
use crate::*;

async fn start() -> (Faulty, Receiver<Limbo>) {
    let store = Faulty::default();
    (store.clone(), builder().start(store).await.unwrap())
}

/// What another replica, whose connection is sound, is told.
async fn claim_elsewhere(store: &Faulty, seconds: u64) -> Claim {
    let (key, lease) = (
        EventKey::new("limbo", None, "a"),
        Duration::from_secs(seconds),
    );
    store.ids.claim(key, Token::random(), lease).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_down_or_silent_gives_503_within_three_seconds() {
    let (store, receiver) = start().await;
    for (health, seconds, cause) in [
        (Health::Down, 0, "the store failed: connection refused"),
        (Health::Silent, 3, "the store did not finish within 3s"),
    ] {
        store.set(health);
        let start = Instant::now();
        let outcome = deliver_to(&receiver, "a", async |_| unreachable!()).await;
        assert_eq!(
            outcome,
            limbo_verify::Refusal::Unavailable(cause.into()).into()
        );
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
    store.set(Health::Up);
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn a_claim_whose_answer_was_lost_is_released() {
    let (store, receiver) = start().await;
    store.set(Health::LosingAnswers);
    assert_eq!(deliver(&receiver, "a").await, "unavailable");
    store.set(Health::Up);
    sleep(1).await;
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn a_delivery_costs_two_calls_a_duplicate_one_and_a_renewal_one() {
    let (store, receiver) = start().await;
    deliver(&receiver, "a").await;
    deliver(&receiver, "a").await;
    begin(&receiver, "b", 12, Err("no")).await.await.unwrap();
    sleep(100).await;
    assert_eq!(store.calls(), 2 + 1 + (2 + 2));
}

#[tokio::test(start_paused = true)]
async fn success_is_acknowledged_when_the_store_fails_and_marked_when_it_returns() {
    let (store, receiver) = start().await;
    log::take();
    let handling = begin(&receiver, "a", 1, Ok(())).await;
    store.set(Health::Down);
    assert_eq!(handling.await.unwrap(), "handled");
    assert!(log::take().contains("settling the id in the background"));

    let recover = async {
        sleep(60).await;
        store.set(Health::Up);
    };
    tokio::join!(receiver.drain(), recover);
    assert_eq!(claim_elsewhere(&store, 1).await, Claim::Done);
}

#[tokio::test(start_paused = true)]
async fn drain_and_marking_give_up_on_a_store_that_stays_down() {
    let (store, receiver) = start().await;
    log::take();
    let handling = begin(&receiver, "a", 1, Ok(())).await;
    store.set(Health::Silent);
    handling.await.unwrap();
    let start = Instant::now();
    receiver.drain().await;
    assert_eq!(start.elapsed().as_secs(), 306);
    assert!(log::take().contains("drain gave up waiting"));
    tokio::time::sleep(DAY).await;
    assert!(log::take().contains("never marked done"));
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_cannot_be_released_is_free_when_its_lease_ends() {
    let (store, receiver) = start().await;
    let handling = begin(&receiver, "a", 1, Err("no")).await;
    store.set(Health::Down);
    assert_eq!(handling.await.unwrap(), "handler_failed");
    sleep(1).await;
    store.set(Health::Up);
    assert_eq!(deliver(&receiver, "a").await, "in_flight");
    sleep(18).await;
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_is_taken_again_when_free_and_success_still_counts() {
    let (store, receiver) = start().await;
    log::take();
    let handling = begin(&receiver, "a", 200, Ok(())).await;
    store.set(Health::Down);
    sleep(31).await;
    assert_eq!(claim_elsewhere(&store, 10).await, Claim::Acquired);
    store.set(Health::Up);
    sleep(60).await;
    let log = log::take();
    assert!(
        log.contains("the lease was not renewed") && log.contains("the lease was lost"),
        "{log}"
    );
    assert_eq!(claim_elsewhere(&store, 10).await, Claim::InFlight);
    assert_eq!(handling.await.unwrap(), "handled");
    assert_eq!(claim_elsewhere(&store, 10).await, Claim::Done);
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_renewed_until_the_done_mark_is_in() {
    let (store, receiver) = start().await;
    store.set(Health::RefusingMarks);
    assert_eq!(deliver(&receiver, "a").await, "handled");
    sleep(100).await;
    assert_eq!(deliver(&receiver, "a").await, "in_flight");
    store.set(Health::Up);
    sleep(10).await;
    assert_eq!(deliver(&receiver, "a").await, "duplicate");
}
