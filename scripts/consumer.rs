//! The program that `check-packages` builds outside the checkout, as a user would.

use std::net::TcpListener;

use actix_web::{App, HttpServer, web};
use limbo_verify::{Event, Labyrinthe, Limbo, MemoryStore, Receiver, Secret, Verifier};
use limbo_verify_sender::{Sample, Sender};

async fn handle(event: Event<Limbo>) -> Result<(), &'static str> {
    event.is_known().then_some(()).ok_or("an unknown type")
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let secret = Secret::from_env("LIMBO_WEBHOOK_SECRET")?;
    let signed = Sample::<Labyrinthe>::new("balance.low").sign(&secret);
    labyrinthe_verify::construct_event(&signed.body(), signed.signature(), &secret)?;

    let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, MemoryStore::new()).await?;
    let on_axum = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let on_actix = TcpListener::bind("127.0.0.1:0")?;
    let addresses = [on_axum.local_addr()?, on_actix.local_addr()?];

    let route = axum::routing::post(|hook: limbo_verify_axum::Webhook<Limbo>| hook.once(handle));
    let router = axum::Router::new().route("/", route);
    tokio::spawn(axum::serve(on_axum, router.with_state(receiver.clone())).into_future());
    let app = move || {
        let route = web::post().to(|hook: limbo_verify_actix::Webhook<Limbo>| hook.once(handle));
        App::new().app_data(receiver.clone()).route("/", route)
    };
    tokio::spawn(HttpServer::new(app).listen(on_actix)?.run());

    for address in addresses {
        let sender = Sender::<Limbo>::new(&format!("http://{address}/"), secret.clone())?;
        let sample = Sample::new("delivery.created");
        assert_eq!(sender.send(&sample).await.status(), Some(200));
        assert_eq!(sender.send(&sample.tamper()).await.status(), Some(400));
    }
    Ok(())
}
