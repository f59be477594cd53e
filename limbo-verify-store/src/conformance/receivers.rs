use std::convert::Infallible;
use std::future::{pending, ready};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::receiver::{Builder, Claim, EventKey, Store, Tenant, TenantFrom};
use limbo_verify::{Clock, Event, Limbo, Outcome, Receiver, Refusal, Secret, Timestamp, Verifier};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{LONG, Replica, SHORT, new_id};

/// Checks what receivers promise on a store, by sending signed deliveries through them, which
/// takes about two seconds.
///
/// `first` and `second` must share their ids, as two replicas of one service would.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let store = limbo_verify::MemoryStore::new();
/// limbo_verify_store::conformance::check_receivers(&store, &store).await;
/// # }
/// ```
pub async fn check_receivers<A, B>(first: &A, second: &B)
where
    A: Store + Clone,
    B: Store + Clone,
{
    let (a, b) = (start(plain(), first).await, start(plain(), second).await);
    a_handled_event_is_a_duplicate(&a, &b, Replica(second)).await;
    an_unfinished_event_is_handled_again(&a, &b, first).await;
    one_of_many_racing_copies_runs(&a, &b).await;
    a_claim_lasts_as_long_as_its_handler(first, &b).await;
    an_id_is_kept_for_its_retention(first, &b).await;
    tenants_never_meet(first, second).await;
}

fn secret() -> Secret {
    Secret::new("whsec_for_the_conformance_suite").expect("the secret is usable")
}

fn plain() -> Builder<Limbo> {
    Receiver::builder(Verifier::new(secret())).lease(LONG)
}

async fn start(builder: Builder<Limbo>, store: &(impl Store + Clone)) -> Receiver<Limbo> {
    let clock = Clock::fixed(Timestamp::UNIX_EPOCH);
    let started = builder
        .clock(clock)
        .store_timeout(LONG)
        .start(store.clone());
    started.await.expect("a receiver did not start")
}

