//! Limbo's catch-up, where the history or the receiver is awkward.

use std::future::ready;
use std::sync::Mutex;

use axum::response::IntoResponse;
use limbo_verify::receiver::{Inbox, Put, StoreError, Tenant, TenantFrom, async_trait};
use limbo_verify::{
    Event, InboxReceiver, Limbo, MemoryStore, Outcome, RawEvent, Receiver, Secret, Timestamp,
    Verifier,
};
use limbo_verify_client::limbo::{Gap, Missed};
use limbo_verify_client::{Error, ReceiverUrl};
use serde_json::{Value, json};

use crate::mock::{Mock, endpoint, history_page, reply, sent_event, time};

const SINCE: &str = "2031-03-01T00:00:00Z";

async fn limbo_with(endpoint: Value, events: Vec<Value>) -> Mock {
    Mock::new(move |asked| match asked.query.is_empty() {
        true => reply(200, json!({ "data": endpoint })),
        false => reply(200, history_page(asked, &events, 100)),
    })
    .await
}

async fn missed(events: Vec<Value>) -> Missed {
    let client = limbo_with(endpoint(), events).await.limbo();
    client.missed("31", time(SINCE)).await.unwrap()
}

fn newest_first(count: u64) -> Vec<Value> {
    (0..count).rev().map(sent_event).collect()
}

fn secret() -> Secret {
    Secret::new("whsec_0dd5").unwrap()
}

async fn receiver() -> Receiver<Limbo> {
    let verifier = Verifier::new(secret());
    Receiver::start(verifier, MemoryStore::new()).await.unwrap()
}

fn succeed(_: Event<Limbo>) -> impl Future<Output = Result<(), String>> {
    ready(Ok(()))
}

#[tokio::test]
async fn missed_means_addressed_here_and_not_succeeded_here_oldest_first() {
    let mut events = newest_first(5);
    let states = [
        json!([{ "endpoint-id": "31", "status": "failed" }]),
        json!([{ "endpoint-id": "31", "status": "succeeded" }, { "endpoint-id": "8", "status": "failed" }]),
        json!([{ "endpoint-id": "8", "status": "pending" }]),
        json!([{ "endpoint-id": "8", "status": "succeeded" }, { "endpoint-id": "31", "status": "pending" }]),
    ];
    for (event, deliveries) in events.iter_mut().zip(states) {
        event["attributes"]["deliveries"] = deliveries;
    }
    events[3]["attributes"]["created-at"] = SINCE.into();
    let ids: Vec<_> = missed(events)
        .await
        .map(|event| event.unwrap().id)
        .collect();
    assert_eq!(ids, ["evt_0", "evt_1", "evt_4"]);
}

#[tokio::test]
async fn a_list_too_large_for_memory_comes_back_whole() {
    let mut events = newest_first(120);
    let padding = "x".repeat(150_000);
    for event in &mut events {
        event["attributes"]["data"]["message"] = padding.clone().into();
    }
    let missed = missed(events).await;
    assert_eq!(missed.len(), 120);
    for (n, event) in missed.map(Result::unwrap).enumerate() {
        assert_eq!(event.id, format!("evt_{n}"));
        assert!(event.data.unwrap().as_str().contains(&padding));
    }
}

#[tokio::test]
async fn events_that_fail_are_in_flight_or_do_not_decode_are_reported_and_the_rest_go_on() {
    let mut events = newest_first(12);
    for event in &mut events[5..] {
        event["attributes"]["data"] = json!({ "webhook_endpoint": "gone" });
    }
    let receiver = receiver().await;
    let busy = missed(vec![sent_event(8)]).await.next().unwrap().unwrap();
    let busy = Event::from_trusted(busy.body()).unwrap();
    let mut live = Box::pin(receiver.once(busy, |_| std::future::pending::<Result<(), String>>()));
    assert!(futures_util::FutureExt::now_or_never(&mut live).is_none());

    let fail_nine = |event: Event<Limbo>| {
        ready(if event.id == "evt_9" {
            Err("no")
        } else {
            Ok(())
        })
    };
    let report = missed(events.clone())
        .await
        .handle(&receiver, None, fail_nine)
        .await
        .unwrap();
    let codes: Vec<_> = report.unfinished.iter().map(|event| &*event.code).collect();
    assert_eq!(codes[..7], ["bad_event_data"; 7]);
    assert_eq!(codes[7..], ["in_flight", "handler_failed"]);
    assert!(
        report.unfinished[0]
            .reason
            .contains("data.webhook_endpoint")
    );
    assert_eq!(
        (report.handled, report.not_tried, report.is_complete()),
        (3, 0, false)
    );

    drop(live);
    let report = missed(events)
        .await
        .handle(&receiver, None, succeed)
        .await
        .unwrap();
    assert_eq!(
        (report.handled, report.acknowledged, report.unfinished.len()),
        (2, 5, 7)
    );
}

