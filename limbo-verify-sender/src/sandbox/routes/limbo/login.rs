//! `POST /oauth/token`, the one route that takes no token.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use limbo_verify::Bytes;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::sandbox::engine::Engine;
use crate::sandbox::routes::common::{JsonError, Shared, parse};
use crate::sandbox::secret::matches;
use crate::sandbox::vendors::limbo::{EMAIL, TOKEN_LIFETIME};

pub(crate) fn routes() -> Router<Arc<Engine>> {
    Router::new().route("/oauth/token", post(log_in))
}

async fn log_in(State(engine): Shared, body: Bytes) -> Result<Json<Value>, JsonError> {
    #[derive(Deserialize)]
    struct Login {
        grant_type: String,
        email: String,
        password: String,
    }
    let login: Login = parse(&body).map_err(|_| JsonError::bad_request("invalid_request"))?;
    if login.grant_type != "password" {
        return Err(JsonError::bad_request("unsupported_grant_type"));
    }
    if login.email != EMAIL || !matches(&engine.settings.token, &login.password) {
        return Err(JsonError(
            StatusCode::UNAUTHORIZED,
            "invalid_grant".to_owned(),
        ));
    }
    let token = engine.lock().limbo.tokens.issue(engine.clock.now());
    Ok(Json(json!({
        "token_type": "Bearer",
        "expires_in": TOKEN_LIFETIME.as_secs(),
        "access_token": token.expose(),
    })))
}
