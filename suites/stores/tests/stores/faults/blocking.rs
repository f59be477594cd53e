//! A handler blocks its thread for longer than a lease.

use std::time::{Duration, Instant};

use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::{App, web};
use futures_util::future::join_all;
use limbo_verify::receiver::Builder;
use limbo_verify::{Labyrinthe, Receiver};
use tokio::sync::oneshot;

use super::service::{Runs, Service, Way, either};
use super::{ids, scaled};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, ms, put, sample, secret, settled, until, verifier};

on!(sql: it_runs_once_in_axum_in_actix_and_in_a_worker, it_gives_back_what_was_taken_ahead);

/// How long an event named `block` blocks for.
pub(super) fn time() -> Duration {
    scaled(8, 60)
}

/// At full size these are the defaults.
fn settings(settings: Builder<Labyrinthe>) -> Builder<Labyrinthe> {
    settings.lease(scaled(4, 20)).store_timeout(scaled(6, 3))
}

/// Runs `work` on a runtime that has one thread, which is all that it has to block.
async fn on_one_thread<F: Future<Output: Send + 'static>>(
    work: impl FnOnce() -> F + Send + 'static,
) -> F::Output {
    let run = || actix_web::rt::System::new().block_on(work());
    tokio::task::spawn_blocking(run).await.unwrap()
}

async fn it_runs_once_in_axum_in_actix_and_in_a_worker(db: Db) {
    tokio::join!(in_axum(&db), in_actix(&db), in_a_worker(&db));
}

/// Sends copies to `replica` until the event is finished, and other events to `same`.
async fn meanwhile(place: &str, runs: &Runs, id: &str, same: &Service, replica: &Service) {
    runs.reach(1).await;
    let (began, mut others) = (Instant::now(), 0);
    until("the event is finished", async || {
        tokio::time::sleep(ms(100)).await;
        others += 1;
        let other = format!("{place}{others}");
        assert_eq!(same.deliver("/store", &other).await, 200);
        replica.deliver("/store", id).await == 200
    })
    .await;
    let times = runs.begun().iter().filter(|run| *run == id).count();
    let took = began.elapsed();
    println!("{place}: ran {times} time in {took:.1?}, beside {others} copies and other events");
    assert_eq!(times, 1);
}

async fn in_axum(db: &Db) {
    let (runs, (share, shared)) = (Runs::default(), oneshot::channel());
    let (url, name, its_runs) = (db.url.clone(), db.name.clone(), runs.clone());
    let blocked = on_one_thread(async move || {
        let service = Service::with(&SqlStore::at(&url, &name).await, &its_runs, settings).await;
        let _ = share.send(service.clone());
        service.deliver("/store", "block1").await
    });
    let replica = Service::with(&SqlStore::replica(db).await, &runs, settings).await;
    let (status, ()) = tokio::join!(blocked, async {
        let same = shared.await.unwrap();
        meanwhile("axum", &runs, "block1", &same, &replica).await;
    });
    assert_eq!(status, 200);
}

async fn in_actix(db: &Db) {
    let (runs, (share, shared)) = (Runs::default(), oneshot::channel());
    let (url, name, its_runs) = (db.url.clone(), db.name.clone(), runs.clone());
    let blocked = on_one_thread(async move || {
        let (handle, settings) = (
            SqlStore::at(&url, &name).await,
            settings(Receiver::builder(verifier())),
        );
        let receiver = either!(handle.clone(), store => settings.start(store).await.unwrap());
        let _ = share.send(handle);
        let route = move |webhook: limbo_verify_actix::Webhook<Labyrinthe>| {
            let runs = its_runs.clone();
            webhook.once(|event| runs.handle(event))
        };
        let app = App::new().app_data(receiver);
        let app = init_service(app.route("/", web::post().to(route))).await;
        let signed = sample("block2").sign(&secret());
        let request = TestRequest::post().set_payload(signed.body());
        let request = signed.headers().fold(request, |r, h| r.insert_header(h));
        call_service(&app, request.to_request()).await.status()
    });
    // The process's other threads have the same handle.
    let (status, ()) = tokio::join!(blocked, async {
        let same = Service::with(&shared.await.unwrap(), &runs, settings).await;
        meanwhile("actix", &runs, "block2", &same, &same).await;
    });
    assert_eq!(status, 200);
}

/// Starts a worker on one thread, and keeps it until the inbox is empty.
fn blocked_worker(db: &Db, runs: &Runs) -> impl Future<Output = ()> {
    let (url, name, runs) = (db.url.clone(), db.name.clone(), runs.clone());
    on_one_thread(async move || {
        let handle = SqlStore::at(&url, &name).await;
        let worker = handle.try_work(Way::Plain, &runs, scaled(4, 30), HOUR);
        let worker = worker.await.unwrap();
        settled(handle.inbox()).await;
        worker.drain().await;
    })
}

async fn in_a_worker(db: &Db) {
    let (runs, replica) = (Runs::default(), SqlStore::replica(db).await);
    put(replica.inbox(), "block3").await;
    let began = Instant::now();
    tokio::join!(blocked_worker(db, &runs), async {
        runs.reach(1).await;
        let worker = replica.try_work(Way::Plain, &runs, scaled(4, 30), HOUR);
        worker.await.unwrap();
    });
    let (times, took) = (runs.begun().len(), began.elapsed());
    println!("worker: ran {times} time in {took:.1?}");
    assert_eq!(runs.begun(), ["block3"]);
    assert_eq!(replica.entries().await[0].attempts, 1);
}

/// Quick events have a worker take far ahead, and then its one handler stops.
async fn it_gives_back_what_was_taken_ahead(db: Db) {
    let (runs, inbox) = (Runs::default(), db.inbox().await);
    let all = [ids("a", 300), ids("slow", 1), ids("z", 300)];
    for ids in &all {
        join_all(ids.iter().map(|id| put(&inbox, id))).await;
    }
    let greedy = inbox
        .worker()
        .concurrency(1)
        .lease(HOUR)
        .state(runs.clone());
    greedy.handle(Runs::handle).await.unwrap();
    runs.reach(301).await;

    let replica = SqlStore::replica(&db).await;
    replica.work(Way::Plain, &runs).await;
    runs.reach(601).await;
    runs.release();
    settled(&inbox).await;
    assert_eq!(runs.begun(), all.concat());
    assert_eq!(db.count("limbo_verify_inbox WHERE attempts <> 1").await, 0);
}
