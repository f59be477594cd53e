use std::sync::{Arc, Mutex};
use std::time::Duration;

use limbo_verify::{Labyrinthe, Limbo, Verifier};
use limbo_verify_sender::Sample;
use limbo_verify_sender::sandbox::{Fault, Sandbox};
use serde_json::json;

use super::{DAY, Rig, send, text};
use crate::endpoint::{Endpoint, dead_port};
use crate::secret;

const LIMBO: &str = "GET /api/v1/webhook-endpoints";
const LIMAI: &str = "GET /api/v1/projects/proj_sandbox/webhooks";

#[tokio::test]
async fn every_route_needs_the_token_and_refuses_in_its_vendors_shape() {
    let rig = Rig::start().await;
    let forbidden = rig.sandbox.forbidden_token();
    for line in [LIMBO, LIMAI, "POST /sandbox/settle"] {
        assert_eq!(rig.bare(line).await.status, 200);
        assert_eq!(send(rig.request(line)).await.status, 401);
        assert_eq!(
            send(rig.request(line).bearer_auth("other")).await.status,
            401
        );
        assert_eq!(
            send(rig.request(line).bearer_auth(forbidden)).await.status,
            403
        );
    }
    assert_eq!(
        send(rig.request(LIMBO)).await.json["errors"][0]["status"],
        "401"
    );
    assert!(send(rig.request(LIMAI)).await.json["error"].is_string());
    assert!(!format!("{:?}", rig.sandbox).contains(rig.sandbox.token()));
    assert!(!format!("{:?}", Sandbox::builder().token(secret())).contains(secret().expose()));
}

/// No event is emitted and no challenge asked for, so nothing could connect even without the guard.
#[tokio::test]
async fn only_loopback_urls_can_be_registered() {
    let rig = Rig::start().await;
    assert!(rig.sandbox.address().ip().is_loopback());
    let long = format!("http://127.0.0.1/{}", "a".repeat(2048));
    for url in [
        "https://hooks.invalid/",
        "http://localhost.invalid/",
        "http://127.0.0.1.invalid/",
        "http://127.0.0.1@hooks.invalid/",
        "http://192.0.2.1/",
        "http://[2001:db8::1]/",
        "http://[::ffff:192.0.2.1]/",
        "http://user:password@127.0.0.1/",
        "ftp://127.0.0.1/",
        "/hook",
        &long,
    ] {
        assert!(
            rig.sandbox.register_labyrinthe(url, secret()).is_err(),
            "{url}"
        );
        let reply = rig
            .register(json!({ "url": url, "events": ["webhook.test"] }))
            .await;
        let pointer = &reply.json["errors"][0]["source"]["pointer"];
        assert_eq!(
            (reply.status, pointer),
            (422, &json!("/data/attributes/url"))
        );
        let reply = rig
            .call(&LIMAI.replace("GET", "POST"), json!({ "url": url }))
            .await;
        assert_eq!(reply.status, 400);
    }
    for url in [
        "http://localhost:1/",
        "https://127.0.0.2/",
        "http://[::1]:1/",
    ] {
        rig.sandbox.register_labyrinthe(url, secret()).unwrap();
    }
    let open = Sandbox::builder()
        .allow_remote_targets()
        .start()
        .await
        .unwrap();
    open.register_labyrinthe("https://hooks.invalid/", secret())
        .unwrap();
}

#[tokio::test]
async fn faults_spoil_the_next_api_calls_in_order() {
    let rig = Rig::start().await;
    rig.sandbox
        .inject(Fault::status(429).retry_after(7).times(2).after(1));
    let page = json!({ "status": 502, "body": "<h1>Down</h1>" });
    assert_eq!(rig.call("POST /sandbox/faults", page).await.status, 204);

    assert_eq!(rig.bare(LIMBO).await.status, 200);
    for line in [LIMBO, LIMAI] {
        let reply = rig.bare(line).await;
        assert_eq!(reply.status, 429);
        assert_eq!(reply.headers["retry-after"], "7");
    }
    let reply = rig.bare(LIMAI).await;
    assert_eq!((reply.status, reply.json), (502, json!("<h1>Down</h1>")));
    assert_eq!(
        (rig.bare(LIMBO).await.status, rig.sandbox.calls()),
        (200, 5)
    );
}

