//! Each request and answer that LimAI documents, field by field.

use std::time::Duration;

use futures_util::TryStreamExt;
use limbo_verify_client::Error;
use limbo_verify_client::limai::{DeliveryStatus, RouteFamily, Settings, SkipReason};
use serde_json::{Value, json};

use crate::mock::{Mock, TOKEN, log_page, log_row, reply, webhook};

const PATH: &str = "/api/v1/projects/proj_books/webhooks";

#[tokio::test]
async fn a_webhook_keeps_every_field_from_the_list_and_alone() {
    let mock = Mock::always(200, json!({ "webhooks": [webhook()] })).await;
    let listed = mock.limai().webhooks().await.unwrap();
    assert_eq!(json!(listed), json!([webhook()]));
    assert!(!listed[0].is_receiving());
    assert_eq!(mock.last().route, format!("GET {PATH}"));
    assert_eq!(
        mock.last().headers["authorization"],
        format!("Bearer {TOKEN}")
    );

    let mock = Mock::always(200, webhook()).await;
    assert_eq!(mock.limai().webhook("whk_ledger").await.unwrap(), listed[0]);
    assert_eq!(mock.last().route, format!("GET {PATH}/whk_ledger"));
}

#[tokio::test]
async fn create_and_rotate_give_the_secret_apart_from_the_webhook() {
    let mut answer = webhook();
    answer["secretKey"] = "ab".repeat(32).into();
    let mock = Mock::always(201, answer).await;
    let settings = Settings::new()
        .url("https://a.example")
        .events(["DOCUMENT_REVIEWED"]);
    let created = mock
        .limai()
        .create(&settings.deployments(["dep_1"]))
        .await
        .unwrap();
    let asked = mock.last();
    assert_eq!(asked.route, format!("POST {PATH}"));
    assert_eq!(asked.headers["content-type"], "application/json");
    let body = json!({ "url": "https://a.example", "events": ["DOCUMENT_REVIEWED"], "deploymentIds": ["dep_1"] });
    assert_eq!(asked.json(), body);

    let rotated = mock.limai().rotate_secret("whk_ledger").await.unwrap();
    assert_eq!(
        mock.last().route,
        format!("POST {PATH}/whk_ledger/rotate-secret")
    );
    for issued in [created, rotated] {
        assert_eq!(issued.secret.expose(), "ab".repeat(32));
        assert!(!format!("{issued:?}").contains("abab"));
        assert_eq!(json!(issued.resource.unwrap()), webhook());
    }
}

#[tokio::test]
async fn an_update_omits_what_is_left_and_sends_an_empty_list_to_clear() {
    let mock = Mock::always(200, webhook()).await;
    let settings = Settings::new()
        .agents([""; 0])
        .classifiers(["c"])
        .splitters(["s", "t"]);
    mock.limai().update("whk_ledger", &settings).await.unwrap();
    assert_eq!(mock.last().route, format!("PATCH {PATH}/whk_ledger"));
    let body = json!({ "agentIds": [], "classifierIds": ["c"], "splitterIds": ["s", "t"] });
    assert_eq!(mock.last().json(), body);
}

#[tokio::test]
async fn pause_resume_and_delete_use_their_routes() {
    let mock = Mock::always(200, webhook()).await;
    assert_eq!(mock.limai().pause("w").await.unwrap().id, "whk_ledger");
    assert_eq!(mock.last().route, format!("POST {PATH}/w/pause"));
    assert_eq!(mock.limai().resume("w").await.unwrap().id, "whk_ledger");
    assert_eq!(mock.last().route, format!("POST {PATH}/w/resume"));
    let mock = Mock::always(204, "").await;
    mock.limai().delete("w").await.unwrap();
    assert_eq!(mock.last().route, format!("DELETE {PATH}/w"));
}