/// The body of an event, and its signature.
fn signed(id: &str) -> (String, String) {
    let body = format!(r#"{{"id":"{id}","type":"a.b","created_at":"1970-01-01T00:00:00Z"}}"#);
    let signature = limbo_verify::sign::<Limbo>(body.as_bytes(), &secret(), 0);
    (body, signature)
}

async fn deliver_to(
    receiver: &Receiver<Limbo>,
    id: &str,
    handler: impl Future<Output = Result<(), &'static str>>,
) -> Outcome {
    let (body, signature) = signed(id);
    receiver.receive(body, &signature, |_| handler).await
}

async fn deliver(receiver: &Receiver<Limbo>, id: &str) -> Outcome {
    deliver_to(receiver, id, ready(Ok(()))).await
}

/// Delivers for a minute or so while the outcome is `meanwhile`, and gives the last outcome.
async fn deliver_while(meanwhile: Outcome, receiver: &Receiver<Limbo>, id: &str) -> Outcome {
    for _ in 0..1200 {
        let outcome = deliver(receiver, id).await;
        if outcome != meanwhile {
            return outcome;
        }
        sleep(SHORT).await;
    }
    meanwhile
}

async fn a_handled_event_is_a_duplicate(
    a: &Receiver<Limbo>,
    b: &Receiver<Limbo>,
    store: Replica<'_>,
) {
    let (id, marked) = (new_id(), new_id());
    let key = |id| EventKey::new("limbo", None, id);
    let handler = async {
        assert_eq!(deliver(b, &id).await.code(), "in_flight", "a running event");
        Ok(())
    };
    assert_eq!(deliver_to(a, &id, handler).await, Outcome::Handled);
    for receiver in [a, b] {
        let outcome = deliver_to(receiver, &id, ready(Err("it ran again"))).await;
        assert_eq!(outcome, Outcome::Duplicate, "a handled event");
    }

    assert_eq!(
        store.arrive(key(&id)).await,
        Claim::Done,
        "a receiver's mark"
    );
    store.complete(key(&marked), LONG).await;
    assert_eq!(
        deliver(a, &marked).await,
        Outcome::Duplicate,
        "a store's mark"
    );
}

async fn an_unfinished_event_is_handled_again(
    a: &Receiver<Limbo>,
    b: &Receiver<Limbo>,
    store: &(impl Store + Clone),
) {
    let [failed, timed_out, cancelled] = [(); 3].map(|()| new_id());
    let outcome = deliver_to(a, &failed, ready(Err("a planned failure"))).await;
    assert_eq!(outcome.code(), "handler_failed");
    assert_eq!(
        deliver(b, &failed).await,
        Outcome::Handled,
        "after a failure"
    );

    let impatient = start(plain().handler_timeout(SHORT), store).await;
    let outcome = deliver_to(&impatient, &timed_out, pending()).await;
    assert!(!outcome.is_acknowledged(), "a handler that ran out of time");
    assert_eq!(
        deliver(b, &timed_out).await,
        Outcome::Handled,
        "after a timeout"
    );

    let (began, has_begun) = oneshot::channel();
    let handler = async {
        _ = began.send(());
        pending().await
    };
    tokio::select! {
        outcome = deliver_to(a, &cancelled, handler) => panic!("a new event got {outcome:?}"),
        Ok(()) = has_begun => {}
    }
    let outcome = deliver_while(Refusal::InFlight.into(), b, &cancelled).await;
    assert_eq!(outcome, Outcome::Handled, "after a cancellation");
}

async fn one_of_many_racing_copies_runs(a: &Receiver<Limbo>, b: &Receiver<Limbo>) {
    let (id, runs) = (new_id(), AtomicUsize::new(0));
    let handler = async || {
        runs.fetch_add(1, Relaxed);
        sleep(SHORT).await;
        Ok(())
    };
    let copies = (0..64).map(|copy| deliver_to([a, b][copy % 2], &id, handler()));
    let mut outcomes: Vec<_> = join_all(copies).await.iter().map(Outcome::code).collect();
    outcomes.retain(|code| !["in_flight", "duplicate"].contains(code));
    assert_eq!(outcomes, ["handled"], "64 copies at once");
    assert_eq!(runs.into_inner(), 1, "runs of 64 copies at once");
}

async fn a_claim_lasts_as_long_as_its_handler(store: &(impl Store + Clone), b: &Receiver<Limbo>) {
    // A slow machine may miss a renewal, so it is tried again with a longer lease.
    for lease in [4, 16, 64].map(|times| times * SHORT) {
        let (a, id) = (start(plain().lease(lease), store).await, new_id());
        let mut copy = None;
        let handler = async {
            sleep(2 * lease).await;
            copy = Some(deliver(b, &id).await);
            Ok(())
        };
        let outcome = deliver_to(&a, &id, handler).await;
        if (outcome, copy) == (Outcome::Handled, Some(Refusal::InFlight.into())) {
            return;
        }
    }
    panic!("a handler that outlasts its lease lost its claim");
}

async fn an_id_is_kept_for_its_retention(store: &(impl Store + Clone), b: &Receiver<Limbo>) {
    let retention = Duration::from_secs(1);
    let no_window = plain().max_age(Duration::ZERO).max_ahead(Duration::ZERO);
    let a = start(no_window.retention(retention), store).await;
    let (id, began) = (new_id(), Instant::now());
    assert_eq!(deliver(&a, &id).await, Outcome::Handled, "a new event");
    let outcome = deliver_while(Outcome::Duplicate, b, &id).await;
    assert_eq!(outcome, Outcome::Handled, "an id past its retention");
    assert!(
        began.elapsed() + SHORT > retention,
        "an id was forgotten early"
    );
}

async fn tenants_never_meet(first: &(impl Store + Clone), second: &(impl Store + Clone)) {
    let find = |name| ready(Ok::<_, Infallible>(Some(Tenant::new(name, secret()))));
    let builder = || Receiver::with_tenants(TenantFrom::Host, find).lease(LONG);
    let (a, b) = (
        start(builder(), first).await,
        start(builder(), second).await,
    );
    let (body, signature) = signed(&new_id());
    for (receiver, tenant, expected) in [
        (&a, "one", Outcome::Handled),
        (&b, "two", Outcome::Handled),
        (&b, "one", Outcome::Duplicate),
    ] {
        let handler = |_: Event<Limbo>| ready(Ok::<_, Infallible>(()));
        let outcome = receiver.receive_for(tenant, body.clone(), &signature, handler);
        assert_eq!(outcome.await, expected, "one id, for tenant {tenant}");
    }
}
