//! A service for the tests to run and kill: `projector MODE URL NAME LEASE_MS LOG`.
//!
//! It receives Labyrinthe's events, and works those of all three vendors.

mod workers;

use std::time::Duration;

use axum::Router;
use limbo_verify::{Labyrinthe, Verifier};

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), workers::Failure> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [mode, url, name, lease, log] = &arguments[..] else {
        return Err("usage: projector MODE URL NAME LEASE_MS LOG".into());
    };
    let lease = Duration::from_millis(lease.parse()?);
    let inbox = workers::start(mode, url, name, lease, log.as_ref()).await?;
    let receiver = inbox.receive(Verifier::<Labyrinthe>::from_env()?);
    let route = limbo_verify_axum::inbox(receiver.without_worker().await?);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("listening on {}", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/", route)).await?)
}
