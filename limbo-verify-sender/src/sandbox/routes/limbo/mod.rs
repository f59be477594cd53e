//! Limbo's management API.

pub(super) mod document;
mod endpoints;
mod events;
pub(super) mod login;

use std::sync::Arc;

use axum::Router;

use crate::sandbox::engine::Engine;

pub(super) fn routes() -> Router<Arc<Engine>> {
    endpoints::routes().merge(events::routes())
}
