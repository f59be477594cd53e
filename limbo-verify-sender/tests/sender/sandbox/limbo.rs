use std::collections::HashSet;
use std::time::Duration;

use limbo_verify::{Limbo, Secret};
use limbo_verify_sender::Sample;
use limbo_verify_sender::sandbox::Sandbox;
use serde_json::{Value, json};

use super::{DAY, Reply, Rig, each, secret_in, send, text};
use crate::endpoint::{Endpoint, dead_port};

const ENDPOINTS: &str = "/api/v1/webhook-endpoints";
const KIND: &str = "delivery.created";

impl Rig {
    pub(super) async fn register(&self, attributes: Value) -> Reply {
        let data = json!({ "type": "webhook-endpoints", "attributes": attributes });
        self.call(&format!("POST {ENDPOINTS}"), json!({ "data": data }))
            .await
    }

    pub(super) async fn endpoint(&self, url: &str) -> Secret {
        let events = [KIND, "album.status_changed"];
        let reply = self.register(json!({ "url": url, "events": events })).await;
        secret_in(&reply.json["data"]["attributes"]["signing-secret"])
    }

    async fn patch(&self, attributes: Value) -> Reply {
        let data = json!({ "type": "webhook-endpoints", "id": "1", "attributes": attributes });
        self.call(&format!("PATCH {ENDPOINTS}/1"), json!({ "data": data }))
            .await
    }

    async fn attributes(&self) -> Value {
        self.bare(&format!("GET {ENDPOINTS}/1")).await.json["data"]["attributes"].take()
    }

    fn happen(&self, kind: &str) -> String {
        let sample = Sample::<Limbo>::new(kind);
        self.sandbox.emit(sample.clone()).unwrap();
        sample.id().to_owned()
    }

    async fn history(&self, query: &str) -> Reply {
        self.bare(&format!("GET /api/v1/webhook-events{query}"))
            .await
    }

    async fn delivery(&self, id: &str) -> Value {
        self.history(&format!("/{id}")).await.json["data"]["attributes"]["deliveries"][0].take()
    }
}

#[tokio::test]
async fn an_endpoint_shows_its_secret_on_create_and_rotate_alone() {
    let rig = Rig::start().await;
    let url = "http://localhost:1";
    let mut reply = rig
        .register(json!({ "url": url, "events": [KIND], "description": "Staging" }))
        .await;
    let link = format!("{}/webhook-endpoints/1", rig.sandbox.base_url());
    assert_eq!(reply.status, 201);
    assert_eq!(reply.headers["location"], link);
    assert_eq!(reply.headers["content-type"], "application/vnd.api+json");
    let attributes = reply.json["data"]["attributes"].as_object_mut().unwrap();
    let secret = text(&attributes.remove("signing-secret").unwrap());
    assert_eq!(secret.strip_prefix("whsec_").unwrap().len(), 64);
    let time = text(&attributes["created-at"]);
    assert!(time.ends_with(".000000Z"));
    let resource = json!({
        "type": "webhook-endpoints", "id": "1", "links": { "self": link },
        "attributes": {
            "url": url, "events": [KIND], "description": "Staging", "is-active": true,
            "disabled-at": null, "consecutive-failures": 0, "created-at": time, "updated-at": time,
        },
    });
    assert_eq!(
        reply.json,
        json!({ "jsonapi": { "version": "1.0" }, "data": resource })
    );
    assert_eq!(
        rig.bare(&format!("GET {ENDPOINTS}")).await.json["data"],
        json!([resource])
    );

    let patched = rig.patch(json!({ "description": null })).await.json;
    let attributes = &patched["data"]["attributes"];
    assert_eq!(
        (&attributes["description"], &attributes["events"]),
        (&json!(null), &json!([KIND]))
    );
    assert!(!patched.to_string().contains("whsec_"));
}