#[tokio::test]
async fn verify_tells_your_failure_from_a_race_and_from_an_outage() {
    let verify = async |status, body: &str| {
        let mock = Mock::always(status, body).await;
        let result = mock.limai().verify("w").await;
        assert_eq!(mock.asked().len(), 1);
        assert_eq!(mock.last().route, format!("POST {PATH}/w/verify"));
        result
    };
    verify(200, r#"{"success":true,"message":"fine"}"#)
        .await
        .unwrap();
    for status in [502, 200] {
        let failed = verify(status, r#"{"success":false,"message":"got 418"}"#).await;
        assert!(matches!(failed, Err(Error::EndpointFailed(why)) if why == "got 418"));
    }
    let raced = verify(400, r#"{"error":"it changed"}"#).await;
    assert!(matches!(raced, Err(Error::VerifyAgain(why)) if why == "it changed"));
    let gateway = verify(502, "<html>Bad Gateway</html>").await;
    assert_eq!(gateway.unwrap_err().status(), Some(502));
    assert!(matches!(verify(200, "{}").await, Err(Error::Decode(_))));
}

#[tokio::test]
async fn ensuring_verifies_again_after_a_race_and_says_how_long_by_the_vendors_clock() {
    let (mut webhook, mut raced) = (webhook(), false);
    let mock = Mock::new(move |asked| {
        if asked.route.starts_with("GET") {
            return reply(200, &webhook);
        }
        if !std::mem::replace(&mut raced, true) {
            return reply(400, r#"{"error":"it changed"}"#);
        }
        webhook["isVerified"] = true.into();
        webhook["updatedAt"] = "2031-02-06T08:46:40.375Z".into();
        reply(200, r#"{"success":true}"#)
    });
    let client = mock.await.limai();
    let unverified = client.ensure_verified("w").await.unwrap().unwrap();
    assert_eq!(unverified.duration(), Duration::from_secs(90));
    assert_eq!(client.ensure_verified("w").await.unwrap(), None);
}

#[tokio::test]
async fn a_delivery_keeps_every_field() {
    let mock = Mock::new(|asked| reply(200, log_page(asked, &[log_row(1)]))).await;
    let rows = mock.limai().deliveries("w", Some(DeliveryStatus::Failed));
    let rows: Vec<_> = rows.try_collect().await.unwrap();
    let mut expected = log_row(1);
    expected["durationMs"] = 37.0.into();
    assert_eq!(json!(rows), json!([expected]));
    assert_eq!(rows[0].route_family, Some(RouteFamily::Deployment));
    assert!(rows[0].is_failed() && !rows[0].is_delivered());
    assert_eq!(mock.last().route, format!("GET {PATH}/w/deliveries"));
    let query = json!({ "status": "failed", "limit": "50", "offset": "0" });
    assert_eq!(json!(mock.last().query), query);
}

#[tokio::test]
async fn omitted_fields_new_values_drafts_and_half_characters_are_taken() {
    let page = r#"{"total":1,"deliveries":[{"eventId":"e","eventType":"NEW","status":"held","new":{},
        "timestamp":"2031-03-01T01:00:00+01:00","routeFamily":"robot","responseBody":"cut \ud83d"}]}"#;
    let mock = Mock::always(200, page).await;
    let row = mock
        .limai()
        .deliveries("w", None)
        .try_next()
        .await
        .unwrap()
        .unwrap();
    assert_eq!(row.status.as_str(), "held");
    assert_eq!(row.route_family, Some(RouteFamily::Other("robot".into())));
    assert!(!row.is_failed() && !row.is_delivered());
    assert!(row.response_body.unwrap().starts_with("cut \u{fffd}"));

    let draft = json!({ "id": "w", "url": null, "isActive": false, "isVerified": false });
    let mock = Mock::always(200, draft).await;
    assert_eq!(mock.limai().webhook("w").await.unwrap().url, None);
}

#[tokio::test]
async fn metrics_keep_every_field() {
    let mut answer = json!({
        "organizationId": "org_firm", "totalEvents": 8, "successfulEvents": 5, "failedEvents": 2,
        "pendingEvents": 1, "successRate": 62.5, "averageResponseTime": 31.25,
        "perRoute": [{
            "routeFamily": "splitter", "routeId": "spl_1", "routeName": "Bundles", "totalEvents": 4,
            "successfulEvents": 3, "failedEvents": 1, "pendingEvents": 0, "successRate": 75
        }],
        "series": [{ "bucket": "2031-03-01T00:00:00Z", "successful": 5, "failed": 2, "pending": 1 }],
        "window": "7d", "bucket": "day"
    });
    let mock = Mock::always(200, &answer).await;
    let metrics = mock
        .limai()
        .metrics("w", Some("7d"), Some("day"))
        .await
        .unwrap();
    answer["perRoute"][0]["successRate"] = 75.0.into();
    assert_eq!(json!(metrics), answer);
    assert_eq!(mock.last().route, format!("GET {PATH}/w/metrics"));
    assert_eq!(
        json!(mock.last().query),
        json!({ "window": "7d", "bucket": "day" })
    );
}

#[tokio::test]
async fn a_retry_keeps_both_lists_and_an_empty_one_is_never_sent() {
    let answer: Value = json!({
        "retriedCount": 1,
        "retried": [{ "eventId": "a", "url": "https://a.example" }],
        "skipped": [{ "eventId": "b", "url": "https://b.example", "reason": "payload_unavailable" }],
        "message": "half"
    });
    let mock = Mock::always(200, &answer).await;
    assert_eq!(
        mock.limai()
            .retry("w", &[""; 0])
            .await
            .unwrap()
            .retried_count,
        0
    );
    assert!(mock.asked().is_empty());

    let retry = mock.limai().retry("w", &["a", "b"]).await.unwrap();
    assert_eq!(json!(retry), answer);
    assert_eq!(
        retry.skipped[0].reason,
        Some(SkipReason::PayloadUnavailable)
    );
    assert_eq!(mock.last().route, format!("POST {PATH}/w/retry"));
    assert_eq!(mock.last().json(), json!({ "eventIds": ["a", "b"] }));
}
