//! What every route shares: tokens, faults, and errors in the shape of the API that was called.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::json;
use subtle::ConstantTimeEq;

use super::engine::Engine;
use super::{control, limai, limbo};

pub(super) type Shared = State<Arc<Engine>>;

/// Writes an error in one API's shape.
pub(super) type Refuse = fn(StatusCode, &str) -> Response;

/// An error as LimAI and the control routes give it.
pub(super) struct Plain(pub(super) StatusCode, pub(super) String);

impl Plain {
    pub(super) fn bad_request(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }
}

impl IntoResponse for Plain {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

/// Reads a JSON object, whatever the `Content-Type`. No body reads as `{}`.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Plain> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    match body.trim_ascii() {
        [] => parse(b"{}"),
        body @ [b'{', ..] => serde_json::from_slice(body).map_err(Plain::bad_request),
        _ => Err(Plain::bad_request("The body must be a JSON object")),
    }
}

pub(super) fn router(engine: &Arc<Engine>) -> Router {
    let unknown = async |request: Request| shape(&request)(StatusCode::NOT_FOUND, "No such route");
    Router::new()
        .merge(limbo::routes())
        .merge(limai::routes())
        .merge(control::routes())
        .fallback(unknown)
        .layer(from_fn_with_state(engine.clone(), guard))
        .with_state(engine.clone())
}

fn shape(request: &Request) -> Refuse {
    match request.uri().path().starts_with("/api/v1/webhook-") {
        true => |status, why| limbo::Problem::new(status, why).into_response(),
        false => |status, why| Plain(status, why.to_owned()).into_response(),
    }
}

async fn guard(State(engine): Shared, request: Request, next: Next) -> Response {
    let (refuse, is_api) = (shape(&request), request.uri().path().starts_with("/api/"));
    engine.lock().calls += u64::from(is_api);

    let header = request.headers().get(AUTHORIZATION);
    let token = header
        .and_then(|value| value.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let is = |known: &str| bool::from(token.as_bytes().ct_eq(known.as_bytes()));
    if is(engine.settings.forbidden_token.expose()) {
        return refuse(StatusCode::FORBIDDEN, "This token may not manage webhooks");
    }
    if !is(engine.settings.token.expose()) {
        let refusal = refuse(StatusCode::UNAUTHORIZED, "Missing or unknown bearer token");
        return (
            [(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))],
            refusal,
        )
            .into_response();
    }

    let fault = is_api.then(|| engine.lock().faults.meet()).flatten();
    match fault {
        Some(fault) => fault.spoil(refuse, request, next).await,
        None => next.run(request).await,
    }
}