#[tokio::test]
async fn five_endpoints_are_the_limit_and_deleting_frees_a_place() {
    let rig = Rig::start().await;
    let register = || rig.register(json!({ "url": "http://localhost:1", "events": [KIND] }));
    for _ in 0..5 {
        assert_eq!(register().await.status, 201);
    }
    let reply = register().await;
    assert_eq!(reply.status, 422);
    assert_eq!(reply.json["errors"][0]["code"], "webhook-endpoint-limit");
    assert_eq!(rig.bare(&format!("DELETE {ENDPOINTS}/2")).await.status, 204);
    for line in [
        "GET */2",
        "PATCH */2",
        "DELETE */2",
        "POST */2/test",
        "POST */x/rotate-secret",
    ] {
        assert_eq!(
            rig.bare(&line.replace('*', ENDPOINTS)).await.status,
            404,
            "{line}"
        );
    }
    assert_eq!(register().await.json["data"]["id"], "6");
}

#[tokio::test]
async fn bad_attributes_get_422_and_change_nothing() {
    let rig = Rig::start().await;
    let url = "http://localhost:1";
    for (attributes, name) in [
        (json!({ "events": [KIND] }), "url"),
        (json!({ "url": url }), "events"),
        (json!({ "url": url, "events": [] }), "events"),
        (
            json!({ "url": url, "events": ["delivery.create"] }),
            "events",
        ),
        (
            json!({ "url": url, "events": [KIND], "is-active": true }),
            "is-active",
        ),
        (
            json!({ "url": url, "events": [KIND], "signing-secret": "x" }),
            "signing-secret",
        ),
        (json!({ "url": url, "events": [KIND], "a/b": 1 }), "a~1b"),
    ] {
        let reply = rig.register(attributes).await;
        assert_eq!(reply.status, 422);
        assert_eq!(
            reply.json["errors"][0]["source"]["pointer"],
            format!("/data/attributes/{name}")
        );
    }
    rig.endpoint(url).await;
    let before = rig.attributes().await;
    assert_eq!(
        rig.patch(json!({ "description": "x", "url": "nowhere" }))
            .await
            .status,
        422
    );
    assert_eq!(
        rig.patch(json!({ "consecutive-failures": 0 })).await.status,
        422
    );
    assert_eq!(rig.attributes().await, before);
}

#[tokio::test]
async fn a_wrong_id_or_type_is_a_conflict() {
    let rig = Rig::start().await;
    rig.endpoint("http://localhost:1").await;
    for (line, data, status) in [
        ("POST *", json!({ "type": "albums" }), 409),
        (
            "POST *",
            json!({ "type": "webhook-endpoints", "id": "9" }),
            409,
        ),
        (
            "PATCH */1",
            json!({ "type": "webhook-endpoints", "id": "9" }),
            409,
        ),
        ("PATCH */1", json!({ "type": "webhook-endpoints" }), 400),
        ("POST *", json!(3), 400),
    ] {
        let reply = rig
            .call(&line.replace('*', ENDPOINTS), json!({ "data": data }))
            .await;
        assert_eq!(reply.status, status, "{line} {data}");
    }
    assert_eq!(
        send(rig.authorised(&format!("POST {ENDPOINTS}")).body("{}"))
            .await
            .status,
        415
    );
}

#[tokio::test]
async fn a_test_event_goes_to_one_active_endpoint() {
    let (rig, endpoint) = (Rig::start().await, Endpoint::answering(204).await);
    let secret = rig.endpoint(&endpoint.url).await;
    rig.endpoint(&endpoint.url).await;
    let test = format!("POST {ENDPOINTS}/1/test");
    let reply = rig.bare(&test).await;
    let attributes = &reply.json["data"]["attributes"];
    assert_eq!(
        (reply.status, &attributes["data"]["webhook_endpoint"]["id"]),
        (202, &json!(1))
    );
    let pending = json!([{
        "endpoint-id": "1", "status": "pending", "attempts": 0,
        "last-response-status": null, "delivered-at": null,
    }]);
    assert_eq!(attributes["deliveries"], pending);

    rig.sandbox.settle().await;
    let [seen] = &endpoint.seen()[..] else {
        panic!("expected one delivery")
    };
    assert!(seen.is_signed::<Limbo>(&secret));
    assert_eq!(
        text(&attributes["created-at"]).replace(".000000", ""),
        seen.json()["created_at"]
    );
    let delivery = rig.delivery(&text(&seen.json()["id"])).await;
    assert_eq!(
        (&delivery["status"], &delivery["last-response-status"]),
        (&json!("succeeded"), &json!(204))
    );
    assert!(delivery["delivered-at"].is_string());

    rig.patch(json!({ "is-active": false })).await;
    let reply = rig.bare(&test).await;
    assert_eq!(reply.status, 409);
    assert_eq!(reply.json["errors"][0]["code"], "webhook-endpoint-disabled");
}

