//! The pipeline without HTTP, on tokio's paused clock.

mod bodies;
mod faulty;
mod inbox;
mod keys;
mod layers;
mod leases;
mod log;
mod memory;
#[cfg(feature = "metrics")]
mod metrics;
mod pipeline;
mod request;
mod settings;
mod tenants;

use std::time::Duration;

use limbo_verify::receiver::Builder;
use limbo_verify::{
    Clock, Event, Limbo, MemoryStore, Outcome, Provider, Receiver, Secret, Timestamp, Verifier,
};
use tokio::task::JoinHandle;

const NOW: i64 = 1_900_000_000;
const DAY: Duration = Duration::from_secs(86_400);

fn secret() -> Secret {
    Secret::new("whsec_only_for_tests").unwrap()
}

fn clock() -> Clock {
    Clock::fixed(Timestamp::from_second(NOW).unwrap())
}

fn verifier<P: Provider>() -> Verifier<P> {
    Verifier::new(secret()).clock(clock())
}

fn builder() -> Builder<Limbo> {
    Receiver::builder(verifier())
}

async fn receiver() -> Receiver<Limbo> {
    Receiver::start(verifier(), MemoryStore::new())
        .await
        .unwrap()
}

fn body(id: &str) -> String {
    let data = r#"{"webhook_endpoint":{"id":4},"message":"private ♫🎵"}"#;
    let id = serde_json::json!(id);
    format!(
        r#"{{"id":{id},"type":"webhook.test","created_at":"2030-03-17T17:46:40Z","data":{data}}}"#
    )
}

/// A genuine event whose `data` does not fit its type.
fn misfit(id: &str) -> String {
    body(id).replace(r#"{"id":4}"#, r#""private""#)
}

fn signature(body: &str) -> String {
    limbo_verify::sign::<Limbo>(body.as_bytes(), &secret(), NOW)
}

async fn succeed<T>(_: T) -> Result<(), String> {
    Ok(())
}

async fn sleep(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

async fn deliver_to<F: Future<Output = Result<(), String>>>(
    receiver: &Receiver<Limbo>,
    id: &str,
    handler: impl FnOnce(Event<Limbo>) -> F,
) -> Outcome {
    let body = body(id);
    receiver
        .receive(body.clone(), &signature(&body), handler)
        .await
}

/// The outcome's code, with a handler that succeeds at once.
async fn deliver(receiver: &Receiver<Limbo>, id: &str) -> &'static str {
    deliver_to(receiver, id, succeed).await.code()
}

/// Starts a delivery whose handler takes `seconds` and then gives `result`.
async fn begin(
    receiver: &Receiver<Limbo>,
    id: &'static str,
    seconds: u64,
    result: Result<(), &'static str>,
) -> JoinHandle<&'static str> {
    let receiver = receiver.clone();
    let handler = async move |_| {
        sleep(seconds).await;
        result.map_err(String::from)
    };
    let task = tokio::spawn(async move { deliver_to(&receiver, id, handler).await.code() });
    tokio::task::yield_now().await;
    task
}