#[tokio::test]
async fn a_tenants_event_is_one_with_its_live_delivery() {
    let look_up = |name| ready(Ok::<_, String>(Some(Tenant::new(name, secret()))));
    let receiver = Receiver::<Limbo>::with_tenants(TenantFrom::Host, look_up);
    let receiver = receiver.start(MemoryStore::new()).await.unwrap();
    let body = missed(newest_first(1))
        .await
        .next()
        .unwrap()
        .unwrap()
        .body();
    let signature = limbo_verify::sign::<Limbo>(&body, &secret(), Timestamp::now().as_second());
    let live = receiver.receive_for("acme", body, &signature, succeed);
    assert_eq!(live.await, Outcome::Handled);

    let check =
        |event: Event<Limbo>| ready(event.tenant.filter(|t| t == "acme").map(drop).ok_or("?"));
    let missed = missed(newest_first(2)).await;
    // Spawned, since a service runs it beside its server.
    let run = tokio::spawn(async move { missed.handle(&receiver, Some("acme"), check).await });
    let report = run.await.unwrap().unwrap();
    assert_eq!((report.handled, report.acknowledged), (1, 2));
}

/// Holds three events, and then is down.
#[derive(Default)]
struct SmallInbox(Mutex<Vec<String>>);

#[async_trait]
impl Inbox for SmallInbox {
    async fn put(&self, event: &RawEvent, _: std::time::Duration) -> Result<Put, StoreError> {
        let mut ids = self.0.lock().unwrap();
        ids.push(event.id.clone());
        (ids.len() <= 3).then_some(Put::Stored).ok_or("full".into())
    }
}

#[tokio::test]
async fn an_inbox_takes_events_and_a_run_stops_soon_after_its_store_goes_down() {
    let inbox = InboxReceiver::start(Verifier::new(secret()), SmallInbox::default());
    let report = missed(newest_first(20))
        .await
        .put(&inbox.await.unwrap(), None)
        .await
        .unwrap();
    assert_eq!(
        (report.handled, report.unfinished.len(), report.not_tried),
        (3, 5, 12)
    );
    assert_eq!(report.unfinished[0].code, "unavailable");
}