#[tokio::test]
async fn a_retry_takes_the_new_secret_and_url_and_verifies_on_the_real_clock() {
    let (rig, old, new) = (
        Rig::start().await,
        Endpoint::answering(500).await,
        Endpoint::answering(200).await,
    );
    rig.endpoint(&old.url).await;
    rig.happen(KIND);
    rig.sandbox.advance(DAY).await;
    let rotated = rig
        .bare(&format!("POST {ENDPOINTS}/1/rotate-secret"))
        .await
        .json;
    rig.patch(json!({ "url": new.url })).await;
    rig.sandbox.advance(2 * DAY).await;
    let secret = secret_in(&rotated["data"]["attributes"]["signing-secret"]);
    assert!(!old.seen()[0].is_signed::<Limbo>(&secret));
    assert!(new.seen()[0].is_signed::<Limbo>(&secret));
}

#[tokio::test]
async fn five_failed_deliveries_in_a_row_disable_the_endpoint() {
    let (rig, endpoint) = (Rig::start().await, Endpoint::answering(500).await);
    rig.endpoint(&endpoint.url).await;
    let fail = async |count| {
        endpoint.answer(500);
        let ids: Vec<_> = (0..count).map(|_| rig.happen(KIND)).collect();
        rig.sandbox.advance(5 * DAY).await;
        assert_eq!(rig.delivery(&ids[0]).await["attempts"], 10);
        let attributes = rig.attributes().await;
        json!([attributes["consecutive-failures"], attributes["is-active"]])
    };
    assert_eq!(fail(4).await, json!([4, true]));
    endpoint.answer(200);
    rig.happen(KIND);
    rig.sandbox.settle().await;
    assert_eq!(fail(4).await, json!([4, true]));

    rig.happen(KIND);
    rig.sandbox.advance(2 * DAY).await;
    let dropped = rig.happen(KIND);
    rig.sandbox.advance(5 * DAY).await;
    let attributes = rig.attributes().await;
    assert!(attributes["is-active"] == false && attributes["disabled-at"].is_string());
    let delivery = rig.delivery(&dropped).await;
    assert!(delivery["status"] == "failed" && delivery["attempts"].as_u64() < Some(10));
    let unaddressed = rig.happen(KIND);
    assert_eq!(rig.history(&format!("/{unaddressed}")).await.status, 404);

    rig.patch(json!({ "is-active": true })).await;
    assert_eq!(rig.attributes().await["disabled-at"], json!(null));
    assert_eq!(fail(1).await, json!([1, true]));
}

#[tokio::test]
async fn deleting_an_endpoint_stops_its_retries_and_hides_its_history() {
    let (rig, endpoint) = (Rig::start().await, Endpoint::answering(500).await);
    rig.endpoint(&endpoint.url).await;
    rig.happen(KIND);
    rig.endpoint(&endpoint.url).await;
    let shared = rig.happen(KIND);
    rig.sandbox.settle().await;
    rig.bare(&format!("DELETE {ENDPOINTS}/1")).await;
    assert_eq!(rig.sandbox.pending(), 1);
    rig.sandbox.advance(5 * DAY).await;
    assert_eq!(endpoint.seen().len(), 3 + 9);
    assert_eq!(
        each(&rig.history("").await.json["data"], "id"),
        json!([shared])
    );
    assert_eq!(rig.delivery(&shared).await["endpoint-id"], "2");
}

