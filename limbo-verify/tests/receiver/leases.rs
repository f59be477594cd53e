//! Claims in a store that can fail. They are held on the background thread, and so in real time.

use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use tokio::sync::oneshot;

use crate::faulty::{Faulty, Health};
use crate::*;

const SHORT: Duration = Duration::from_millis(200);

async fn start(settings: Builder<Limbo>) -> (Faulty, Receiver<Limbo>) {
    let store = Faulty::default();
    (store.clone(), settings.start(store).await.unwrap())
}

/// What another replica, whose connection is sound, is told.
async fn claim_elsewhere(store: &Faulty, token: Token) -> Claim {
    store.ids.claim(key(), token, DAY).await.unwrap()
}

fn key() -> EventKey<'static> {
    EventKey::new("limbo", None, "a")
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..6000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("never happened: {what}");
}

/// Starts a delivery, and gives the means to end its handler and learn its outcome.
async fn hold(
    receiver: &Receiver<Limbo>,
) -> impl AsyncFnOnce(Result<(), String>) -> &'static str + use<> {
    let ((begun, has_begun), (end, ended)) = (oneshot::channel(), oneshot::channel());
    let handler = async |_| {
        begun.send(()).unwrap();
        ended.await.unwrap()
    };
    let receiver = receiver.clone();
    let task = tokio::spawn(async move { deliver_to(&receiver, "a", handler).await.code() });
    has_begun.await.unwrap();
    async |result| {
        end.send(result).unwrap();
        task.await.unwrap()
    }
}

#[tokio::test]
async fn a_store_that_is_down_or_silent_gives_503_within_three_seconds() {
    let (store, receiver) = start(builder()).await;
    for (health, cause) in [
        (Health::Down, "the store failed: connection refused"),
        (Health::Silent, "the store did not finish within 3s"),
    ] {
        store.set(health);
        let outcome = deliver_to(&receiver, "a", async |_| unreachable!()).await;
        assert_eq!(
            outcome,
            limbo_verify::Refusal::Unavailable(cause.into()).into()
        );
        assert!(!receiver.is_healthy().await);
    }
    store.set(Health::Up);
    assert_eq!(deliver(&receiver, "a").await, "handled");
    until("it is healthy again", async || receiver.is_healthy().await).await;
}

#[tokio::test]
async fn a_handler_that_is_dropped_or_out_of_time_frees_its_id() {
    let (_, receiver) = start(builder().lease(DAY).handler_timeout(SHORT)).await;
    let hang = |_| std::future::pending();
    assert_eq!(
        deliver_to(&receiver, "a", hang).await.code(),
        "handler_failed"
    );
    assert_eq!(deliver(&receiver, "a").await, "handled");

    assert!(
        tokio::time::timeout(SHORT / 2, deliver_to(&receiver, "b", hang))
            .await
            .is_err()
    );
    until("it is free", async || {
        deliver(&receiver, "b").await == "handled"
    })
    .await;
}

#[tokio::test]
async fn drain_refuses_new_events_and_waits_for_a_running_one() {
    let (store, receiver) = start(builder()).await;
    let end = hold(&receiver).await;
    assert_eq!(deliver(&receiver, "a").await, "in_flight");
    assert!(tokio::time::timeout(SHORT, receiver.drain()).await.is_err());
    assert_eq!(deliver(&receiver, "b").await, "unavailable");
    assert!(!receiver.is_healthy().await);
    assert_eq!(tokio::join!(receiver.drain(), end(Ok(()))).1, "handled");
    assert_eq!(claim_elsewhere(&store, Token::random()).await, Claim::Done);
}

#[tokio::test]
async fn a_claim_whose_answer_was_lost_is_released() {
    let (store, receiver) = start(builder().lease(DAY).store_timeout(SHORT)).await;
    store.set(Health::LosingAnswers);
    assert_eq!(deliver(&receiver, "a").await, "unavailable");
    store.set(Health::Up);
    until("it is free", async || {
        deliver(&receiver, "a").await == "handled"
    })
    .await;
}

#[tokio::test]
async fn a_delivery_costs_two_calls_a_duplicate_one_and_a_flood_of_probes_one_a_second() {
    let (store, receiver) = start(builder().lease(DAY)).await;
    deliver(&receiver, "a").await;
    deliver(&receiver, "a").await;
    assert_eq!(store.calls(), 2 + 1);

    let began = std::time::Instant::now();
    for _ in 0..1000 {
        receiver.is_healthy().await;
    }
    assert!(store.calls() - 3 <= 1 + began.elapsed().as_secs() as usize);
}

