//! A server that answers as a test tells it to, and remembers what it was asked.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use limbo_verify::Timestamp;
use limbo_verify_client::{Api, ApiToken, limai, limbo};
use serde_json::{Value, json};

pub(crate) const TOKEN: &str = "tok_5e1d77c0aa";

#[derive(Clone, Debug)]
pub(crate) struct Asked {
    /// The method and the path, as sent.
    pub(crate) route: String,
    pub(crate) query: HashMap<String, String>,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Asked {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    pub(crate) fn number(&self, parameter: &str) -> usize {
        self.query[parameter].parse().unwrap()
    }
}

pub(crate) struct Mock {
    pub(crate) origin: String,
    asked: Arc<Mutex<Vec<Asked>>>,
}

impl Mock {
    pub(crate) async fn new(answer: impl FnMut(&Asked) -> Response + Send + 'static) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (answer, asked) = (
            Arc::new(Mutex::new(answer)),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let log = asked.clone();
        let route = move |method: Method, uri: Uri, headers, body| async move {
            let query = url::form_urlencoded::parse(uri.query().unwrap_or("").as_bytes());
            let asked = Asked {
                route: format!("{method} {}", uri.path()),
                query: query.into_owned().collect(),
                headers,
                body,
            };
            log.lock().unwrap().push(asked.clone());
            answer.lock().unwrap()(&asked)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(route)).into_future());
        Self { origin, asked }
    }

    pub(crate) async fn always(status: u16, body: impl ToString) -> Self {
        let body = body.to_string();
        Self::new(move |_| reply(status, &body)).await
    }

    pub(crate) fn api(&self) -> Api {
        let token = ApiToken::new(TOKEN).unwrap();
        Api::new(&format!("{}/api/v1", self.origin), token).unwrap()
    }

    pub(crate) fn limbo(&self) -> limbo::Client {
        let now = limbo_verify::Clock::fixed(time("2031-03-20T00:00:00Z"));
        limbo::Client::new(self.api().retries(1)).clock(now)
    }

    pub(crate) fn limai(&self) -> limai::Client {
        limai::Client::new(self.api().retries(1), "proj_books")
    }

    pub(crate) fn asked(&self) -> Vec<Asked> {
        self.asked.lock().unwrap().clone()
    }

    pub(crate) fn last(&self) -> Asked {
        self.asked().pop().unwrap()
    }
}

pub(crate) fn reply(status: u16, body: impl ToString) -> Response {
    (StatusCode::from_u16(status).unwrap(), body.to_string()).into_response()
}

/// A 200 whose connection breaks after `start`.
pub(crate) fn cut_off(start: &str) -> Response {
    let broken = async {
        tokio::task::yield_now().await;
        tokio::time::sleep(Duration::from_millis(50)).await;
        Err(std::io::Error::other("cut"))
    };
    let chunks = stream::iter([Ok(start.to_owned())]).chain(stream::once(broken));
    Body::from_stream(chunks).into_response()
}

pub(crate) fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

pub(crate) fn endpoint() -> Value {
    json!({
        "type": "webhook-endpoints",
        "id": "31",
        "attributes": {
            "url": "https://shop.example/in/limbo",
            "events": ["analytics_report.failed", "delivery.created"],
            "description": "Back office",
            "is-active": true,
            "disabled-at": null,
            "consecutive-failures": 2,
            "created-at": "2031-01-05T07:30:00.000000Z",
            "updated-at": "2031-02-06T08:45:10.250000Z"
        },
        "links": { "self": "https://limbo.example/api/v1/webhook-endpoints/31" }
    })
}

/// Event `n` of Limbo's history, `n` seconds into March 2031, pending at endpoint 31.
pub(crate) fn sent_event(n: u64) -> Value {
    json!({
        "type": "webhook-events",
        "id": format!("evt_{n}"),
        "attributes": {
            "type": "webhook.test",
            "created-at": time("2031-03-01T00:00:00Z").checked_add(Duration::from_secs(n)).unwrap(),
            "data": { "webhook_endpoint": { "id": 31 }, "message": "hello" },
            "deliveries": [{
                "endpoint-id": "31",
                "status": "pending",
                "attempts": 0,
                "last-response-status": null,
                "delivered-at": null
            }]
        },
        "links": { "self": "https://limbo.example/api/v1/webhook-events/x" }
    })
}

/// The page of `events` that was asked for, no larger than `largest`.
pub(crate) fn history_page(asked: &Asked, events: &[Value], largest: usize) -> Value {
    let (number, size) = (
        asked.number("page[number]"),
        asked.number("page[size]").min(largest),
    );
    let data: Vec<_> = events.iter().skip((number - 1) * size).take(size).collect();
    let from = (!data.is_empty()).then_some((number - 1) * size + 1);
    json!({
        "jsonapi": { "version": "1.0" },
        "meta": { "page": {
            "currentPage": number,
            "from": from,
            "lastPage": events.len().div_ceil(size).max(1),
            "perPage": size,
            "to": from.map(|from| from + data.len() - 1),
            "total": events.len()
        } },
        "data": data
    })
}

pub(crate) fn webhook() -> Value {
    json!({
        "id": "whk_ledger",
        "projectId": "proj_books",
        "url": "https://shop.example/in/limai",
        "events": ["DOCUMENT_REVIEWED", "DOCUMENT_VALIDATED"],
        "isActive": true,
        "isVerified": false,
        "createdAt": "2031-01-05T07:30:00.125Z",
        "updatedAt": "2031-02-06T08:45:10.375Z",
        "deployments": [{ "id": "dep_payslips", "name": "Payslips", "type": "PRODUCTION" }],
        "agents": [],
        "classifiers": [{ "id": "cls_post", "name": "Post room" }],
        "splitters": []
    })
}

/// Row `n` of LimAI's log, failed.
pub(crate) fn log_row(n: u64) -> Value {
    json!({
        "eventId": format!("evt_{n}"),
        "subscriptionId": "whk_ledger",
        "eventType": "DOCUMENT_REVIEWED",
        "timestamp": time("2031-03-01T00:00:00Z").checked_add(Duration::from_secs(n)).unwrap(),
        "url": "https://shop.example/in/limai",
        "status": "failed",
        "retryCount": 4,
        "routeFamily": "deployment",
        "responseCode": 503,
        "responseBody": "down for repairs",
        "errorType": "ENDPOINT_ERROR",
        "durationMs": 37,
        "deploymentId": "dep_payslips",
        "deploymentName": "Payslips"
    })
}

pub(crate) fn log_page(asked: &Asked, rows: &[Value]) -> Value {
    let (limit, offset) = (asked.number("limit"), asked.number("offset"));
    let wanted = |row: &&Value| {
        asked
            .query
            .get("status")
            .is_none_or(|s| row["status"] == **s)
    };
    let rows: Vec<_> = rows.iter().filter(wanted).collect();
    let page: Vec<_> = rows.iter().skip(offset).take(limit).collect();
    json!({ "deliveries": page, "total": rows.len(), "limit": limit, "offset": offset })
}