#[tokio::test]
async fn a_call_that_is_cut_off_takes_effect_and_one_that_fails_does_not() {
    let rig = Rig::start().await;
    let create = LIMAI.replace("GET", "POST");
    rig.sandbox.inject(Fault::status(500));
    rig.sandbox.inject(Fault::cut_off());
    assert_eq!(rig.bare(&create).await.status, 500);
    let response = rig.authorised(&create).send().await.unwrap();
    assert_eq!(response.status(), 201);
    assert!(response.bytes().await.is_err());
    assert_eq!(
        rig.bare(LIMAI).await.json["webhooks"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test]
async fn labyrinthe_can_be_driven_over_http() {
    let (rig, endpoint) = (Rig::start().await, Endpoint::answering(500).await);
    let registration = json!({ "url": endpoint.url, "secret": secret().expose() });
    assert_eq!(
        rig.call("POST /sandbox/labyrinthe/endpoints", registration)
            .await
            .status,
        204
    );
    let event = json!({ "type": "balance.low", "set": { "data.balance": -4 }, "count": 2 });
    let emitted = rig
        .call("POST /sandbox/labyrinthe/events", event)
        .await
        .json;
    assert_eq!(emitted["deliveries"], 2);
    assert_ne!(emitted["ids"][0], emitted["ids"][1]);

    assert_eq!(rig.bare("POST /sandbox/settle").await.json["pending"], 2);
    assert_eq!(endpoint.seen().len(), 2);
    rig.call("POST /sandbox/advance", json!({ "seconds": 150 + 60 }))
        .await;
    assert_eq!(endpoint.seen().len(), 6);
    let status = rig
        .call("POST /sandbox/advance", json!({ "seconds": 3600 }))
        .await
        .json;
    assert_eq!((&status["pending"], endpoint.seen().len()), (&json!(0), 10));
    for seen in endpoint.seen() {
        assert!(seen.is_signed::<Labyrinthe>(&secret()));
        assert_eq!(seen.json()["data"]["balance"], -4);
    }

    let own = json!({ "body": { "id": "mine", "event": "a.b", "timestamp": 1 } });
    assert_eq!(
        rig.call("POST /sandbox/labyrinthe/events", own).await.json["ids"][0],
        "mine"
    );
}

#[tokio::test]
async fn a_bad_control_request_names_its_fault() {
    let rig = Rig::start().await;
    for (path, body, cause) in [
        ("limbo/events", json!({}), "either"),
        ("limbo/events", json!({ "typo": "a" }), "typo"),
        (
            "limbo/events",
            json!({ "type": "a", "count": u64::MAX }),
            "at most",
        ),
        (
            "limbo/events",
            json!({ "type": "a", "set": { "x.y": 1 } }),
            "no field",
        ),
        ("limai/events", json!({ "body": { "id": "1" } }), "eventId"),
        ("advance", json!({ "seconds": -1 }), "-1"),
        ("advance", json!([5]), "object"),
        ("faults", json!({ "status": 42 }), "200 to 599"),
        (
            "labyrinthe/endpoints",
            json!({ "url": "http://localhost:1", "secret": "" }),
            "secret",
        ),
    ] {
        let reply = rig.call(&format!("POST /sandbox/{path}"), body).await;
        assert_eq!(reply.status, 400);
        assert!(text(&reply.json["error"]).contains(cause), "{}", reply.json);
    }
}

#[tokio::test]
async fn a_thousand_events_against_a_dead_port_are_played_in_time_order() {
    let (played, (_port, url)) = (Arc::new(Mutex::new(Vec::new())), dead_port());
    let log = played.clone();
    let builder = Sandbox::builder().concurrency(1);
    let rig = Rig::with(
        builder.on_attempt(move |one| log.lock().unwrap().push((one.at, one.id.clone()))),
    )
    .await;
    rig.endpoint(&url).await;
    for _ in 0..1_000 {
        rig.sandbox
            .emit(Sample::<Limbo>::new("delivery.created"))
            .unwrap();
    }
    let start = rig.sandbox.now();
    rig.sandbox.advance(3 * DAY).await;
    assert!(rig.sandbox.now() >= start + 3 * DAY);
    assert_eq!(rig.sandbox.pending(), 1_000);

    let mut played = played.lock().unwrap().clone();
    assert!(played.is_sorted_by_key(|(at, _)| *at));
    // Each event's own attempts keep their waits, which they could not if any had been played late.
    played.sort_by(|a, b| a.1.cmp(&b.1));
    for attempts in played.chunk_by(|a, b| a.1 == b.1) {
        assert!((8..=9).contains(&attempts.len()));
        let waits = <Limbo as limbo_verify_sender::Vendor>::RETRY_WAITS;
        for (pair, wait) in attempts.windows(2).zip(waits) {
            let gap = pair[1].0.duration_since(pair[0].0).unsigned_abs();
            let allowed = wait.mul_f64(0.8)..wait.mul_f64(1.2) + Duration::from_mins(2);
            assert!(allowed.contains(&gap), "{gap:?} for {wait:?}");
        }
    }
}

#[tokio::test]
async fn steady_traffic_does_not_hold_the_clock_back() {
    let (rig, endpoint) = (Rig::start().await, Endpoint::answering(200).await);
    rig.sandbox
        .register_labyrinthe(&endpoint.url, secret())
        .unwrap();
    let (start, mut emitted) = (rig.sandbox.now(), 0);
    let traffic = async {
        let started = std::time::Instant::now();
        while started.elapsed() < Duration::from_mins(2) {
            emitted += rig
                .sandbox
                .emit(Sample::<Labyrinthe>::new("test.ping"))
                .unwrap();
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        biased;
        () = traffic => panic!("the clock was held back"),
        () = rig.sandbox.advance(DAY) => {}
    }
    assert!(rig.sandbox.now() >= start + DAY);
    rig.sandbox.settle().await;
    assert_eq!(endpoint.seen().len(), emitted);
}

#[tokio::test]
async fn stamps_can_follow_the_sandboxs_clock() {
    let start = "2040-01-01T00:00:00Z".parse().unwrap();
    let rig = Rig::with(Sandbox::builder().starting_at(start).stamp_with_clock()).await;
    let endpoint = Endpoint::answering(200).await;
    rig.sandbox
        .register_labyrinthe(&endpoint.url, secret())
        .unwrap();
    rig.sandbox
        .emit(Sample::<Labyrinthe>::new("test.ping"))
        .unwrap();
    rig.sandbox.settle().await;
    let (seen, verifier) = (&endpoint.seen()[0], Verifier::<Labyrinthe>::new(secret()));
    assert_eq!(seen.check(&verifier).unwrap_err().code(), "too_new");
    assert_eq!(seen.check(&verifier.clock(rig.sandbox.clock())), Ok(()));
}

#[tokio::test]
async fn the_clock_stops_at_the_end_of_the_calendar() {
    let rig = Rig::start().await;
    rig.sandbox.advance(Duration::MAX).await;
    assert_eq!(rig.bare("GET /api/v1/webhook-events").await.status, 200);
}

#[tokio::test]
async fn a_port_in_use_is_an_error() {
    let first = Sandbox::start().await.unwrap();
    let error = Sandbox::builder()
        .address(first.address())
        .start()
        .await
        .unwrap_err();
    assert!(error.to_string().contains(&first.address().to_string()));
}

#[tokio::test]
async fn an_observer_that_panics_leaves_nobody_waiting() {
    let (builder, (_port, url)) = (Sandbox::builder(), dead_port());
    let builder = builder.on_attempt(|played| assert!(played.attempt.is_acknowledged()));
    let sandbox = builder.start().await.unwrap();
    sandbox.register_labyrinthe(&url, secret()).unwrap();
    sandbox
        .emit(Sample::<Labyrinthe>::new("test.ping"))
        .unwrap();
    assert!(
        tokio::time::timeout(Duration::from_mins(1), sandbox.advance(DAY))
            .await
            .is_ok()
    );
}

#[tokio::test]
async fn a_mistyped_field_or_type_is_refused_with_the_likely_one() {
    let rig = Rig::start().await;
    let emit = |body| rig.call("POST /sandbox/labyrinthe/events", body);
    for (body, likely) in [
        (json!({ "type": "balance.lo" }), "balance.low"),
        (
            json!({ "type": "balance.low", "set": { "data.balanse": 1 } }),
            "data.balance",
        ),
    ] {
        let reply = emit(body).await;
        assert_eq!(reply.status, 400);
        assert!(text(&reply.json["error"]).contains(&format!("did you mean {likely:?}")));
    }
    let added = json!({ "type": "balance.low", "add": { "data.balances": 1 } });
    assert_eq!(emit(added).await.status, 200);
    assert_eq!(emit(json!({ "type": "balance.high" })).await.status, 200);
}

#[tokio::test]
async fn a_token_from_logging_in_serves_limbo_alone_until_it_expires() {
    let rig = Rig::start().await;
    let log_in = |password: &str| {
        let body =
            json!({ "grant_type": "password", "email": Sandbox::EMAIL, "password": password });
        send(rig.request("POST /oauth/token").body(body.to_string()))
    };
    assert_eq!(log_in("wrong").await.status, 401);
    let granted = log_in(rig.sandbox.token()).await.json;
    assert_eq!(granted["expires_in"], 3000);
    let token = text(&granted["access_token"]);
    let status = async |line| send(rig.request(line).bearer_auth(&token)).await.status;
    assert_eq!(status("GET /sandbox").await, 401);
    assert_eq!(
        status("GET /api/v1/projects/proj_sandbox/webhooks").await,
        401
    );
    for expected in [200, 200, 401] {
        assert_eq!(status("GET /api/v1/webhook-endpoints").await, expected);
        rig.sandbox.advance(Duration::from_secs(1500)).await;
    }
}
