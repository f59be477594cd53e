//! Receives all three vendors' webhooks through the middleware.
//!
//! Set `LIMBO_WEBHOOK_SECRET`, `LABYRINTHE_WEBHOOK_SECRET` and `LIMAI_WEBHOOK_SECRET`, and `ADDR`
//! if not `127.0.0.1:3000`. The ids are in memory; a real service wants `limbo-verify-store`.

use std::process::ExitCode;

use actix_web::dev::HttpServiceFactory;
use actix_web::{App, HttpResponse, HttpServer, web};
use limbo_verify::{Labyrinthe, LimAi, Limbo, MemoryStore, Provider, Receiver, Verifier};
use limbo_verify_actix::{WebhookEvent, WebhookMiddleware};

async fn handle<P: Provider>(WebhookEvent(event): WebhookEvent<P>) -> HttpResponse {
    println!(
        "handled {} {}",
        P::NAME,
        event.id.replace(char::is_control, "\u{fffd}")
    );
    HttpResponse::Ok().finish()
}

fn resource<P: Provider>(receiver: &Receiver<P>) -> impl HttpServiceFactory + use<P> {
    web::resource(format!("/webhooks/{}", P::NAME))
        .wrap(WebhookMiddleware::new(receiver.clone()))
        .post(handle::<P>)
}

async fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let limbo = Receiver::start(Verifier::<Limbo>::from_env()?, MemoryStore::new()).await?;
    let labyrinthe =
        Receiver::start(Verifier::<Labyrinthe>::from_env()?, MemoryStore::new()).await?;
    let limai = Receiver::start(Verifier::<LimAi>::from_env()?, MemoryStore::new()).await?;
    let receivers = (limbo.clone(), labyrinthe.clone(), limai.clone());
    let app = move || {
        App::new()
            .service(resource(&receivers.0))
            .service(resource(&receivers.1))
            .service(resource(&receivers.2))
    };

    let address = std::env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = std::net::TcpListener::bind(address)?;
    let stop = stop_signal()?;
    eprintln!("listening on {}", listener.local_addr()?);
    HttpServer::new(app)
        // The drain comes first, because a stopping worker kills handlers whose client has gone.
        .shutdown_signal(async move {
            stop.await;
            tokio::join!(limbo.drain(), labyrinthe.drain(), limai.drain());
        })
        .listen(listener)?
        .run()
        .await?;
    Ok(())
}

/// Ctrl-C, or the SIGTERM of a deploy.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = tokio::signal::ctrl_c() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[actix_web::main]
async fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let Err(error) = serve().await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::from(2)
}
