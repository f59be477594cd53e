//! What is particular to the memory store. `limbo-verify-store` runs the common suite on it.

use futures_util::FutureExt;
use limbo_verify::receiver::{Claim, EventKey, Store, Token};

use crate::*;

const LEASE: Duration = Duration::from_secs(20);

fn key(id: &str) -> EventKey<'_> {
    EventKey::new("limbo", None, id)
}

fn at_once<T, E: std::fmt::Debug>(call: impl Future<Output = Result<T, E>>) -> T {
    call.now_or_never().unwrap().unwrap()
}

fn claim(store: &MemoryStore, id: impl ToString) -> Claim {
    at_once(store.claim(key(&id.to_string()), Token::random(), LEASE))
}

fn complete(store: &MemoryStore, ids: std::ops::Range<usize>, retention: Duration) {
    ids.for_each(|id| at_once(store.complete(key(&id.to_string()), retention)));
}

fn done(store: &MemoryStore, ids: std::ops::Range<usize>) -> Vec<usize> {
    ids.filter(|id| claim(store, id) == Claim::Done).collect()
}

fn assert_holds(store: &MemoryStore, count: usize) {
    assert!(
        format!("{store:?}").contains(&format!("held: {count},")),
        "{store:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stale_owner_cannot_touch_its_successors_claim() {
    let store = MemoryStore::new();
    let (stale, successor) = (Token::random(), Token::random());
    assert_ne!(stale.get(), successor.get());
    assert_eq!(
        at_once(store.claim(key("a"), stale, LEASE)),
        Claim::Acquired
    );
    sleep(20).await;
    assert_eq!(
        at_once(store.claim(key("a"), successor, LEASE)),
        Claim::Acquired
    );
    at_once(store.release(key("a"), stale));
    assert!(!at_once(store.renew(key("a"), stale, LEASE)));
    assert_eq!(claim(&store, "a"), Claim::InFlight);

    at_once(store.complete(key("a"), DAY));
    assert!(!at_once(store.renew(key("a"), successor, LEASE)));
    at_once(store.release(key("a"), successor));
    assert_eq!(claim(&store, "a"), Claim::Done);
}

#[test]
fn the_parts_of_a_key_do_not_run_together() {
    let store = MemoryStore::new();
    for (provider, tenant, id) in [
        ("ab", None, "c"),
        ("a", None, "bc"),
        ("b", None, "ca"),
        ("ab", Some(""), "c"),
        ("a", Some("b"), "c"),
    ] {
        let key = EventKey::new(provider, tenant, id);
        assert_eq!(
            at_once(store.claim(key, Token::random(), LEASE)),
            Claim::Acquired
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_store_forgets_its_oldest_done_ids_never_a_claim_and_says_so_each_minute() {
    let store = MemoryStore::with_capacity(3);
    log::take();
    assert_eq!(claim(&store, "live"), Claim::Acquired);
    complete(&store, 0..3, DAY);
    complete(&store, 0..3, DAY);
    assert_eq!(log::take(), "");
    complete(&store, 3..10, DAY);
    assert_eq!(done(&store, 0..10), [7, 8, 9]);
    assert_eq!(claim(&store, "live"), Claim::InFlight);
    assert_eq!(log::take().matches("the memory store is full").count(), 1);
    sleep(60).await;
    complete(&store, 10..12, DAY);
    assert_eq!(log::take().matches("the memory store is full").count(), 1);
    assert_holds(&store, 3);
}

#[tokio::test(start_paused = true)]
async fn expired_ids_make_room_before_live_ones_do() {
    let store = MemoryStore::with_capacity(10);
    complete(&store, 0..5, LEASE);
    complete(&store, 5..10, DAY);
    sleep(20).await;
    assert_eq!(done(&store, 0..10), [5, 6, 7, 8, 9]);
    complete(&store, 10..11, DAY);
    sleep(1).await;
    complete(&store, 11..13, DAY);
    assert_holds(&store, 8);
    complete(&store, 13..15, DAY);
    assert_eq!(done(&store, 0..15), Vec::from_iter(5..15));
}

#[tokio::test(start_paused = true)]
async fn an_id_done_again_after_it_expired_is_as_young_as_its_new_mark() {
    let store = MemoryStore::with_capacity(4);
    complete(&store, 0..1, DAY);
    complete(&store, 1..2, LEASE);
    complete(&store, 2..3, DAY);
    sleep(20).await;
    complete(&store, 1..2, DAY);
    complete(&store, 3..6, DAY);
    assert_eq!(done(&store, 0..6), [1, 3, 4, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_second_mark_lengthens_the_first_and_never_shortens_it() {
    let store = MemoryStore::new();
    for retention in [LEASE, DAY, LEASE] {
        complete(&store, 0..1, retention);
    }
    sleep(1000).await;
    assert_eq!(claim(&store, 0), Claim::Done);
}

#[tokio::test(start_paused = true)]
async fn abandoned_leases_do_not_pile_up_and_live_ones_are_all_kept() {
    let store = MemoryStore::with_capacity(10);
    let mut grown = 0;
    for round in 0..50 {
        sleep(20).await;
        let ids = || round * 500..(round + 1) * 500;
        let claims = || assert!(ids().all(|id| claim(&store, id) == Claim::Acquired));
        grown += allocation_counter::measure(claims).bytes_current;
        at_once(store.release(key("another"), Token::random()));
        assert!(ids().all(|id| claim(&store, id) == Claim::InFlight));
    }
    assert!(grown < 200_000, "{grown} bytes");
}

#[test]
fn a_sharded_store_holds_all_of_its_capacity_in_48_bytes_an_id() {
    const IDS: usize = 70_000;
    let store = MemoryStore::with_capacity(IDS);
    let filling = allocation_counter::measure(|| complete(&store, 0..IDS, DAY));
    assert!((0..IDS).all(|id| claim(&store, id) == Claim::Done));
    // Each id's text and boxed future account for two allocations; growth must add few.
    assert!(filling.count_total < 2 * IDS as u64 + 1000, "{filling:?}");
    // No one table is so large that growing it holds much memory, or a lock, for long.
    assert!(
        filling.bytes_max as i64 - filling.bytes_current < 400_000,
        "{filling:?}"
    );

    let churning = allocation_counter::measure(|| complete(&store, IDS..3 * IDS, DAY));
    assert!(filling.bytes_current + churning.bytes_current <= 48 * IDS as i64);
    assert_holds(&store, IDS);
    assert!(done(&store, IDS..IDS + IDS / 2).is_empty());
    assert_eq!(done(&store, 3 * IDS - IDS / 2..3 * IDS).len(), IDS / 2);
    assert!(format!("{:?}", MemoryStore::new()).contains("capacity: 1000000"));
}

#[tokio::test]
async fn a_receiver_on_it_is_healthy_until_it_drains() {
    let receiver = crate::receiver().await;
    assert!(receiver.is_healthy().await);
    receiver.drain().await;
    assert!(!receiver.is_healthy().await);
}

#[test]
fn only_its_holder_renews_a_claim() {
    let (store, token) = (MemoryStore::new(), Token::random());
    at_once(store.claim(key("a"), token, LEASE));
    assert!(at_once(store.renew(key("a"), token, LEASE)));
    assert!(!at_once(store.renew(key("a"), Token::random(), LEASE)));
}
