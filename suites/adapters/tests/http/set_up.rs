//! Set-up that is missing or unusual, and tests that use no socket.

use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::{App, web};
use limbo_verify::Labyrinthe;
use tower::ServiceExt;

use crate::*;

on_both!(["/no-layer"]: an_event_extractor_with_no_layer_fails_closed);

async fn an_event_extractor_with_no_layer_fails_closed(target: Target) {
    let rig = target.plain().await;
    assert_eq!(
        (&*rig.send(&sample()).await, rig.runs()),
        ("500 misconfigured", 0)
    );
    let advice = match target.framework {
        Framework::Axum => "add `.route_layer(WebhookLayer::new(receiver))`",
        Framework::Actix => "add `.wrap(WebhookMiddleware::new(receiver))`",
    };
    assert!(log().contains(advice));
}

async fn succeed<T>(_: T) -> Result<(), String> {
    Ok(())
}

#[actix_web::test]
async fn actix_finds_its_receiver_in_data_or_says_to_add_it() {
    log();
    let receiver: labyrinthe_verify::Receiver = builder().start(MemoryStore::new()).await.unwrap();
    // An `Rc` across an `await` shows that the handler need not be `Send`.
    let handle = |webhook: labyrinthe_verify::actix::Webhook| {
        webhook.once(|event| succeed(std::rc::Rc::new(event)))
    };
    let app = App::new()
        .service(
            web::resource("/with")
                .app_data(web::Data::new(receiver))
                .post(handle),
        )
        .service(web::resource("/without").post(handle));
    let app = init_service(app).await;

    for (route, status) in [("/with", 200), ("/without", 500)] {
        let signed = Sample::<Labyrinthe>::new("balance.low").sign(&secret());
        let request = signed
            .headers()
            .fold(TestRequest::post(), TestRequest::insert_header);
        let request = request.uri(route).set_payload(signed.body()).to_request();
        assert_eq!(call_service(&app, request).await.status().as_u16(), status);
    }
    assert!(log().contains("add `.app_data(receiver.clone())`"));
}

#[tokio::test]
async fn an_extractor_behind_another_receivers_layer_checks_its_own_keys() {
    use labyrinthe_verify::axum::{Webhook, WebhookLayer};

    let outer = builder::<Labyrinthe>()
        .start(MemoryStore::new())
        .await
        .unwrap();
    let inner = labyrinthe_verify::Verifier::new(Secret::new("another").unwrap());
    let inner = Receiver::start(inner, MemoryStore::new()).await.unwrap();
    let app = axum::Router::new()
        .route(
            "/",
            axum::routing::post(|webhook: Webhook| webhook.once(succeed)),
        )
        .layer(WebhookLayer::new(outer))
        .with_state(inner);

    let signed = Sample::<Labyrinthe>::new("balance.low").sign(&secret());
    assert!(
        labyrinthe_verify::construct_event(&signed.body(), signed.signature(), &secret()).is_ok()
    );
    let response = app.oneshot(signed.request("/").unwrap()).await.unwrap();
    assert_eq!(response.status(), 400);
}

#[tokio::test]
async fn the_layer_wraps_any_tower_service_and_its_error_frees_the_id() {
    let runs = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&runs);
    let inner = tower::service_fn(move |_| {
        let first = counter.fetch_add(1, SeqCst) == 0;
        async move {
            if first {
                Err("down")
            } else {
                Ok(axum::http::Response::new(String::new()))
            }
        }
    });
    let receiver = builder::<Limbo>().start(MemoryStore::new()).await.unwrap();
    let service = tower::Layer::layer(&limbo_verify_axum::WebhookLayer::new(receiver), inner);

    let signed = sample().sign(&secret());
    for expected in [Err("down"), Ok(200), Ok(200)] {
        let response = service.clone().oneshot(signed.request("/").unwrap()).await;
        assert_eq!(
            response.map(|response| response.status().as_u16()),
            expected
        );
    }
    assert_eq!(runs.load(SeqCst), 2);
}
