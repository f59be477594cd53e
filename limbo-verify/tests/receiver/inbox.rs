use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use limbo_verify::receiver::{Inbox, Put, StoreError, Tenant, TenantFrom, async_trait};
use limbo_verify::{InboxReceiver, RawEvent};
use tokio::time::Instant;

use crate::faulty::{Faulty, Health};
use crate::request::{Request, chunks};
use crate::*;

#[derive(Clone, Default)]
struct List {
    events: Arc<Mutex<Vec<RawEvent>>>,
    link: Faulty,
}

#[async_trait]
impl Inbox for List {
    async fn put(&self, event: &RawEvent, retention: Duration) -> Result<Put, StoreError> {
        assert_eq!(retention, 31 * DAY);
        self.link.reach().await?;
        let mut events = self.events.lock().unwrap();
        if events.iter().any(|stored| stored.key() == event.key()) {
            return Ok(Put::Duplicate);
        }
        events.push(event.clone());
        Ok(Put::Stored)
    }
}

async fn send(receiver: &InboxReceiver<Limbo>, body: String) -> &'static str {
    receiver
        .receive(body.clone(), &signature(&body))
        .await
        .code()
}

#[tokio::test]
async fn genuine_events_are_stored_once_whether_or_not_they_decode() {
    let inbox = List::default();
    let receiver = InboxReceiver::start(verifier(), inbox.clone())
        .await
        .unwrap();
    assert_eq!(send(&receiver, body("a")).await, "stored");
    assert_eq!(send(&receiver, misfit("b")).await, "stored");
    let again = receiver.accept(Request::signed(&body("a")), chunks(body("a"), 9));
    assert_eq!(again.await, Outcome::Duplicate);
    let trusted = Event::<Limbo>::from_trusted(body("c")).unwrap();
    assert_eq!(
        receiver.put(&RawEvent::from(&trusted)).await,
        Outcome::Stored
    );
    for (provider, tenant) in [("limai", None), ("limbo", Some("acme".into()))] {
        let stray = RawEvent::new(provider, tenant, "e".into(), "x".into(), "{}".into());
        assert_eq!(receiver.put(&stray).await.code(), "misconfigured");
    }
    receiver
        .replace_keys(Secret::new("another").unwrap())
        .unwrap();
    assert_eq!(send(&receiver, body("d")).await, "bad_signature");

    let stored = inbox.events.lock().unwrap();
    let bodies: Vec<_> = stored.iter().map(|event| event.body.clone()).collect();
    assert_eq!(bodies, [body("a"), misfit("b"), body("c")]);
    assert_eq!(stored[2].key(), trusted.key());
    assert!(format!("{receiver:?}").contains("limbo"));
}

#[tokio::test]
async fn the_inbox_learns_the_tenant() {
    let inbox = List::default();
    let find = async |name| Ok::<_, String>(Some(Tenant::new(name, secret())));
    let receiver = Receiver::<Limbo>::with_tenants(TenantFrom::Host, find).clock(clock());
    let receiver = receiver.start_inbox(inbox.clone()).await.unwrap();
    assert_eq!(
        receiver
            .receive_for("acme", body("a"), &signature(&body("a")))
            .await,
        Outcome::Stored
    );
    assert_eq!(
        inbox.events.lock().unwrap()[0].tenant.as_deref(),
        Some("acme")
    );
}

#[tokio::test(start_paused = true)]
async fn nothing_is_acknowledged_without_a_commit() {
    let inbox = List::default();
    let receiver = InboxReceiver::start(verifier(), inbox.clone())
        .await
        .unwrap();
    inbox.link.set(Health::Down);
    assert_eq!(send(&receiver, body("a")).await, "unavailable");

    inbox.link.set(Health::Silent);
    let start = Instant::now();
    let drained = receiver.drain().then(async |()| start.elapsed().as_secs());
    assert_eq!(
        tokio::join!(biased; send(&receiver, body("a")), drained),
        ("unavailable", 3)
    );
    inbox.link.set(Health::Up);
    assert_eq!(send(&receiver, body("a")).await, "unavailable");
}
