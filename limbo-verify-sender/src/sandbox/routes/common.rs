//! What every route shares.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::Error;
use crate::sandbox::engine::Engine;

pub(super) type Shared = State<Arc<Engine>>;

/// An error as LimAI and the control routes give it.
pub(super) struct JsonError(pub(super) StatusCode, pub(super) String);

impl JsonError {
    pub(super) fn bad_request(why: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, why.to_string())
    }
}

impl From<Error> for JsonError {
    fn from(error: Error) -> Self {
        Self::bad_request(error)
    }
}

impl IntoResponse for JsonError {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}

/// Reads a JSON object, whatever the `Content-Type`. No body reads as `{}`.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, JsonError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    match body.trim_ascii() {
        [] => parse(b"{}"),
        body @ [b'{', ..] => serde_json::from_slice(body).map_err(JsonError::bad_request),
        _ => Err(JsonError::bad_request("The body must be a JSON object")),
    }
}
