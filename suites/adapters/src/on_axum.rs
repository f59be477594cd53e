use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router, middleware};
use limbo_verify::{Provider, Receiver};
use limbo_verify_axum::{Webhook, WebhookEvent, WebhookLayer};

use crate::Handler;

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn serve<P: Provider>(
    listener: std::net::TcpListener,
    receiver: Receiver<P>,
    handler: Handler<P>,
    stopped: impl Future<Output = ()> + Send + 'static,
) {
    let layer = WebhookLayer::new(receiver.clone());
    let once = {
        let handler = handler.clone();
        post(|webhook: Webhook<P>| webhook.once(move |event| handler(event)))
    };
    let typed = post(async move |WebhookEvent(event): WebhookEvent<P>| {
        handler(event)
            .await
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    });
    let raw = post(|webhook: Webhook<P>| webhook.once_raw(async |_| Ok::<_, String>(())));
    let bytes = post(async |body: Bytes| body);
    let json = post(async |json: Json<serde_json::Value>| json);
    let layered = typed.clone().route_layer(layer.clone());
    let eat = middleware::map_request(async |request: Request| request.map(|_| Body::empty()));

    let app = Router::new()
        .route("/once", once.clone())
        .route("/raw", raw)
        .route("/layer", layered.clone())
        .route("/both", once.clone().route_layer(layer.clone()))
        .route("/bytes", bytes.route_layer(layer.clone()))
        .route("/json", json.route_layer(layer))
        .route("/eaten", layered.clone().route_layer(eat))
        .route("/no-layer", typed)
        .route("/t/{tenant}/once", once)
        .route("/t/{tenant}/layer", layered)
        .with_state(receiver);
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    axum::serve(listener, app)
        .with_graceful_shutdown(stopped)
        .await
        .unwrap();
}
