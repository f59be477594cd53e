//! The sandbox's own routes: over HTTP, what `Sandbox`'s methods do.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use limbo_verify::{Bytes, Labyrinthe, LimAi, Limbo, Secret};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::common::{JsonError, Shared, parse};
use crate::sandbox::engine::Engine;
use crate::sandbox::fault::Fault;
use crate::{Sample, Vendor, near_miss};

const MAX_COUNT: usize = 100_000;
const MAX_BYTES: usize = 256 << 20;

pub(super) fn routes() -> Router<Arc<Engine>> {
    Router::new()
        .route("/sandbox", get(status))
        .route("/sandbox/limbo/events", post(emit::<Limbo>))
        .route("/sandbox/labyrinthe/events", post(emit::<Labyrinthe>))
        .route("/sandbox/limai/events", post(emit::<LimAi>))
        .route("/sandbox/labyrinthe/endpoints", post(register))
        .route("/sandbox/advance", post(advance))
        .route("/sandbox/settle", post(settle))
        .route("/sandbox/faults", post(inject))
}

async fn status(State(engine): Shared) -> Json<Value> {
    let calls = engine.lock().calls;
    Json(json!({ "now": engine.clock.now(), "pending": engine.pending(), "calls": calls }))
}

async fn emit<P: Vendor>(State(engine): Shared, body: Bytes) -> Result<Json<Value>, JsonError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Emit {
        r#type: Option<String>,
        body: Option<Box<RawValue>>,
        #[serde(default)]
        set: Map<String, Value>,
        #[serde(default)]
        add: Map<String, Value>,
        count: Option<usize>,
    }
    let request: Emit = parse(&body)?;
    let mut sample = match (request.r#type, request.body) {
        (Some(kind), None) => match near_miss::of_type::<P>(&kind) {
            None => Sample::<P>::new(&kind),
            Some(known) => {
                return Err(JsonError::bad_request(format!(
                    r#"There is no type {kind:?}: did you mean {known:?}? If not, give a "body""#
                )));
            }
        },
        (None, Some(body)) => Sample::from_body(body.get().to_owned()),
        _ => return Err(JsonError::bad_request(r#"Give either "type" or "body""#)),
    };
    if request.set.len() + request.add.len() > 100 {
        return Err(JsonError::bad_request(
            r#""set" and "add" hold at most 100 fields"#,
        ));
    }
    for (path, value) in request.add {
        sample = sample.add(&path, value)?;
    }
    for (path, value) in request.set {
        sample = sample.set(&path, value)?;
    }
    let count = request.count.unwrap_or(1);
    if count > MAX_COUNT || count * sample.body().len() > MAX_BYTES {
        let limit = format!("One call emits at most {MAX_COUNT} events and {MAX_BYTES} bytes");
        return Err(JsonError::bad_request(limit));
    }
    let (mut ids, mut deliveries) = (Vec::new(), 0);
    for _ in 0..count {
        ids.push(sample.id().to_owned());
        deliveries += engine.emit(sample.clone())?;
        sample = sample.with_id(&P::new_id(engine.clock.now()))?;
        tokio::task::consume_budget().await;
    }
    Ok(Json(json!({ "ids": ids, "deliveries": deliveries })))
}

async fn register(State(engine): Shared, body: Bytes) -> Result<StatusCode, JsonError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Endpoint {
        url: String,
        secret: String,
    }
    let Endpoint { url, secret } = parse(&body)?;
    engine.register_labyrinthe(&url, Secret::new(secret).map_err(JsonError::bad_request)?)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn advance(engine: Shared, body: Bytes) -> Result<Json<Value>, JsonError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Advance {
        seconds: u32,
    }
    let Advance { seconds } = parse(&body)?;
    engine.advance(Duration::from_secs(seconds.into())).await;
    Ok(status(engine).await)
}

async fn settle(engine: Shared) -> Json<Value> {
    engine.advance(Duration::ZERO).await;
    status(engine).await
}

async fn inject(State(engine): Shared, body: Bytes) -> Result<StatusCode, JsonError> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Inject {
        status: Option<u16>,
        #[serde(default)]
        cut_off: bool,
        retry_after: Option<u64>,
        body: Option<String>,
        times: Option<u64>,
        #[serde(default)]
        after: u64,
    }
    let request: Inject = parse(&body)?;
    let mut fault = match (request.status, request.cut_off) {
        (Some(status @ 200..600), false) => Fault::status(status),
        (None, true) => Fault::cut_off(),
        _ => {
            return Err(JsonError::bad_request(
                r#"Give either a "status" from 200 to 599 or "cut_off""#,
            ));
        }
    };
    if let Some(seconds) = request.retry_after {
        fault = fault.retry_after(seconds);
    }
    if let Some(body) = request.body {
        fault = fault.body(body);
    }
    let fault = fault.times(request.times.unwrap_or(1)).after(request.after);
    engine.lock().faults.push(fault);
    Ok(StatusCode::NO_CONTENT)
}
