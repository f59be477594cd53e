//! LimAI's management API.

mod common;
mod log;
mod metrics;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::routing::{get, post};

use crate::sandbox::engine::Engine;

pub(super) fn routes() -> Router<Arc<Engine>> {
    use webhooks::{create, delete, list, rotate, set_active, show, update, verify};
    let routes = Router::new()
        .route("/", get(list).post(create))
        .route("/{id}", get(show).patch(update).delete(delete))
        .route("/{id}/pause", post(set_active::<false>))
        .route("/{id}/resume", post(set_active::<true>))
        .route("/{id}/verify", post(verify))
        .route("/{id}/rotate-secret", post(rotate))
        .route("/{id}/deliveries", get(log::list))
        .route("/{id}/metrics", get(metrics::show))
        .route("/{id}/retry", post(log::retry));
    Router::new().nest("/api/v1/projects/{project}/webhooks", routes)
}
