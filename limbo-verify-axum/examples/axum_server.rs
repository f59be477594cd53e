//! Receives all three vendors' webhooks through the layer.
//!
//! Set `LIMBO_WEBHOOK_SECRET`, `LABYRINTHE_WEBHOOK_SECRET` and `LIMAI_WEBHOOK_SECRET`, and `ADDR`
//! if not `127.0.0.1:3000`. The ids are in memory; a real service wants `limbo-verify-store`.

use std::process::ExitCode;

use axum::http::StatusCode;
use axum::routing::{MethodRouter, post};
use axum::{BoxError, Router};
use limbo_verify::{Labyrinthe, LimAi, Limbo, MemoryStore, Provider, Receiver, Verifier};
use limbo_verify_axum::{WebhookEvent, WebhookLayer};

async fn handle<P: Provider>(WebhookEvent(event): WebhookEvent<P>) -> StatusCode {
    println!(
        "handled {} {}",
        P::NAME,
        event.id.replace(char::is_control, "\u{fffd}")
    );
    StatusCode::OK
}

fn route<P: Provider>(receiver: &Receiver<P>) -> MethodRouter {
    post(handle::<P>).route_layer(WebhookLayer::new(receiver.clone()))
}

async fn serve() -> Result<(), BoxError> {
    let limbo = Receiver::start(Verifier::<Limbo>::from_env()?, MemoryStore::new()).await?;
    let labyrinthe =
        Receiver::start(Verifier::<Labyrinthe>::from_env()?, MemoryStore::new()).await?;
    let limai = Receiver::start(Verifier::<LimAi>::from_env()?, MemoryStore::new()).await?;
    let app = Router::new()
        .route("/webhooks/limbo", route(&limbo))
        .route("/webhooks/labyrinthe", route(&labyrinthe))
        .route("/webhooks/limai", route(&limai));

    let address = std::env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let stop = stop_signal()?;
    eprintln!("listening on {}", listener.local_addr()?);
    axum::serve(listener, app)
        .with_graceful_shutdown(async move {
            stop.await;
            tokio::join!(limbo.drain(), labyrinthe.drain(), limai.drain());
        })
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

#[tokio::main]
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