#[tokio::test]
async fn events_go_by_subscription_and_unknown_types_go_to_all() {
    let (rig, endpoint) = (Rig::start().await, Endpoint::answering(200).await);
    rig.endpoint(&endpoint.url).await;
    let emit = |kind| rig.sandbox.emit(Sample::<Limbo>::new(kind)).unwrap();
    assert_eq!(
        [KIND, "analytics_report.failed", "label.renamed"].map(emit),
        [1, 0, 1]
    );
    let sample = Sample::<Limbo>::new(KIND);
    rig.sandbox.emit(sample.clone()).unwrap();
    assert!(rig.sandbox.emit(sample).is_err());
}

#[tokio::test]
async fn history_is_filtered_paged_and_kept_for_thirty_days() {
    let start = "2031-03-01T12:00:00Z".parse().unwrap();
    let rig = Rig::with(Sandbox::builder().starting_at(start)).await;
    rig.endpoint(&Endpoint::answering(200).await.url).await;
    let mut ids = Vec::new();
    for kind in [KIND, KIND, "album.status_changed", KIND, KIND] {
        ids.push(rig.happen(kind));
        rig.sandbox.advance(DAY).await;
    }
    let query = "?filter[type]=delivery.created&filter[created-at-gte]=2031-03-02&page[size]=2";
    let first = rig.history(query).await.json;
    assert_eq!(each(&first["data"], "id"), json!([ids[4], ids[3]]));
    let page =
        json!({ "currentPage": 1, "from": 1, "lastPage": 2, "perPage": 2, "to": 2, "total": 3 });
    assert_eq!(first["meta"]["page"], page);
    let next = text(&first["links"]["next"]);
    let second = rig.history(&next[next.find('?').unwrap()..]).await.json;
    assert_eq!(each(&second["data"], "id"), json!([ids[1]]));
    assert_eq!(second["links"].get("next"), None);

    let total = async |query: &str| rig.history(query).await.json["meta"]["page"]["total"].take();
    assert_eq!(
        total("?filter[created-at-gte]=2031-03-04T15:00:00%2B04:00").await,
        2
    );
    let beyond = rig
        .history(&format!("?page[number]={}", usize::MAX))
        .await
        .json;
    assert_eq!(beyond["data"], json!([]));
    for query in [
        "filter[status]=failed",
        "filter[type]=x",
        "filter[created-at-gte]=soon",
        "page[size]=0",
    ] {
        assert_eq!(
            rig.history(&format!("?{query}")).await.status,
            422,
            "{query}"
        );
    }

    rig.sandbox
        .advance(26 * DAY + Duration::from_hours(1))
        .await;
    assert_eq!(
        (
            total("").await,
            total("?filter[type]=delivery.created").await
        ),
        (json!(3), json!(2))
    );
    assert_eq!(rig.history(&format!("/{}", ids[1])).await.status, 404);
}

#[tokio::test]
async fn a_history_of_a_hundred_thousand_events_is_paged_to_its_end() {
    let (rig, (_port, url)) = (Rig::start().await, dead_port());
    rig.endpoint(&url).await;
    for number in 0..100_000 {
        let body = format!(r#"{{"id":"evt_{number}","type":"{KIND}"}}"#);
        rig.sandbox.emit_missed(Sample::from_body(body)).unwrap();
    }
    assert_eq!(rig.sandbox.pending(), 0);
    assert_eq!(rig.delivery("evt_0").await["status"], "failed");
    let mut ids = HashSet::new();
    for number in [1, 500, 1_000] {
        let filters = format!("filter[type]={KIND}&filter[created-at-gte]=2020-01-01");
        let page = rig
            .history(&format!("?{filters}&page[size]=500&page[number]={number}"))
            .await
            .json;
        assert_eq!(page["meta"]["page"]["lastPage"], 1_000);
        assert_eq!(
            page["data"][99]["id"],
            format!("evt_{}", 100_000 - 100 * number)
        );
        ids.extend(
            page["data"]
                .as_array()
                .unwrap()
                .iter()
                .map(|event| text(&event["id"])),
        );
    }
    assert_eq!(ids.len(), 300);
}
