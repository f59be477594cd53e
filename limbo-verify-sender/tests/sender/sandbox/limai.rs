use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use limbo_verify::{LimAi, Secret};
use limbo_verify_sender::Sample;
use limbo_verify_sender::sandbox::Sandbox;
use serde_json::{Value, json};
use tokio::sync::Barrier;

use super::{DAY, Reply, Rig, each, secret_in, text};
use crate::endpoint::{Endpoint, serve};

const WEBHOOKS: &str = "/api/v1/projects/proj_sandbox/webhooks";
const KIND: &str = "DOCUMENT_EXTRACTED";
const RETRIES: Duration = Duration::from_mins(10);

fn whole(url: &str) -> Value {
    json!({ "url": url, "events": [KIND], "deploymentIds": [Sandbox::DEPLOYMENT] })
}

impl Rig {
    async fn create(&self, body: Value) -> Reply {
        self.call(&format!("POST {WEBHOOKS}"), body).await
    }

    /// Calls a route of the first subscription.
    async fn first(&self, method: &str, rest: &str, body: Value) -> Reply {
        self.call(&format!("{method} {WEBHOOKS}/whk_000001{rest}"), body)
            .await
    }

    async fn act(&self, action: &str) -> Reply {
        self.first("POST", &format!("/{action}"), Value::Null).await
    }

    async fn read(&self, rest: &str) -> Value {
        self.first("GET", rest, Value::Null).await.json
    }

    async fn verify(&self, endpoint: &Endpoint, then: u16) {
        endpoint.reply(|seen| text(&seen.json()["challenge"]));
        let reply = self.act("verify").await;
        assert_eq!((reply.status, &reply.json["success"]), (200, &json!(true)));
        endpoint.answer(then);
    }

    async fn subscribed(answer: u16) -> (Self, Endpoint, Secret) {
        let (rig, endpoint) = (Self::start().await, Endpoint::answering(answer).await);
        let secret = secret_in(&rig.create(whole(&endpoint.url)).await.json["secretKey"]);
        rig.verify(&endpoint, answer).await;
        (rig, endpoint, secret)
    }

    fn extract(&self) -> usize {
        self.sandbox.emit(Sample::<LimAi>::new(KIND)).unwrap()
    }
}

#[tokio::test]
async fn a_subscription_is_active_only_when_whole_and_shows_its_secret_once() {
    let rig = Rig::start().await;
    let Reply {
        status, mut json, ..
    } = rig.create(whole("http://localhost:1")).await;
    let secret = json.as_object_mut().unwrap().remove("secretKey").unwrap();
    assert_eq!((status, text(&secret).len()), (201, 64));
    let expected = json!({
        "id": "whk_000001", "projectId": Sandbox::PROJECT, "url": "http://localhost:1",
        "events": [KIND], "isActive": true, "isVerified": false,
        "createdAt": json["createdAt"], "updatedAt": json["createdAt"],
        "deployments": [{ "id": Sandbox::DEPLOYMENT, "name": "Purchase orders", "type": "MODEL" }],
        "agents": [], "classifiers": [], "splitters": [],
    });
    assert_eq!((&json, &rig.read("").await), (&expected, &expected));

    rig.create(json!({ "url": "http://localhost:1" })).await;
    let list = rig.bare(&format!("GET {WEBHOOKS}")).await.json;
    assert_eq!(each(&list["webhooks"], "isActive"), json!([false, true]));

    assert_eq!(rig.first("DELETE", "", Value::Null).await.status, 204);
    let missing = json!({ "error": "Webhook not found" });
    assert_eq!(rig.read("").await, missing);
    let reply = rig.bare("GET /api/v1/projects/other/webhooks").await;
    assert_eq!((reply.status, reply.json), (404, missing));
}

#[tokio::test]
async fn route_rules_hold_on_create_and_update() {
    let rig = Rig::with(Sandbox::builder().deployment("dep_mine", "Mine")).await;
    rig.create(whole("http://localhost:1")).await;
    let too_many: Vec<_> = (0..101).map(|number| format!("dep_{number}")).collect();
    for (body, cause) in [
        (
            json!({ "events": [KIND], "deploymentIds": [] }),
            "deployment route",
        ),
        (json!({ "events": ["AGENT_RAN"] }), "agent route"),
        (json!({ "events": ["DOCUMENT_EXTRACT"] }), "no event type"),
        (
            json!({ "deploymentIds": ["dep_mine", "dep_mine"] }),
            "each once",
        ),
        (json!({ "deploymentIds": too_many }), "at most 100"),
        (json!({ "agentIds": ["dep_mine"] }), "not in this project"),
        (json!({ "events": KIND }), "events"),
    ] {
        for reply in [
            rig.create(body.clone()).await,
            rig.first("PATCH", "", body).await,
        ] {
            assert_eq!(reply.status, 400);
            assert!(text(&reply.json["error"]).contains(cause), "{}", reply.json);
        }
    }
    assert_eq!(rig.first("PATCH", "", json!({})).await.status, 400);

    let update = async |body| {
        let object = rig.first("PATCH", "", body).await.json;
        json!([
            each(&object["deployments"], "id"),
            each(&object["agents"], "id")
        ])
    };
    let both = json!({ "deploymentIds": ["dep_mine"], "agentIds": ["agt_sandbox"] });
    assert_eq!(update(both).await, json!([["dep_mine"], ["agt_sandbox"]]));
    assert_eq!(
        update(json!({ "agentIds": [] })).await,
        json!([["dep_mine"], []])
    );
}

