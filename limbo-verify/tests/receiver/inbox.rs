use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use limbo_verify::receiver::{Inbox, Put, StoreError, Tenant, TenantFrom, async_trait};
use limbo_verify::{InboxReceiver, Labyrinthe, RawEvent};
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
        if events
            .iter()
            .any(|stored| stored.event_key() == event.event_key())
        {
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
    assert_eq!(stored[2].event_key(), trusted.event_key());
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

#[tokio::test]
async fn an_inbox_stores_any_envelope_that_has_an_id_and_a_receiver_refuses_it() {
    let time = r#""created_at":"2030-03-17T17:46:40Z""#;
    let with_time = |rest: &[u8]| [b"{", time.as_bytes(), b",", rest, b"}"].concat();
    for (body, id, kind) in [
        (
            br#"{"id":"a","type":"t","created_at":"2027-01-02 07:00:00"}"#.into(),
            "a",
            "t",
        ),
        (
            br#"{"id":"a","type":"t","created_at":1900000000}"#.into(),
            "a",
            "t",
        ),
        (br#"{"id":"a"}"#.into(), "a", ""),
        (with_time(br#""id":"a","type":{}"#), "a", ""),
        (with_time(br#""id":"a","type":"""#), "a", ""),
        (
            with_time(br#""id":12345678901234567890123,"type":"t""#),
            "12345678901234567890123",
            "t",
        ),
        (
            with_time(br#""id":"\ud83c","type":"t""#),
            r#""\ud83c""#,
            "t",
        ),
        (
            with_time(br#""id":"a","type":"t","data":1,"data":2"#),
            "a",
            "t",
        ),
        (
            with_time(b"\"id\":\"a\",\"type\":\"t\",\"data\":\"caf\xe9\""),
            "a",
            "t",
        ),
        (
            format!("\u{feff}{}", body("a")).into_bytes(),
            "a",
            "webhook.test",
        ),
    ] {
        let header = limbo_verify::sign::<Limbo>(&body, &secret(), NOW);
        let inbox = List::default();
        let storing = InboxReceiver::<Limbo>::start(verifier(), inbox.clone())
            .await
            .unwrap();
        log::take();
        assert_eq!(
            storing.receive(body.clone(), &header).await,
            Outcome::Stored
        );
        assert!(log::take().contains("note=\"the body is not an event: at `"));
        assert_eq!(
            storing.receive(body.clone(), &header).await,
            Outcome::Duplicate
        );
        let stored = inbox.events.lock().unwrap().remove(0);
        assert_eq!(
            (&*stored.id, &*stored.kind, &*stored.body),
            (id, kind, &*body)
        );

        let typed = Event::<Limbo>::from_trusted(stored.body);
        assert_eq!(typed.unwrap_err().code(), "bad_payload");
        let outcome = receiver().await.receive(body, &header, succeed).await;
        assert_eq!(outcome.code(), "bad_payload");
    }
}

#[tokio::test]
async fn an_inbox_still_needs_an_id_and_proof_of_freshness() {
    let receiver = Receiver::<Labyrinthe>::builder(verifier()).retention(31 * DAY);
    let receiver = receiver.start_inbox(List::default()).await.unwrap();
    for (body, code) in [
        (&br#"{"id":7,"timestamp":1900000000}"#[..], "stored"),
        (br#"{"id":8,"timestamp":1800000000}"#, "bad_payload"),
        (
            br#"{"id":"b","event":"t","timestamp":1800000000}"#,
            "too_old",
        ),
        (
            br#"{"id":"a","event":"t","timestamp":"now"}"#,
            "bad_payload",
        ),
        (br#"{"id":"a","event":"t"}"#, "bad_payload"),
        (
            br#"{"id":null,"event":"t","timestamp":1900000000}"#,
            "bad_payload",
        ),
        (
            br#"{"id":"","event":"t","timestamp":1900000000}"#,
            "bad_payload",
        ),
        (b"{\"id\":\"\xff\",\"timestamp\":1900000000}", "bad_payload"),
    ] {
        let header = limbo_verify::sign::<Labyrinthe>(body, &secret(), NOW);
        let outcome = receiver.receive(body, &header).await;
        assert_eq!(outcome.code(), code, "{}", body.escape_ascii());
    }
}

#[tokio::test]
async fn the_log_line_names_each_field_read_as_absent_but_not_its_value() {
    let data = r#"{"album":{"id":"7","title":1999,"upc":["private"]},"status":"approved","previous_status":{}}"#;
    let body = format!(
        r#"{{"id":"a","type":"album.status_changed","created_at":"2030-03-17T17:46:40Z","data":{data}}}"#
    );
    let storing = InboxReceiver::start(verifier(), List::default())
        .await
        .unwrap();
    log::take();
    assert_eq!(send(&storing, body.clone()).await, "stored");
    let outcome = receiver()
        .await
        .receive(body.clone(), &signature(&body), succeed)
        .await;
    assert_eq!(outcome, Outcome::Handled);
    let log = log::take();
    let note = "read as absent at `data.album.upc`: expected a string, found sequence; \
                at `data.previous_status`: expected a string, found map";
    assert_eq!(log.matches(note).count(), 2, "{log}");
    assert!(!log.contains("private"), "{log}");
}

#[tokio::test]
async fn a_missing_time_is_not_taken_for_1970() {
    let clock = Clock::fixed(Timestamp::UNIX_EPOCH);
    let verifier = Verifier::<Labyrinthe>::new(secret()).clock(clock);
    let receiver = Receiver::builder(verifier).retention(31 * DAY);
    let receiver = receiver.start_inbox(List::default()).await.unwrap();
    let body = r#"{"id":"a","event":"t"}"#;
    let header = limbo_verify::sign::<Labyrinthe>(body.as_bytes(), &secret(), 0);
    assert_eq!(receiver.receive(body, &header).await.code(), "bad_payload");
}

#[test]
fn a_raw_event_keeps_the_change_of_the_event_that_it_is_made_from() {
    let data = r#"{"album":{"id":7,"title":"x"},"status":"approved"}"#;
    let body = format!(
        r#"{{"id":"a","type":"album.status_changed","created_at":"2030-03-17T17:46:40Z","data":{data}}}"#
    );
    let raw = RawEvent::from(&Event::<Limbo>::from_trusted(body).unwrap());
    assert_eq!(raw.change().unwrap().record, "album:7");
    assert_eq!((raw.attempt(), raw.replay(), raw.current()), (1, 0, None));
}
