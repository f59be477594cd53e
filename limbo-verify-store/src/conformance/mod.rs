//! The checks that every [`Store`] and [queue](check_queue) must pass. They panic, as assertions
//! do, and name the rule.
//!
//! Every run uses new ids, so the store need not be empty.
//!
//! ```
//! use limbo_verify::MemoryStore;
//!
//! # #[tokio::main] async fn main() {
//! let store = MemoryStore::new();
//! limbo_verify_store::conformance::check(&store, &store.clone()).await;
//! # }
//! ```

mod model;
mod queue;
mod receivers;

use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::receiver::{Claim, EventKey, Store, Token};

pub use self::model::check_model;
pub use self::queue::check_queue;
pub use self::receivers::check_receivers;

/// Longer than any run, so that a slow machine cannot change a result.
const LONG: Duration = Duration::from_secs(3600);
const SHORT: Duration = Duration::from_millis(50);

/// Checks the rules one by one, in real time, which takes about a second.
///
/// `first` and `second` must share their ids, as two replicas of one service would.
pub async fn check(first: &impl Store, second: &impl Store) {
    let (a, b) = (Replica(first), Replica(second));
    let prepared = tokio::join!(first.prepare(), second.prepare());
    prepared.0.and(prepared.1).expect("prepare failed");

    a_claim_is_held_until_released_or_done(a, b).await;
    a_stale_owner_has_no_power_but_to_finish(a, b).await;
    leases_and_done_marks_end_on_time(a, b).await;
    different_keys_never_meet(a, b).await;
    one_of_many_racing_claims_wins(a, b).await;
    a_cancelled_call_disturbs_no_other(a, b).await;
}

#[derive(Clone, Copy)]
struct Replica<'a>(&'a dyn Store);

impl Replica<'_> {
    async fn claim(self, key: EventKey<'_>, token: Token, lease: Duration) -> Claim {
        self.0.claim(key, token, lease).await.expect("claim failed")
    }

    /// A claim by a newcomer.
    async fn arrive(self, key: EventKey<'_>) -> Claim {
        self.claim(key, Token::random(), LONG).await
    }

    async fn renew(self, key: EventKey<'_>, token: Token, lease: Duration) -> bool {
        self.0.renew(key, token, lease).await.expect("renew failed")
    }

    async fn complete(self, key: EventKey<'_>, retention: Duration) {
        let completion = self.0.complete(key, retention);
        completion.await.expect("complete failed");
    }

    async fn release(self, key: EventKey<'_>, token: Token) {
        self.0.release(key, token).await.expect("release failed");
    }
}

fn new_id() -> String {
    format!("{:016x}", Token::random().get())
}

fn key(id: &str) -> EventKey<'_> {
    EventKey::new("conformance", None, id)
}

async fn a_claim_is_held_until_released_or_done(a: Replica<'_>, b: Replica<'_>) {
    let (id, owner, stranger) = (new_id(), Token::random(), Token::random());
    let key = key(&id);
    assert!(!a.renew(key, owner, LONG).await, "renewed an unknown id");
    assert_eq!(a.claim(key, owner, LONG).await, Claim::Acquired, "a new id");
    assert_eq!(b.arrive(key).await, Claim::InFlight, "a held id");
    assert!(a.renew(key, owner, LONG).await, "the owner cannot renew");
    assert!(!b.renew(key, stranger, LONG).await, "a stranger renewed");
    b.release(key, stranger).await;
    assert_eq!(b.arrive(key).await, Claim::InFlight, "a stranger released");

    a.release(key, owner).await;
    assert!(!a.renew(key, owner, LONG).await, "renewed after a release");
    let claim = b.claim(key, stranger, LONG).await;
    assert_eq!(claim, Claim::Acquired, "a released id");

    b.complete(key, LONG).await;
    assert!(!b.renew(key, stranger, SHORT).await, "renewed a done id");
    b.release(key, stranger).await;
    assert_eq!(a.arrive(key).await, Claim::Done, "a done id, then released");
}

async fn a_stale_owner_has_no_power_but_to_finish(a: Replica<'_>, b: Replica<'_>) {
    let (id, stale, heir) = (new_id(), Token::random(), Token::random());
    let key = key(&id);
    a.claim(key, stale, SHORT).await;
    tokio::time::sleep(2 * SHORT).await;
    let claim = b.claim(key, heir, LONG).await;
    assert_eq!(claim, Claim::Acquired, "an id whose lease has ended");

    assert!(!a.renew(key, stale, LONG).await, "a stale owner renewed");
    a.release(key, stale).await;
    assert_eq!(a.arrive(key).await, Claim::InFlight, "a stale release");
    a.complete(key, LONG).await;
    b.release(key, heir).await;
    assert_eq!(b.arrive(key).await, Claim::Done, "a stale owner's success");
}