#[tokio::test]
async fn only_an_active_verified_and_routed_subscription_receives() {
    let (rig, endpoint, _) = Rig::subscribed(200).await;
    assert_eq!(rig.extract(), 1);
    let elsewhere = Sample::<LimAi>::new(KIND)
        .set("deploymentId", "dep_second")
        .unwrap();
    for sample in [elsewhere, Sample::new("DOCUMENT_REVIEWED")] {
        assert_eq!(rig.sandbox.emit(sample).unwrap(), 0);
    }
    assert_eq!(rig.act("pause").await.json["isVerified"], true);
    assert_eq!(rig.extract(), 0);
    rig.act("resume").await;
    rig.first("PATCH", "", json!({ "url": endpoint.url })).await;
    assert_eq!(rig.extract(), 1);
    rig.sandbox.settle().await;

    rig.first("PATCH", "", json!({ "url": format!("{}2", endpoint.url) }))
        .await;
    assert_eq!(rig.extract(), 0);
    rig.verify(&endpoint, 200).await;
    assert_eq!(rig.act("rotate-secret").await.json["isVerified"], false);
    assert_eq!(rig.extract(), 0);
    assert_eq!(
        rig.read("/deliveries").await["total"],
        2,
        "challenges are not logged"
    );
}

#[tokio::test]
async fn a_failed_challenge_gets_502_and_leaves_the_flag_alone() {
    let (rig, endpoint, secret) = Rig::subscribed(200).await;
    assert!(endpoint.seen()[0].is_signed::<LimAi>(&secret));
    for (answer, cause) in [(200, "did not echo"), (500, "status 500")] {
        endpoint.answer(answer);
        let reply = rig.act("verify").await;
        assert_eq!((reply.status, &reply.json["success"]), (502, &json!(false)));
        assert!(text(&reply.json["message"]).contains(cause));
    }
    assert_eq!(rig.read("").await["isVerified"], true);
}

#[tokio::test]
async fn a_rotation_during_the_challenge_gets_400() {
    let (rig, gate) = (Rig::start().await, Arc::new(Barrier::new(2)));
    let held = gate.clone();
    let echo = async move |body: Bytes| {
        held.wait().await;
        held.wait().await;
        text(&serde_json::from_slice::<Value>(&body).unwrap()["challenge"])
    };
    rig.create(whole(&serve(Router::new().fallback(echo)).await))
        .await;
    let rotate = async {
        gate.wait().await;
        rig.act("rotate-secret").await;
        gate.wait().await;
    };
    let (reply, ()) = tokio::join!(rig.act("verify"), rotate);
    assert_eq!(reply.status, 400);
    assert!(text(&reply.json["error"]).ends_with("verify again"));
    assert_eq!(rig.read("").await["isVerified"], false);
}

#[tokio::test]
async fn retries_keep_the_url_secret_and_bytes_that_were_enqueued() {
    let (rig, old, secret) = Rig::subscribed(500).await;
    rig.sandbox.advance(DAY).await;
    rig.extract();
    rig.sandbox.settle().await;
    let new = Endpoint::answering(200).await;
    rig.act("rotate-secret").await;
    rig.first("PATCH", "", json!({ "url": new.url })).await;
    rig.sandbox.advance(RETRIES).await;
    old.answer(200);
    assert_eq!(rig.act("retry").await.json["retried"][0]["url"], old.url);
    rig.sandbox.settle().await;

    let attempts = &old.seen()[1..];
    assert_eq!((attempts.len(), new.seen().len()), (6, 0));
    for seen in attempts {
        assert!(seen.is_signed::<LimAi>(&secret) && seen.body == attempts[0].body);
    }
    assert_eq!(
        rig.read("/deliveries").await["deliveries"][0]["status"],
        "success"
    );
}

