//! What LimAI's routes share.

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use limbo_verify::Timestamp;
use serde::Deserialize;

use crate::sandbox::routes::common::JsonError;
use crate::sandbox::vendors::limai::{PROJECT, Project, Subscription};

/// A path in the sandbox's project, and the subscription that it names, if any.
#[derive(Deserialize)]
pub(super) struct WebhookPath {
    project: String,
    #[serde(default)]
    id: String,
}

impl<S: Send + Sync> FromRequestParts<S> for WebhookPath {
    type Rejection = JsonError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, JsonError> {
        match Path::<Self>::from_request_parts(parts, state).await {
            Ok(Path(path)) if path.project == PROJECT => Ok(path),
            _ => Err(not_found()),
        }
    }
}

pub(super) fn not_found() -> JsonError {
    JsonError(StatusCode::NOT_FOUND, "Webhook not found".to_owned())
}

pub(super) fn time(time: Timestamp) -> String {
    format!("{time:.3}")
}

impl Project {
    pub(super) fn find(&mut self, path: &WebhookPath) -> Result<&mut Subscription, JsonError> {
        let mut subscriptions = self.subscriptions.values_mut();
        subscriptions
            .find(|one| one.id == path.id)
            .ok_or_else(not_found)
    }
}
