//! `capped_server axum|actix SECRET`: a Limbo receiver with default settings and 1.5 GiB of memory.
//!
//! It prints its address, then a line for each claim, slow handler and done mark. An id
//! that starts with `slow` takes two seconds. SIGTERM drains it, and it ends by itself in 5 minutes.

use std::time::Duration;

use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};
use limbo_verify::{Event, Limbo, MemoryStore, Receiver, Secret, Verifier};
use suite_adapters::{Framework, Server};
use tokio::signal::unix::{SignalKind, signal};

struct Telling(MemoryStore);

#[async_trait]
impl Store for Telling {
    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError> {
        println!("claim {}", key.id);
        self.0.claim(key, token, lease).await
    }

    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError> {
        self.0.renew(key, token, lease).await
    }

    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError> {
        println!("done {}", key.id);
        self.0.complete(key, retention).await
    }

    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
        self.0.release(key, token).await
    }
}

async fn handle(event: Event<Limbo>) -> Result<(), String> {
    if event.id.starts_with("slow") {
        println!("start {}", event.id);
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    rlimit::Resource::DATA.set(3 << 29, 3 << 29)?;
    rlimit::increase_nofile_limit(8192)?;
    let arguments: Vec<String> = std::env::args().collect();
    let framework = if arguments[1] == "axum" {
        Framework::Axum
    } else {
        Framework::Actix
    };
    let verifier = Verifier::new(Secret::new(&arguments[2])?);
    let receiver = Receiver::start(verifier, Telling(MemoryStore::new())).await?;

    let mut terminate = signal(SignalKind::terminate())?;
    let server = Server::start(framework, receiver, handle);
    println!("{}", server.address);
    tokio::time::timeout(Duration::from_secs(300), terminate.recv()).await?;
    Ok(tokio::task::spawn_blocking(|| server.shut_down()).await?)
}
