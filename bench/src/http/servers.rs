//! Each framework on one thread, with a route for each row. Every route reads the whole body.

use std::collections::HashMap;
use std::convert::Infallible;
use std::hint::black_box;
use std::net::TcpListener;

use limbo_verify::receiver::{Tenant, TenantFrom};
use limbo_verify::{Event, Keys, Limbo, MemoryStore, Receiver, Secret, Verifier};

use crate::bodies::{SECRET, secret};

/// The default receiver, one whose second key matches, and one with 10,000 tenants.
async fn receivers() -> [Receiver<Limbo>; 3] {
    let store = MemoryStore::new();
    let two_keys = Keys::new([Secret::new("whsec_another").unwrap(), secret()]).unwrap();
    let tenant = |n: u32| (n.to_string(), Tenant::new(n.to_string(), secret()));
    let tenants: HashMap<_, _> = (0..10_000).map(tenant).collect();
    let find =
        move |name: String| std::future::ready(Ok::<_, Infallible>(tenants.get(&name).cloned()));
    [
        Receiver::start(Verifier::new(secret()), store.clone()).await,
        Receiver::start(Verifier::new(two_keys), store.clone()).await,
        Receiver::with_tenants(TenantFrom::Path("tenant"), find)
            .start(store)
            .await,
    ]
    .map(Result::unwrap)
}

async fn handle(event: Event<Limbo>) -> Result<(), Infallible> {
    black_box(&event);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
pub async fn axum(listener: TcpListener) {
    use axum::body::{Body, Bytes};
    use axum::routing::post;
    use limbo_verify_axum::{Webhook, WebhookEvent, WebhookLayer};
    use tower::ServiceBuilder;
    use webhook_verify::tower::VerifyLayer;

    let [plain, two_keys, tenants] = receivers().await;
    let bare = || post(async |body: Bytes| drop(black_box(body)));
    let once = || post(|webhook: Webhook<Limbo>| webhook.once(handle));
    let typed = post(async |event: WebhookEvent<Limbo>| drop(black_box(event)));
    let peer = VerifyLayer::<Bytes>::new(
        webhook_verify::Provider::Stripe,
        webhook_verify::Secret::new(SECRET),
    );
    let refuse =
        axum::error_handling::HandleErrorLayer::new(async |_| axum::http::StatusCode::BAD_REQUEST);
    let app = axum::Router::new()
        .route("/bare", bare())
        .route(
            "/peer",
            bare().route_layer(
                ServiceBuilder::new()
                    .layer(refuse)
                    .layer(peer)
                    .map_request(|request: http::Request<Bytes>| request.map(Body::from)),
            ),
        )
        .route("/once", once().with_state(plain.clone()))
        .route("/layer", typed.route_layer(WebhookLayer::new(plain)))
        .route("/two", once().with_state(two_keys))
        .route("/t/{tenant}", once().with_state(tenants));
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    axum::serve(listener, app).await.unwrap();
}

#[actix_web::main]
pub async fn actix(listener: TcpListener) {
    use actix_web::{App, HttpResponse, HttpServer, web};
    use limbo_verify_actix::{Webhook, WebhookEvent, WebhookMiddleware};
    use webhook_verify::actix::{VerifiedBody, WebhookConfig};

    async fn take<T>(extracted: T) -> HttpResponse {
        black_box(extracted);
        HttpResponse::Ok().finish()
    }

    let receivers = receivers().await;
    let app = move || {
        let [plain, two_keys, tenants] = receivers.clone();
        let once = |webhook: Webhook<Limbo>| webhook.once(handle);
        let peer = WebhookConfig::new(
            webhook_verify::Provider::Stripe,
            webhook_verify::Secret::new(SECRET),
        );
        let layer = WebhookMiddleware::new(plain.clone());
        App::new()
            .app_data(plain)
            .app_data(peer)
            .app_data(web::PayloadConfig::new(2 << 20))
            .service(web::resource("/bare").post(take::<web::Bytes>))
            .service(web::resource("/peer").post(take::<VerifiedBody>))
            .service(web::resource("/once").post(once))
            .service(
                web::resource("/layer")
                    .wrap(layer)
                    .post(take::<WebhookEvent<Limbo>>),
            )
            .service(web::resource("/two").app_data(two_keys).post(once))
            .service(web::resource("/t/{tenant}").app_data(tenants).post(once))
    };
    let server = HttpServer::new(app).workers(1).listen(listener).unwrap();
    server.run().await.unwrap();
}
