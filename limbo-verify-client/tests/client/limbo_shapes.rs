//! Each request and answer that Limbo documents, field by field.

use futures_util::TryStreamExt;
use limbo_verify::{Event, Limbo};
use limbo_verify_client::Error;
use limbo_verify_client::limbo::{DeliveryStatus, EndpointUpdate, EventFilter, NewEndpoint};
use serde_json::{Value, json};

use crate::mock::{Mock, TOKEN, endpoint, history_page, reply, sent_event, time};

const JSON_API: &str = "application/vnd.api+json";

fn document(data: Value) -> Value {
    json!({ "jsonapi": { "version": "1.0" }, "data": data })
}

fn with_secret() -> Value {
    let mut endpoint = endpoint();
    endpoint["attributes"]["signing-secret"] = "whsec_c0ffee11".into();
    document(endpoint)
}

#[tokio::test]
async fn an_endpoint_is_read_field_by_field_from_the_list_and_alone() {
    let mock = Mock::always(200, document(json!([endpoint()]))).await;
    let listed = mock.limbo().endpoints().await.unwrap().remove(0);
    let asked = mock.last();
    assert_eq!(asked.route, "GET /api/v1/webhook-endpoints");
    assert_eq!(asked.headers["authorization"], format!("Bearer {TOKEN}"));
    assert_eq!(asked.headers["accept"], JSON_API);

    assert_eq!(listed.id, "31");
    assert_eq!(listed.url, "https://shop.example/in/limbo");
    assert_eq!(
        listed.events,
        ["analytics_report.failed", "delivery.created"]
    );
    assert_eq!(listed.description.as_deref(), Some("Back office"));
    assert!(listed.is_active);
    assert_eq!(listed.disabled_at, None);
    assert_eq!(listed.consecutive_failures, 2);
    assert_eq!(listed.created_at, Some(time("2031-01-05T07:30:00Z")));
    assert_eq!(listed.updated_at, Some(time("2031-02-06T08:45:10.25Z")));

    let mock = Mock::always(200, document(endpoint())).await;
    assert_eq!(mock.limbo().endpoint("31").await.unwrap(), listed);
    assert_eq!(mock.last().route, "GET /api/v1/webhook-endpoints/31");
}

#[tokio::test]
async fn registering_sends_no_id_and_only_the_three_attributes() {
    let mock = Mock::always(201, with_secret()).await;
    let new = NewEndpoint::new("https://shop.example/in/limbo", ["delivery.created"]);
    let issued = mock.limbo().register(&new).await.unwrap();
    assert_eq!(issued.secret.expose(), "whsec_c0ffee11");
    assert!(!format!("{issued:?}").contains("c0ffee"));
    assert_eq!(issued.resource.unwrap().id, "31");

    let mut expected = json!({ "data": { "type": "webhook-endpoints", "attributes": {
        "url": "https://shop.example/in/limbo", "events": ["delivery.created"]
    } } });
    let asked = mock.last();
    assert_eq!(asked.route, "POST /api/v1/webhook-endpoints");
    assert_eq!(asked.headers["content-type"], JSON_API);
    assert_eq!(asked.json(), expected);

    let _ = mock
        .limbo()
        .register(&new.description("Tills"))
        .await
        .unwrap();
    expected["data"]["attributes"]["description"] = "Tills".into();
    assert_eq!(mock.last().json(), expected);
}

#[tokio::test]
async fn an_update_sends_what_is_named_and_null_for_what_is_cleared() {
    let mock = Mock::always(200, document(endpoint())).await;
    let new = EndpointUpdate::new;
    for (update, attributes) in [
        (
            new().events(["webhook.test"]),
            json!({ "events": ["webhook.test"] }),
        ),
        (
            new().url("https://b.example"),
            json!({ "url": "https://b.example" }),
        ),
        (new().description(""), json!({ "description": "" })),
        (new().clear_description(), json!({ "description": null })),
        (new().active(false), json!({ "is-active": false })),
    ] {
        assert_eq!(mock.limbo().update("31", &update).await.unwrap().id, "31");
        let asked = mock.last();
        assert_eq!(asked.route, "PATCH /api/v1/webhook-endpoints/31");
        assert_eq!(asked.headers["content-type"], JSON_API);
        let data = json!({ "type": "webhook-endpoints", "id": "31", "attributes": attributes });
        assert_eq!(asked.json(), json!({ "data": data }));
    }
}

#[tokio::test]
async fn delete_rotate_and_test_send_no_body() {
    let mock = Mock::new(|asked| match asked.route.rsplit('/').next().unwrap() {
        "rotate-secret" => reply(200, with_secret()),
        "test" => reply(202, document(sent_event(0))),
        _ => reply(204, ""),
    });
    let mock = mock.await;
    mock.limbo().delete("31").await.unwrap();
    let issued = mock.limbo().rotate_secret("31").await.unwrap();
    assert_eq!(issued.secret.expose(), "whsec_c0ffee11");
    let event = mock.limbo().send_test("31").await.unwrap();
    assert_eq!((&*event.id, &*event.kind), ("evt_0", "webhook.test"));
    let delivery = &event.deliveries[0];
    assert_eq!(
        (&delivery.status, delivery.attempts),
        (&DeliveryStatus::Pending, 0)
    );
    assert_eq!(
        (delivery.last_response_status, delivery.delivered_at),
        (None, None)
    );

    let routes: Vec<_> = mock.asked().into_iter().map(|asked| asked.route).collect();
    let expected = [
        "DELETE /api/v1/webhook-endpoints/31",
        "POST /api/v1/webhook-endpoints/31/rotate-secret",
        "POST /api/v1/webhook-endpoints/31/test",
    ];
    assert_eq!(routes, expected);
    assert!(mock.asked().iter().all(|asked| asked.body.is_empty()));
}

