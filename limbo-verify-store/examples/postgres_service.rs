//! A service to run as several replicas on one PostgreSQL database. Each event's effect happens
//! exactly once, through crashes and rolling restarts.
//!
//! ```sh
//! DATABASE_URL=postgres://localhost/shop LIMBO_WEBHOOK_SECRET=whsec_… ADDR=127.0.0.1:3000 \
//!     cargo run -p limbo-verify-store --features postgres --example postgres_service
//! ```
//!
//! Your own migrations create the table that it writes to:
//!
//! ```sql
//! CREATE TABLE activity (event_id text NOT NULL, kind text NOT NULL);
//! ```

use std::env;
use std::error::Error;

use axum::Router;
use axum::extract::{FromRef, State};
use axum::routing::post;
use limbo_verify::{Event, Limbo, Receiver, Verifier};
use limbo_verify_axum::{Answer, Webhook};
use limbo_verify_store::PostgresStore;
use limbo_verify_store::sqlx::{self, PgConnection, PgPool};
use tokio::net::TcpListener;

#[derive(Clone)]
struct App {
    receiver: Receiver<Limbo>,
    store: PostgresStore,
}

impl FromRef<App> for Receiver<Limbo> {
    fn from_ref(app: &App) -> Self {
        app.receiver.clone()
    }
}

async fn on_event(State(app): State<App>, webhook: Webhook<Limbo>) -> Answer {
    webhook
        .once(move |event| app.store.once_in_tx(event, record))
        .await
}

/// What this writes through `tx` commits together with the event's id, or not at all.
async fn record(event: Event<Limbo>, tx: &mut PgConnection) -> sqlx::Result<()> {
    sqlx::query("INSERT INTO activity (event_id, kind) VALUES ($1, $2)")
        .bind(&event.id)
        .bind(&*event.kind)
        .execute(tx)
        .await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr);
    log.with_max_level(tracing::Level::WARN).init();

    let url = env::var("DATABASE_URL").map_err(|_| "DATABASE_URL is not set")?;
    let pool = PgPool::connect(&url).await?;
    // Every replica gives the same name, and so they share their ids.
    let store = PostgresStore::new(pool.clone(), "activity");
    let receiver = Receiver::start(Verifier::from_env()?, store.clone()).await?;
    let app = App {
        receiver: receiver.clone(),
        store,
    };
    let routes = Router::new().route("/webhooks/limbo", post(on_event));

    let stop = stop_signal()?;
    let listener = TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;
    println!("listening on {}", listener.local_addr()?);
    axum::serve(listener, routes.with_state(app))
        .with_graceful_shutdown(async move {
            stop.await;
            // From here new deliveries get a 503, and the vendor brings them to another replica.
            receiver.drain().await;
        })
        .await?;
    pool.close().await;
    Ok(())
}

/// Listens from the moment of the call, so that an early signal is not missed.
fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut stop = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut stop = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = stop.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}