#[tokio::test]
async fn success_is_acknowledged_when_the_store_fails_and_marked_when_it_returns() {
    let (log, (store, receiver)) = (log::Shared::start(), start(builder()).await);
    let end = hold(&receiver).await;
    store.set(Health::Down);
    assert_eq!(end(Ok(())).await, "handled");
    assert!(log.text().contains("settling the id in the background"));

    let recover = async {
        tokio::time::sleep(SHORT).await;
        store.set(Health::Up);
    };
    tokio::join!(receiver.drain(), recover);
    assert_eq!(claim_elsewhere(&store, Token::random()).await, Claim::Done);
}

#[tokio::test]
async fn drain_and_marking_give_up_on_a_store_that_stays_down() {
    let settings = builder().max_age(Duration::ZERO).max_ahead(Duration::ZERO);
    let settings = settings.handler_timeout(SHORT).store_timeout(SHORT);
    let log = log::Shared::start();
    let (store, receiver) = start(settings.retention(25 * SHORT)).await;
    store.set(Health::RefusingMarks);
    assert_eq!(deliver(&receiver, "a").await, "handled");
    receiver.drain().await;
    assert!(log.text().contains("drain gave up waiting"));
    until("it gives up", async || {
        log.text().contains("never marked done")
    })
    .await;
}

#[tokio::test]
async fn a_failure_that_cannot_be_released_is_free_when_its_lease_ends() {
    let (store, receiver) = start(builder().lease(15 * SHORT)).await;
    let end = hold(&receiver).await;
    store.set(Health::Down);
    assert_eq!(end(Err("no".into())).await, "handler_failed");
    store.set(Health::Up);
    assert_eq!(deliver(&receiver, "a").await, "in_flight");
    until("it is free", async || {
        deliver(&receiver, "a").await == "handled"
    })
    .await;
}

#[tokio::test]
async fn a_lost_lease_is_taken_again_when_free_and_success_still_counts() {
    let (log, (store, receiver)) = (log::Shared::start(), start(builder().lease(SHORT)).await);
    let (end, other) = (hold(&receiver).await, Token::random());
    store.set(Health::Down);
    until("a renewal fails", async || {
        log.text().contains("the lease was not renewed")
    })
    .await;
    until("it ends", async || {
        claim_elsewhere(&store, other).await == Claim::Acquired
    })
    .await;
    store.set(Health::Up);
    until("it is missed", async || {
        log.text().contains("the lease was lost")
    })
    .await;

    until("it is taken again", async || {
        store.ids.release(key(), other).await.unwrap();
        tokio::time::sleep(SHORT).await;
        claim_elsewhere(&store, other).await == Claim::InFlight
    })
    .await;
    assert_eq!(end(Ok(())).await, "handled");
    assert_eq!(claim_elsewhere(&store, other).await, Claim::Done);
}

#[tokio::test]
async fn the_lease_is_renewed_while_its_thread_is_blocked_and_until_the_done_mark_is_in() {
    let lease = 10 * SHORT;
    let (store, receiver) = start(builder().lease(lease)).await;
    store.set(Health::RefusingMarks);
    let blocking = async |_| {
        std::thread::sleep(lease + SHORT);
        assert_eq!(
            claim_elsewhere(&store, Token::random()).await,
            Claim::InFlight
        );
        Ok(())
    };
    assert_eq!(deliver_to(&receiver, "a", blocking).await.code(), "handled");
    tokio::time::sleep(lease + SHORT).await;
    assert_eq!(deliver(&receiver, "a").await, "in_flight");
    store.set(Health::Up);
    until("it is marked", async || {
        deliver(&receiver, "a").await == "duplicate"
    })
    .await;
}

#[tokio::test]
async fn a_handlers_own_log_lines_name_its_event() {
    let log = log::Shared::start();
    let handler = async |_| {
        tracing::warn!("mine");
        Ok(())
    };
    assert_eq!(
        deliver_to(&receiver().await, "a", handler).await.code(),
        "handled"
    );
    let span = r#"event{provider="limbo" id="a" type="webhook.test" attempt=1}"#;
    let text = log.text();
    assert!(
        text.lines()
            .any(|line| line.contains(span) && line.ends_with("mine")),
        "{text}"
    );
}

#[tokio::test]
async fn a_change_of_health_is_logged_once_with_its_cause() {
    let (store, receiver) = start(builder()).await;
    store.set(Health::Down);
    log::take();
    assert!(!receiver.is_healthy().await && !receiver.is_healthy().await);
    assert_eq!(log::take().matches("connection refused").count(), 1);
    store.set(Health::Up);
    until("it is healthy again", async || receiver.is_healthy().await).await;
    assert!(log::take().contains("healthy again"));
}
