//! The layer around a plain hyper service, with no router. Set `LIMBO_WEBHOOK_SECRET`.

use std::convert::Infallible;

use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use limbo_verify::receiver::Claimed;
use limbo_verify::{Limbo, MemoryStore, Receiver, Verifier};
use limbo_verify_axum::WebhookLayer;
use tower::ServiceBuilder;

async fn handle<B>(request: Request<B>) -> Result<Response<String>, Infallible> {
    let mut response = Response::new(String::new());
    match request.extensions().get().map(Claimed::<Limbo>::event) {
        Some(Ok(event)) => println!("handled {:?}: {:?}", event.id, event.data),
        // Anything but 2xx frees the id, and the layer logs why the event did not decode.
        _ => *response.status_mut() = hyper::StatusCode::INTERNAL_SERVER_ERROR,
    }
    Ok(response)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let receiver = Receiver::start(Verifier::<Limbo>::from_env()?, MemoryStore::new()).await?;
    let service = ServiceBuilder::new()
        .layer(WebhookLayer::new(receiver))
        .service_fn(handle);

    let address = std::env::var("ADDR").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    eprintln!("listening on {}", listener.local_addr()?);
    loop {
        let (stream, _) = listener.accept().await?;
        let service = TowerToHyperService::new(service.clone());
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), service);
        tokio::spawn(connection);
    }
}
