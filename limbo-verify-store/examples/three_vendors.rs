//! A record label's service for all three vendors, to run as any number of replicas on PostgreSQL.
//!
//! ```sh
//! export LIMBO_WEBHOOK_SECRET=… LABYRINTHE_WEBHOOK_SECRET=… LIMAI_WEBHOOK_SECRET=…
//! DATABASE_URL=postgres://localhost/label ADDR=127.0.0.1:3000 \
//!     cargo run -p limbo-verify-store --features postgres --example three_vendors
//! ```

use std::env;
use std::error::Error;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::{Router, routing::get};
use limbo_verify::record::Current;
use limbo_verify::{Event, Labyrinthe, LimAi, Limbo, Verifier, limbo};
use limbo_verify_axum::inbox;
use limbo_verify_store::sqlx::{self, PgConnection, PgPool};
use limbo_verify_store::{PostgresStore, SqlInbox};
use tokio::net::TcpListener;

/// These belong in your own migrations. The lock lets replicas start together.
const TABLES: &str = "
    SELECT pg_advisory_xact_lock(1);
    CREATE TABLE IF NOT EXISTS statuses (record text PRIMARY KEY, status text NOT NULL);
    CREATE TABLE IF NOT EXISTS deliveries (album text NOT NULL, shop text NOT NULL)";

#[derive(Clone)]
struct App {
    pool: PgPool,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .init();
    let url = env::var("DATABASE_URL").map_err(|_| "DATABASE_URL is not set")?;
    let pool = PgPool::connect(&url).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    let listener = TcpListener::bind(env::var("ADDR").unwrap_or("127.0.0.1:3000".into())).await?;

    let db = PostgresStore::new(pool.clone(), "label").with_state(App { pool });
    let limbo = db.receive(Verifier::from_env()?).in_tx(on_limbo).await?;
    let sms = db.receive(Verifier::from_env()?).in_tx(on_sms).await?;
    let limai = db.receive(Verifier::from_env()?).handle(on_limai).await?;
    let routes = Router::new()
        .route("/webhooks/limbo", inbox(limbo))
        .route("/webhooks/labyrinthe", inbox(sms))
        .route("/webhooks/limai", inbox(limai))
        .route("/health", get(health).with_state(db.inbox().clone()));
    let stop = drain_on_signal(db.inbox().clone())?;

    println!("listening on {}", listener.local_addr()?);
    let server = axum::serve(listener, routes);
    Ok(server.with_graceful_shutdown(stop).await?)
}

/// What this writes through `tx` commits together with the event's end, so it happens once.
async fn on_limbo(event: Event<Limbo>, tx: &mut PgConnection) -> sqlx::Result<()> {
    if let limbo::Data::DeliveryCreated(delivery) = &event.data {
        sqlx::query("INSERT INTO deliveries (album, shop) VALUES ($1, $2)")
            .bind(delivery.album_id.to_string())
            .bind(&delivery.dsp.name)
            .execute(&mut *tx)
            .await?;
    }
    save(event.current(), tx).await
}

async fn on_sms(event: Event<Labyrinthe>, tx: &mut PgConnection) -> sqlx::Result<()> {
    save(event.current(), tx).await
}

/// Slow work holds no transaction. A crash can repeat it, so it must be safe to repeat.
async fn on_limai(app: App, event: Event<LimAi>) -> sqlx::Result<()> {
    // In place of fetching and importing the document.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let mut tx = app.pool.begin().await?;
    save(event.current(), &mut tx).await?;
    tx.commit().await
}

/// The current status follows from all of a record's events, so it is right in any order.
async fn save(current: Option<Current<impl ToString>>, db: &mut PgConnection) -> sqlx::Result<()> {
    if let Some(current) = current {
        sqlx::query(
            "INSERT INTO statuses VALUES ($1, $2) ON CONFLICT (record) DO UPDATE SET status = $2",
        )
        .bind(current.record)
        .bind(current.status.to_string())
        .execute(db)
        .await?;
    }
    Ok(())
}

async fn health(State(db): State<SqlInbox>) -> StatusCode {
    match db.is_healthy().await {
        true => StatusCode::OK,
        false => StatusCode::SERVICE_UNAVAILABLE,
    }
}

/// At SIGTERM or Ctrl-C, new deliveries get a 503 and running handlers finish.
fn drain_on_signal(db: SqlInbox) -> std::io::Result<impl Future<Output = ()>> {
    #[cfg(unix)]
    let mut stop = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut stop = tokio::signal::windows::ctrl_shutdown()?;
    Ok(async move {
        tokio::select! {
            _ = stop.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
        db.drain().await;
    })
}
