//! `once_in_tx`, alone and from each place that a handler runs.

use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::{App, web};
use axum::http::StatusCode;
use axum::routing::post;
use futures_util::future::join_all;
use limbo_verify::{Labyrinthe, Receiver};
use limbo_verify_axum::{Webhook, WebhookEvent, WebhookLayer};
use limbo_verify_store::TxError;
use tower::ServiceExt;

use crate::db::{After, Db};
use crate::events::{HOUR, event, put, sample, secret, settled, verifier};

on!(sql:
    racing_copies_have_one_effect,
    a_failure_or_cancellation_rolls_back_the_id_with_the_work,
    an_ignored_error_that_undid_the_work_is_not_success,
    a_nested_transaction_is_a_savepoint,
    it_works_from_the_extractor_and_behind_the_layer,
    it_works_in_a_worker,
);

async fn racing_copies_have_one_effect(db: Db) {
    let replicas = [db.sql_store(), db.sql_store()];
    let copies = replicas.into_iter().cycle().take(32);
    for result in join_all(copies.map(|store| store.record(event("a"), After::Succeed))).await {
        result.unwrap();
    }
    let mut theirs = event("a");
    theirs.tenant = Some("acme".into());
    db.sql_store().record(theirs, After::Succeed).await.unwrap();
    assert_eq!(db.effects().await, ["a", "a"], "one for each tenant");
}

async fn a_failure_or_cancellation_rolls_back_the_id_with_the_work(db: Db) {
    let store = db.sql_store();
    let failure = store.clone().record(event("a"), After::Fail).await;
    assert!(matches!(failure, Err(TxError::Handler(_))));

    let (begun, has_begun) = tokio::sync::oneshot::channel();
    let hung = tokio::spawn(store.clone().record(event("a"), After::Hang(begun)));
    has_begun.await.unwrap();
    hung.abort();
    assert_eq!(db.count("activity").await, 0);

    store.record(event("a"), After::Succeed).await.unwrap();
    assert_eq!(db.effects().await, ["a"]);
}

async fn an_ignored_error_that_undid_the_work_is_not_success(db: Db) {
    let fatal = match db.is_sqlite() {
        true => "INSERT OR ROLLBACK INTO activity VALUES (NULL, NULL)",
        false => "SELECT 1 / 0",
    };
    let store = db.sql_store();
    let result = store.clone().record(event("a"), After::Ignore(fatal)).await;
    assert!(matches!(result, Err(TxError::Store(_))), "{result:?}");
    store.record(event("a"), After::Succeed).await.unwrap();
    assert_eq!(db.effects().await, ["a"]);
}

async fn a_nested_transaction_is_a_savepoint(db: Db) {
    let store = db.sql_store();
    store.record(event("a"), After::UndoNested).await.unwrap();
    assert_eq!(db.effects().await, ["a"]);
}

async fn receiver(db: &Db) -> Receiver<Labyrinthe> {
    let settings = Receiver::builder(verifier()).store_timeout(HOUR);
    settings.start(db.store().await).await.unwrap()
}

async fn it_works_from_the_extractor_and_behind_the_layer(db: Db) {
    let (receiver, store, behind) = (receiver(&db).await, db.sql_store(), db.sql_store());
    let extractor = |webhook: Webhook<_>| webhook.once(|event| store.record(event, After::Succeed));
    let inner = |WebhookEvent(event)| async {
        match behind.record(event, After::Succeed).await {
            Ok(()) => StatusCode::OK,
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    };
    let layered = post(inner).route_layer(WebhookLayer::new(receiver.clone()));
    let app = axum::Router::new().route("/extractor", post(extractor));
    let app = app.route("/layer", layered).with_state(receiver);

    for _ in 0..2 {
        for path in ["/extractor", "/layer"] {
            let request = sample(path).sign(&secret()).request(path).unwrap();
            let response = app.clone().oneshot(request).await.unwrap();
            assert_eq!(response.status(), 200);
        }
        // As if the process had died between the commit and the mark.
        assert_eq!(db.count("limbo_verify_ids WHERE token IS NULL").await, 2);
        db.execute("DELETE FROM limbo_verify_ids").await;
    }
    assert_eq!(db.effects().await, ["/extractor", "/layer"]);
}

async fn it_works_in_a_worker(db: Db) {
    let (inbox, store) = (db.inbox().await, db.sql_store());
    // As if a worker had died between the commit and recording its end.
    store
        .clone()
        .record(event("a"), After::Succeed)
        .await
        .unwrap();
    put(&inbox, "a").await;
    put(&inbox, "b").await;
    let record = move |event| store.clone().record(event, After::Succeed);
    let _worker = inbox.worker().start(record).await.unwrap();
    settled(&inbox).await;
    assert_eq!(db.effects().await, ["a", "b"]);
}

#[test]
fn actix_serves_it_and_the_inbox() {
    actix_web::rt::System::new().block_on(crate::in_time(in_actix()));
}

async fn in_actix() {
    let db = Db::sqlite().await;
    let (store, inbox) = (db.sql_store(), db.inbox().await);
    let extractor = move |webhook: limbo_verify_actix::Webhook<Labyrinthe>| {
        let store = store.clone();
        webhook.once(|event| store.record(event, After::Succeed))
    };
    let settings = Receiver::builder(verifier()).store_timeout(HOUR);
    let storing = settings.start_inbox(inbox.clone()).await.unwrap();
    let app = App::new()
        .app_data(receiver(&db).await)
        .route("/once", web::post().to(extractor))
        .route("/inbox", limbo_verify_actix::inbox(storing));
    let app = init_service(app).await;

    for (path, id) in [
        ("/once", "a"),
        ("/once", "a"),
        ("/inbox", "b"),
        ("/inbox", "b"),
    ] {
        let signed = sample(id).sign(&secret());
        let request = TestRequest::post().uri(path).set_payload(signed.body());
        let request = signed.headers().fold(request, |r, h| r.insert_header(h));
        let response = call_service(&app, request.to_request()).await;
        assert_eq!(response.status(), 200);
    }
    assert_eq!(db.effects().await, ["a"]);
    assert_eq!(inbox.counts().await.unwrap()["labyrinthe"].waiting, 1);
}
