//! JSON:API, as far as Limbo's routes use it.

use std::convert::Infallible;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::{CONTENT_TYPE, HOST};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use limbo_verify::Timestamp;
use serde_json::{Map, Value, json};

const MEDIA_TYPE: &str = "application/vnd.api+json";

/// The API's base URL, as the caller reached it.
pub(super) struct Base(pub(super) String);

impl<S: Sync> FromRequestParts<S> for Base {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let host = parts.headers.get(HOST).and_then(|host| host.to_str().ok());
        Ok(Self(format!(
            "http://{}/api/v1",
            host.unwrap_or("localhost")
        )))
    }
}

/// An answer's top-level members, less `jsonapi`.
pub(super) struct Document(pub(super) Value);

impl Document {
    pub(super) fn of(data: impl Into<Value>) -> Self {
        Self(Value::from_iter([("data", data)]))
    }
}

impl IntoResponse for Document {
    fn into_response(mut self) -> Response {
        self.0["jsonapi"] = json!({ "version": "1.0" });
        ([(CONTENT_TYPE, MEDIA_TYPE)], Json(self.0)).into_response()
    }
}

/// An error object.
pub(crate) struct Problem(StatusCode, Value);

impl Problem {
    pub(crate) fn new(status: StatusCode, detail: &str) -> Self {
        let title = status.canonical_reason().unwrap_or("Error");
        let error = json!({ "status": status.as_str(), "title": title, "detail": detail });
        Self(status, error)
    }

    pub(super) fn not_found() -> Self {
        Self::new(StatusCode::NOT_FOUND, "There is no such resource.")
    }

    pub(super) fn invalid(detail: &str) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub(super) fn attribute(name: &str, detail: &str) -> Self {
        let name = name.replace('~', "~0").replace('/', "~1");
        Self::invalid(detail).at("pointer", &format!("/data/attributes/{name}"))
    }

    pub(super) fn code(mut self, code: &str) -> Self {
        self.1["code"] = code.into();
        self
    }

    pub(super) fn at(mut self, kind: &str, place: &str) -> Self {
        self.1["source"] = json!({ kind: place });
        self
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Document(json!({ "errors": [self.1] }))).into_response()
    }
}

/// The attributes of a request to create an endpoint, or to update the one with `id`.
pub(super) fn attributes(
    headers: &HeaderMap,
    body: &[u8],
    id: Option<&str>,
) -> Result<Map<String, Value>, Problem> {
    let media_type = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    if !media_type.is_some_and(|found| found.eq_ignore_ascii_case(MEDIA_TYPE)) {
        let detail = format!("Content-Type must be {MEDIA_TYPE}.");
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, &detail));
    }
    let malformed = |detail: &str| Problem::new(StatusCode::BAD_REQUEST, detail);
    let conflict = |detail, place| Problem::new(StatusCode::CONFLICT, detail).at("pointer", place);
    let document: Value = serde_json::from_slice(body)
        .map_err(|error| malformed(&format!("The body is not JSON: {error}.")))?;
    let data = &document["data"];
    match data["type"].as_str() {
        Some("webhook-endpoints") => {}
        Some(_) => {
            return Err(conflict(
                "The type must be webhook-endpoints.",
                "/data/type",
            ));
        }
        None => return Err(malformed("data.type is required.")),
    }
    match (id, &data["id"]) {
        (None, Value::Null) => {}
        (None, _) => return Err(conflict("The server chooses the id.", "/data/id")),
        (Some(id), Value::String(found)) if found == id => {}
        (_, Value::String(_)) => return Err(conflict("The id is not the path's.", "/data/id")),
        _ => return Err(malformed("data.id is required, as a string.")),
    }
    match &data["attributes"] {
        Value::Object(attributes) => Ok(attributes.clone()),
        Value::Null => Ok(Map::new()),
        _ => Err(malformed("data.attributes must be an object.")),
    }
}

/// Limbo writes six decimals, and in all its examples they are zeros.
pub(super) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S.000000Z").to_string()
}