#[tokio::test]
async fn an_event_is_read_field_by_field_and_its_body_keeps_data_exact() {
    let data = r#"{"delivery":{"id":9007199254740993,"album_id":4,"dsp":{"id":2,"name":"R\u00e1dio\/1"},"type":"update","status":"sent","errors":null,"big":123456789012345678901234567890,"price":1.10}}"#;
    let answer = format!(
        r#"{{"data":{{"type":"webhook-events","id":"evt_9a","attributes":{{"type":"delivery.created",
        "created-at":"2031-03-02T10:00:00.000000Z","data":{data},"deliveries":[{{"endpoint-id":"31",
        "status":"succeeded","attempts":3,"last-response-status":204,
        "delivered-at":"2031-03-02T10:07:00.000000Z"}}]}}}}}}"#
    );
    let mock = Mock::always(200, answer).await;
    let event = mock.limbo().event("evt_9a").await.unwrap();
    assert_eq!(mock.last().route, "GET /api/v1/webhook-events/evt_9a");
    let delivery = &event.deliveries[0];
    assert_eq!(delivery.endpoint_id, "31");
    assert_eq!(delivery.status, DeliveryStatus::Succeeded);
    assert_eq!(
        (delivery.attempts, delivery.last_response_status),
        (3, Some(204))
    );
    assert_eq!(delivery.delivered_at, Some(time("2031-03-02T10:07:00Z")));

    let body = format!(
        r#"{{"id":"evt_9a","type":"delivery.created","created_at":"2031-03-02T10:00:00Z","data":{data}}}"#
    );
    assert_eq!(event.body(), body);
    assert!(
        Event::<Limbo>::from_trusted(event.body())
            .unwrap()
            .is_known()
    );
}

#[tokio::test]
async fn filters_go_in_the_documented_form_and_the_time_of_day_is_applied_here() {
    let events = [sent_event(61), sent_event(60), sent_event(59)];
    let mock = Mock::new(move |asked| reply(200, history_page(asked, &events, 100))).await;
    let filter = EventFilter::new()
        .kind("a&b=c")
        .since(time("2031-03-01T00:01:00Z"));
    let listed: Vec<_> = mock.limbo().events(filter).try_collect().await.unwrap();
    assert_eq!(
        listed.iter().map(|e| &*e.id).collect::<Vec<_>>(),
        ["evt_61", "evt_60"]
    );
    let asked = mock.last();
    assert_eq!(asked.route, "GET /api/v1/webhook-events");
    let query = json!({
        "filter[type]": "a&b=c", "filter[created-at-gte]": "2031-02-28",
        "page[number]": "1", "page[size]": "100"
    });
    assert_eq!(json!(asked.query), query);
}

#[tokio::test]
async fn an_error_keeps_status_code_title_detail_and_pointer() {
    let errors = json!({ "jsonapi": { "version": "1.0" }, "errors": [
        { "status": "422", "title": "Unprocessable Entity", "detail": "No such host.",
          "source": { "pointer": "/data/attributes/url" } },
        { "status": "422", "code": "webhook-endpoint-limit", "title": "Full" }
    ] });
    let mock = Mock::always(422, errors).await;
    let Err(Error::Api(error)) = mock.limbo().send_test("31").await else {
        panic!("expected a refusal");
    };
    assert_eq!(error.status, 422);
    assert_eq!(
        error.problems[0].title.as_deref(),
        Some("Unprocessable Entity")
    );
    assert_eq!(error.problems[0].detail.as_deref(), Some("No such host."));
    assert_eq!(
        error.problems[0].pointer.as_deref(),
        Some("/data/attributes/url")
    );
    assert_eq!(
        error.problems[1].code.as_deref(),
        Some("webhook-endpoint-limit")
    );
    let words = r#"the API answered 422: "No such host." at /data/attributes/url: "Full" [webhook-endpoint-limit]"#;
    assert_eq!(error.to_string(), words);
}

#[tokio::test]
async fn new_fields_and_values_absent_nullables_and_integer_ids_are_taken() {
    let sparse = json!({ "id": 31, "new": [1], "attributes": {
        "url": "https://a.example", "is-active": false, "events": null, "colour": "red"
    } });
    let mock = Mock::always(200, document(sparse)).await;
    let endpoint = mock.limbo().endpoint("31").await.unwrap();
    assert_eq!((&*endpoint.id, endpoint.description), ("31", None));

    let mut event = sent_event(1);
    event["attributes"]["deliveries"] = json!([{ "endpoint-id": 31, "status": "dropped" }]);
    let mock = Mock::always(200, document(event)).await;
    let event = mock.limbo().event("evt_1").await.unwrap();
    assert_eq!(
        event.deliveries[0].status,
        DeliveryStatus::Other("dropped".into())
    );
    assert!(event.is_missed_by("31") && !event.is_missed_by("3"));
}