async fn leases_and_done_marks_end_on_time(a: Replica<'_>, b: Replica<'_>) {
    let [shortened, forgotten, unclaimed] = [(); 3].map(|()| new_id());
    let owner = Token::random();
    a.claim(key(&shortened), owner, LONG).await;
    a.renew(key(&shortened), owner, SHORT).await;
    a.complete(key(&forgotten), SHORT).await;
    a.complete(key(&unclaimed), LONG).await;

    // A slow machine may miss the lease, so it is tried again with a longer one.
    let mut renewed = None;
    for lease in (0..10).map(|doublings| SHORT * (1 << doublings)) {
        let id = new_id();
        a.claim(key(&id), owner, lease).await;
        if a.renew(key(&id), owner, LONG).await {
            renewed = Some((id, lease));
            break;
        }
    }
    let (extended, lease) = renewed.expect("no lease can be renewed");
    tokio::time::sleep(lease + SHORT).await;

    for (id, expected, rule) in [
        (shortened, Claim::Acquired, "a renewal counts from now"),
        (extended, Claim::InFlight, "a renewal extends the lease"),
        (forgotten, Claim::Acquired, "a done mark expires"),
        (unclaimed, Claim::Done, "a done mark needs no claim"),
    ] {
        assert_eq!(b.arrive(key(&id)).await, expected, "{rule}");
    }
}

async fn different_keys_never_meet(a: Replica<'_>, b: Replica<'_>) {
    // Random text, which a database cannot compress to fit its index.
    let long: String = (0..625).map(|_| new_id()).collect();
    let (long_a, long_b) = (format!("{long}a"), format!("{long}b"));
    let texts = [
        "",
        "a",
        "A",
        "a ",
        "a\0",
        "a\0b",
        "\0",
        "b",
        "ab",
        "a:b",
        ":b",
        "a:",
        "-",
        "1:a",
        "'\"\\",
        "%_*?",
        "{a}",
        "\r\n",
        "é",
        "e\u{301}",
        "日本🎵",
        "1",
        "01",
        "1.0",
        &long_a,
        &long_b,
    ];
    let providers = [new_id(), new_id()].map(|run| format!("conformance_{run}"));
    let tenants = || std::iter::once(None).chain(texts.map(Some));
    let mut keys = vec![EventKey::new(&providers[1], None, "a")];
    for id in &texts[1..] {
        keys.extend(tenants().map(|tenant| EventKey::new(&providers[0], tenant, id)));
    }

    let first = join_all(keys.iter().map(|&key| a.arrive(key))).await;
    join_all(keys.iter().step_by(2).map(|&key| a.complete(key, LONG))).await;
    let second = join_all(keys.iter().map(|&key| b.arrive(key))).await;
    for (index, key) in keys.iter().enumerate() {
        let expected = (Claim::Acquired, [Claim::Done, Claim::InFlight][index % 2]);
        let key = format!("{key:?}");
        assert_eq!((first[index], second[index]), expected, "{key:.200}");
    }
}

async fn one_of_many_racing_claims_wins(a: Replica<'_>, b: Replica<'_>) {
    let ids: Vec<_> = (0..16).map(|_| new_id()).collect();
    // The replicas go through the ids in opposite orders, as they must not deadlock on them.
    let forwards = ids.iter().map(|id| (a, id));
    let racers = forwards.chain(ids.iter().rev().map(|id| (b, id)));
    let claims = racers.cycle().take(64 * ids.len());
    let claims = claims.map(|(replica, id)| async move { (id, replica.arrive(key(id)).await) });
    let claims = join_all(claims).await;
    for id in &ids {
        let count = |claim| claims.iter().filter(|&&got| got == (id, claim)).count();
        let counts = (count(Claim::Acquired), count(Claim::InFlight));
        assert_eq!(counts, (1, 63), "winners and losers of 64 claims at once");
    }
}

async fn a_cancelled_call_disturbs_no_other(a: Replica<'_>, b: Replica<'_>) {
    let done = new_id();
    b.complete(key(&done), LONG).await;
    for turns in 0..32 {
        let patience = async {
            for _ in 0..turns * turns {
                tokio::task::yield_now().await;
            }
        };
        let (cancelled, fresh) = (new_id(), new_id());
        tokio::select! {
            biased;
            _ = a.arrive(key(&cancelled)) => {}
            () = patience => {}
        }
        let claims = (a.arrive(key(&done)).await, a.arrive(key(&fresh)).await);
        assert_eq!(
            claims,
            (Claim::Done, Claim::Acquired),
            "after a cancellation"
        );
        let seen = b.arrive(key(&fresh)).await;
        assert_eq!(seen, Claim::InFlight, "a claim after a cancellation");
    }
}
