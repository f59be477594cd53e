//! `GET /health`, which says by its status alone whether events can be taken and worked.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::routing::{MethodRouter, get};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::watch;

pub(super) type Check = Box<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

pub(super) fn check<T, F>(subject: T, ask: fn(T) -> F) -> Check
where
    T: Clone + Send + Sync + 'static,
    F: Future<Output = bool> + Send + 'static,
{
    Box::new(move || ask(subject.clone()).boxed())
}

/// An app that is down does not count: a balancer that then passed us by would keep out the very
/// events that the inbox is there to hold.
pub(super) fn route(checks: Vec<Check>, stopping: watch::Receiver<bool>) -> MethodRouter {
    let checks = Arc::new(checks);
    get(async move || {
        let answers = join_all(checks.iter().map(|check| check())).await;
        let status = match answers.contains(&false) || *stopping.borrow() {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::OK,
        };
        (status, [(CACHE_CONTROL, "no-store")])
    })
}
