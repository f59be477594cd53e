//! The sandbox over HTTP: tokens, faults, and errors in the shape of the API that was called.

mod common;
mod control;
mod limai;
mod limbo;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};

use self::common::{JsonError, Shared};
use self::limbo::document::Problem;
use super::engine::Engine;
use super::fault::Refuse;
use super::secret::matches;

pub(super) fn router(engine: &Arc<Engine>) -> Router {
    let unknown = async |request: Request| shape(&request)(StatusCode::NOT_FOUND, "No such route");
    Router::new()
        .merge(limbo::routes())
        .merge(limai::routes())
        .merge(control::routes())
        .fallback(unknown)
        .layer(from_fn_with_state(engine.clone(), guard))
        .merge(limbo::login::routes())
        .with_state(engine.clone())
}

fn is_limbos(request: &Request) -> bool {
    request.uri().path().starts_with("/api/v1/webhook-")
}

fn shape(request: &Request) -> Refuse {
    match is_limbos(request) {
        true => |status, why| Problem::new(status, why).into_response(),
        false => |status, why| JsonError(status, why.to_owned()).into_response(),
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
    if matches(&engine.settings.forbidden_token, token) {
        return refuse(StatusCode::FORBIDDEN, "This token may not manage webhooks");
    }
    let logged_in = is_limbos(&request)
        && engine
            .lock()
            .limbo
            .tokens
            .is_valid(token, engine.clock.now());
    if !logged_in && !matches(&engine.settings.token, token) {
        let refusal = refuse(
            StatusCode::UNAUTHORIZED,
            "Missing, unknown or expired bearer token",
        );
        return (
            [(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))],
            refusal,
        )
            .into_response();
    }

    let fault = is_api.then(|| engine.lock().faults.next_call()).flatten();
    match fault {
        Some(fault) => fault.apply(refuse, request, next).await,
        None => next.run(request).await,
    }
}