#[tokio::test]
async fn the_log_and_metrics_count_each_delivery_once() {
    let (rig, endpoint, _) = Rig::subscribed(500).await;
    rig.extract();
    rig.extract();
    rig.sandbox.advance(2 * DAY).await;
    endpoint.answer(200);
    rig.extract();
    rig.sandbox.settle().await;

    let log = rig.read("/deliveries").await;
    assert_eq!(
        each(&log["deliveries"], "status"),
        json!(["success", "dead_lettered", "failed"])
    );
    assert_eq!(log["deliveries"][0].get("errorType"), None);
    let row = &log["deliveries"][2];
    let expected = json!({
        "eventId": row["eventId"], "subscriptionId": "whk_000001", "eventType": KIND,
        "timestamp": row["timestamp"], "url": endpoint.url, "status": "failed", "retryCount": 4,
        "routeFamily": "deployment", "responseCode": 500, "responseBody": "",
        "errorType": "ENDPOINT_ERROR", "durationMs": row["durationMs"].as_u64().unwrap(),
        "deploymentId": Sandbox::DEPLOYMENT, "deploymentName": "Purchase orders",
    });
    let page = json!({ "deliveries": [expected], "total": 1, "limit": 50, "offset": 0 });
    assert_eq!(rig.read("/deliveries?status=failed").await, page);
    assert_eq!(
        rig.read("/deliveries?limit=1&offset=2").await["deliveries"],
        page["deliveries"]
    );
    for rest in [
        "/deliveries?status=lost",
        "/deliveries?limit=0",
        "/metrics?window=1y",
    ] {
        assert_eq!(rig.first("GET", rest, Value::Null).await.status, 400);
    }

    let metrics = rig.read("/metrics?window=7d&bucket=day").await;
    let route = json!([{
        "routeFamily": "deployment", "routeId": Sandbox::DEPLOYMENT, "routeName": "Purchase orders",
        "totalEvents": 3, "successfulEvents": 1, "failedEvents": 2, "pendingEvents": 0,
        "successRate": 33.33,
    }]);
    assert_eq!(
        (&metrics["perRoute"], &metrics["totalEvents"]),
        (&route, &json!(3))
    );
    let series = metrics["series"].as_array().unwrap();
    assert_eq!(series.last().unwrap()["successful"], 1);
    assert!(text(&series[0]["bucket"]).ends_with("T00:00:00.000Z"));
    assert_eq!(rig.read("/metrics?window=24h").await["successRate"], 100);
}

#[tokio::test]
async fn a_requeued_delivery_gets_one_attempt_for_seven_days() {
    let (rig, endpoint, _) = Rig::subscribed(500).await;
    rig.extract();
    rig.sandbox.advance(6 * DAY).await;
    let id = rig.read("/deliveries").await["deliveries"][0]["eventId"].take();
    let retry = async |ids: Value| {
        rig.first("POST", "/retry", json!({ "eventIds": ids }))
            .await
            .json
    };
    assert_eq!(
        retry(json!(["other"])).await["message"],
        "No failed webhook deliveries to retry"
    );
    assert_eq!(retry(json!([id, id])).await["retriedCount"], 1);
    rig.sandbox.advance(7 * DAY + RETRIES).await;
    assert_eq!(endpoint.seen().len(), 1 + 5 + 1);
    let row = rig.read("/deliveries").await["deliveries"][0].take();
    assert_eq!(
        json!([row["status"], row["retryCount"]]),
        json!(["dead_lettered", 5])
    );
    let gone = json!([{ "eventId": id, "url": endpoint.url, "reason": "payload_unavailable" }]);
    assert_eq!(retry(json!([id])).await["skipped"], gone);
}

#[tokio::test]
async fn a_delivery_that_is_already_requeued_is_skipped() {
    let (rig, gate) = (Rig::start().await, Arc::new(tokio::sync::Mutex::new(())));
    let held = gate.clone();
    let echo_or_fail = async move |body: Bytes| {
        let _open = held.lock().await;
        let body: Value = serde_json::from_slice(&body).unwrap();
        let challenge = body["challenge"].as_str().map(str::to_owned);
        challenge.ok_or(axum::http::StatusCode::BAD_GATEWAY)
    };
    rig.create(whole(&serve(Router::new().fallback(echo_or_fail)).await))
        .await;
    rig.act("verify").await;
    rig.extract();
    rig.sandbox.advance(RETRIES).await;
    let _closed = gate.lock().await;
    assert_eq!(rig.act("retry").await.json["retriedCount"], 1);
    assert_eq!(
        rig.act("retry").await.json["skipped"][0]["reason"],
        "already_in_flight"
    );
}

#[tokio::test]
async fn only_the_newest_five_thousand_failures_can_be_retried() {
    let (rig, _endpoint, _) = Rig::subscribed(500).await;
    rig.extract();
    rig.sandbox.advance(RETRIES).await;
    for _ in 0..5_000 {
        rig.extract();
    }
    rig.sandbox.advance(RETRIES).await;
    let reply = rig.act("retry").await.json;
    let oldest = rig.read("/deliveries?offset=5000").await;
    assert_eq!(reply["retriedCount"], 5_000);
    assert_eq!(
        each(&reply["skipped"], "eventId"),
        each(&oldest["deliveries"], "eventId")
    );
}