#[tokio::test]
async fn delivery_stops_for_a_fault_of_the_receiver_but_not_for_one_of_the_events() {
    for (status, body, code, tried) in [
        (400, r#"{"error":"bad_signature"}"#, "bad_signature", 5),
        (404, "<html>", "refused", 5),
        (302, "", "refused", 5),
        (500, r#"{"error":"handler_failed"}"#, "handler_failed", 8),
        (503, r#"{"error":"in_flight"}"#, "in_flight", 8),
    ] {
        let to = ReceiverUrl::new(&Mock::always(status, body).await.origin).unwrap();
        let report = missed(newest_first(8))
            .await
            .deliver(&to, &secret())
            .await
            .unwrap();
        assert_eq!(
            (report.unfinished.len(), report.not_tried),
            (tried, 8 - tried)
        );
        assert_eq!(report.unfinished[0].code, code);
    }
}

#[tokio::test]
async fn delivery_is_signed_carries_no_token_and_waits_out_a_rate_limit() {
    let limited = ([("retry-after", "0")], reply(429, "")).into_response();
    let mut answers = [limited, reply(204, "")].into_iter();
    let receiver = Mock::new(move |_| answers.next().unwrap()).await;
    let to = ReceiverUrl::new(&receiver.origin).unwrap();
    let report = missed(newest_first(1))
        .await
        .deliver(&to, &secret())
        .await
        .unwrap();
    assert!(report.is_complete() && report.acknowledged == 1);
    let asked = receiver.last();
    let signature = asked.headers["limbo-signature"].to_str().unwrap();
    let event = limbo_verify::limbo::verify(&asked.body, signature, &secret());
    assert_eq!(event.unwrap().id, "evt_0");
    assert!(!asked.headers.contains_key("authorization"));
}

#[tokio::test]
async fn a_window_past_thirty_days_and_a_disabled_endpoint_are_gaps() {
    let client = limbo_with(endpoint(), vec![]).await.limbo();
    let edge = client
        .missed("31", time("2031-02-18T00:00:00Z"))
        .await
        .unwrap();
    assert!(edge.gaps().is_empty());
    let future = client.missed("31", time("2031-03-21T00:00:00Z")).await;
    assert!(matches!(future, Err(Error::Invalid { .. })));

    let mut disabled = endpoint();
    disabled["attributes"]["is-active"] = false.into();
    disabled["attributes"]["disabled-at"] = "2031-03-05T06:00:00.000000Z".into();
    let client = limbo_with(disabled, vec![]).await.limbo();
    let missed = client
        .missed("31", time("2031-02-17T23:59:59Z"))
        .await
        .unwrap();
    let [
        expired @ Gap::Expired { .. },
        disabled @ Gap::Disabled { .. },
    ] = missed.gaps()
    else {
        panic!("{missed:?}");
    };
    assert!(
        expired
            .to_string()
            .contains("before 2031-02-18T00:00:00Z are gone")
    );
    assert!(
        disabled
            .to_string()
            .contains("disabled at 2031-03-05T06:00:00Z")
    );
}

#[tokio::test]
async fn five_failures_in_a_row_show_a_gap_even_after_the_endpoint_was_enabled_again() {
    for (statuses, gaps) in [
        (
            "sffpfffs",
            json!([{ "gap": "probably_disabled", "after": "2031-03-01T00:00:06Z" }]),
        ),
        ("ffffsfff", json!([])),
    ] {
        let mut events = newest_first(8);
        for (event, status) in events.iter_mut().zip(statuses.chars()) {
            let status = ["succeeded", "failed", "pending"]
                .into_iter()
                .find(|s| s.starts_with(status));
            event["attributes"]["deliveries"][0]["status"] = status.into();
        }
        assert_eq!(json!(missed(events).await.gaps()), gaps);
    }
}

#[tokio::test]
async fn a_window_that_starts_before_the_endpoint_or_its_last_change_has_a_gap() {
    let (early, day_2, day_3) = (
        "2031-01-05T00:00:00Z",
        "2031-03-02T00:00:00Z",
        "2031-03-03T00:00:00Z",
    );
    let not_registered = json!({ "gap": "not_registered", "before": day_2 });
    let changed = json!({ "gap": "changed", "at": day_3 });
    for (created, updated, gaps) in [
        (day_2, day_2, json!([not_registered])),
        (day_2, day_3, json!([not_registered, changed])),
        (early, day_3, json!([changed])),
        (SINCE, SINCE, json!([])),
    ] {
        let mut endpoint = endpoint();
        endpoint["attributes"]["created-at"] = created.into();
        endpoint["attributes"]["updated-at"] = updated.into();
        let client = limbo_with(endpoint, vec![]).await.limbo();
        let missed = client.missed("31", time(SINCE)).await.unwrap();
        let report = missed.handle(&receiver().await, None, succeed).await;
        assert_eq!(json!(report.unwrap().gaps), gaps);
    }
}

#[tokio::test]
async fn no_event_is_lost_to_a_date_filter_in_a_zone_west_of_utc() {
    let mock = Mock::new(|asked| {
        let Some(date) = asked.query.get("filter[created-at-gte]") else {
            return reply(200, json!({ "data": endpoint() }));
        };
        let (start, mut events) = (time(&format!("{date}T00:00:00-12:00")), newest_first(3));
        events.retain(|event| time(event["attributes"]["created-at"].as_str().unwrap()) >= start);
        reply(200, history_page(asked, &events, 100))
    })
    .await;
    let missed = mock
        .limbo()
        .missed("31", time("2031-03-01T00:00:01Z"))
        .await;
    let ids: Vec<_> = missed.unwrap().map(|event| event.unwrap().id).collect();
    assert_eq!(ids, ["evt_1", "evt_2"]);
}
