//! Events to send, and waiting for what they cause.

use std::time::{Duration, Instant};

use limbo_verify::receiver::{Inbox, Put};
use limbo_verify::{Event, Labyrinthe, RawEvent, Secret, Verifier};
use limbo_verify_sender::Sample;
use limbo_verify_store::SqlInbox;

pub(crate) const SECRET: &str = "whsec_for_the_store_tests";
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn secret() -> Secret {
    Secret::new(SECRET).unwrap()
}

pub(crate) fn verifier() -> Verifier<Labyrinthe> {
    Verifier::new(secret())
}

pub(crate) fn sample(id: &str) -> Sample<Labyrinthe> {
    Sample::new("balance.low").with_id(id).unwrap()
}

pub(crate) fn event(id: &str) -> Event<Labyrinthe> {
    sample(id).event().unwrap()
}

pub(crate) fn raw(id: &str) -> RawEvent {
    RawEvent::from(&event(id))
}

pub(crate) async fn put(inbox: &SqlInbox, id: &str) -> Put {
    inbox.put(&raw(id), HOUR).await.unwrap()
}

/// Waits for a condition, for far longer than a loaded machine needs.
pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed().as_secs() < 120, "never happened: {what}");
        tokio::time::sleep(ms(20)).await;
    }
}

/// Waits until no event is waiting or running.
pub(crate) async fn settled(inbox: &SqlInbox) {
    until("the inbox empties", async || {
        let counts = inbox.counts().await.unwrap();
        counts.values().all(|c| c.waiting + c.running == 0)
    })
    .await;
}
