//! The memory store with a million ids, through the `Store` trait, and a `Receiver` on it.

use std::hint::black_box;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use limbo_verify::receiver::{Claim, EventKey, Store, Token};
use limbo_verify::{Limbo, MemoryStore, Outcome, Receiver, Verifier};
use limbo_verify_sender::Sample;

use crate::bodies::secret;
use crate::process::memory_of;
use crate::report::Report;
use crate::rounds::{median, milliseconds, race};
use crate::stores::DAY;

const MILLION: u32 = 1_000_000;
const KIND: &str = "delivery.created";

/// Makes ids as long as Limbo's, each of them new.
struct Ids(u64, [u8; 40]);

impl Ids {
    fn new() -> Self {
        Self(Token::random().get(), [b'e'; 40])
    }

    fn handle_one(&mut self, store: &MemoryStore, retention: Duration) {
        self.0 = self.0.wrapping_add(1);
        const_hex::encode_to_slice(self.0.to_be_bytes(), &mut self.1[24..]).unwrap();
        let key = EventKey::new("limbo", None, str::from_utf8(&self.1).unwrap());
        let claim = store.claim(key, Token::random(), DAY).now_or_never();
        assert!(matches!(claim, Some(Ok(Claim::Acquired))));
        assert!(matches!(
            store.complete(key, retention).now_or_never(),
            Some(Ok(()))
        ));
    }

    fn longest_of(&mut self, count: u32, store: &MemoryStore, retention: Duration) -> Duration {
        let time = |_| {
            let start = Instant::now();
            self.handle_one(store, retention);
            start.elapsed()
        };
        (0..count).map(time).max().unwrap()
    }
}

pub fn rows(report: &mut Report) {
    let resident = || memory_of(std::process::id(), "VmRSS");
    let (before, store, mut ids) = (resident(), MemoryStore::new(), Ids::new());
    let growing = ids.longest_of(MILLION, &store, Duration::from_secs(2));
    let filled = resident() - before;
    std::thread::sleep(Duration::from_secs(2));
    let expiring = ids.longest_of(MILLION, &store, DAY);
    let full = ids.longest_of(3 * MILLION, &store, DAY);
    let [filled, churned] = [filled, resident() - before].map(|bytes| bytes / f64::from(MILLION));

    let detail = format!("resident; {filled:.0} when first full");
    report.at_most(
        "memory store: bytes an id, after 5 million",
        churned,
        64.0,
        &detail,
    );
    let detail = format!("growing {growing:.0?}, expiring {expiring:.0?}, full {full:.0?}");
    let longest = milliseconds(growing.max(expiring).max(full));
    report.at_most("memory store: longest pause, ms", longest, 5.0, &detail);

    let (signed, verifier) = (
        Sample::<Limbo>::new(KIND).sign(&secret()),
        Verifier::<Limbo>::new(secret()),
    );
    let (body, header) = (signed.body(), signed.signature());
    let [ours, verify] = race([&mut || ids.handle_one(&store, DAY), &mut || {
        assert!(black_box(&verifier.verify(black_box(&body), black_box(header))).is_ok());
    }]);
    let detail = format!("{ours:.0} ns, verify {verify:.0}");
    report.figure(
        "memory store: claim + complete / Limbo verify",
        ours / verify,
        &detail,
    );

    let rate = |threads: u32| {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for id in 0..threads as usize {
                let (store, mut ids) = (&store, Ids::new());
                scope.spawn(move || {
                    core_affinity::set_for_current(core_affinity::CoreId { id });
                    (0..300_000).for_each(|_| ids.handle_one(store, DAY));
                });
            }
        });
        f64::from(threads) / start.elapsed().as_secs_f64()
    };
    let scaling = median((0..9).map(|_| rate(2) / rate(1)).collect());
    report.figure("memory store: two threads / one", scaling, "");

    receiver(report, store);
}

/// A queue consumer's whole pipeline, on the full store.
fn receiver(report: &mut Report, store: MemoryStore) {
    let receiver = Receiver::start(Verifier::<Limbo>::new(secret()), store);
    let receiver = receiver.now_or_never().unwrap().unwrap();
    let signed: Vec<_> = (0..100_000)
        .map(|_| Sample::<Limbo>::new(KIND).sign(&secret()))
        .collect();
    let rounds = signed.chunks(2000).map(|round| {
        let start = Instant::now();
        for signed in round {
            let outcome = receiver.receive(signed.body(), signed.signature(), async |_| {
                Ok::<_, String>(())
            });
            assert_eq!(outcome.now_or_never(), Some(Outcome::Handled));
        }
        start.elapsed().as_nanos() as f64 / round.len() as f64
    });
    let time = median(rounds.collect());
    report.figure(
        "Receiver::receive: verify, decode, deduplicate, ns",
        time,
        "",
    );
}
