//! The inbox, beside a queue on the same table that commits each step of each event by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use bench_report::Report;
use limbo_verify::receiver::{Inbox, Put, StoreError, async_trait};
use limbo_verify::{Event, InboxReceiver, Labyrinthe, RawEvent, Secret, Timestamp, Verifier};
use limbo_verify_store::SqlInbox;
use limbo_verify_store::sqlx::{self, PgPool, SqlitePool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::databases;
use crate::load::{CALLERS, compare, new_id, repeat};

/// A worker's default concurrency, which also bounds how many events share one of its commits.
const DEFAULT_HANDLERS: usize = 16;

pub(crate) async fn run(report: &mut Report) {
    let dir = tempfile::tempdir().unwrap();
    let sqlite = async |file| databases::sqlite(&dir, file).await;

    let ours = Server::start(SqlInbox::sqlite(sqlite("a").await, "bench")).await;
    let plain = Server::start(Plain::Sqlite(sqlite("b").await)).await;
    let found = compare(|| ours.load(), || plain.load()).await;
    let work = "SQLite inbox: acknowledge over HTTP, x plain";
    report.at_least(work, found.ratio, 4.0, &found.beside_plain());

    let ours = SqlInbox::sqlite(sqlite("c").await, "bench");
    accept_and_drain(
        report,
        "SQLite",
        4.0,
        ours,
        Plain::Sqlite(sqlite("d").await),
    )
    .await;
    let ours = SqlInbox::postgres(databases::postgres("inbox").await, "bench");
    let plain = Plain::Postgres(databases::postgres("plain_inbox").await);
    accept_and_drain(report, "PostgreSQL", 2.0, ours, plain).await;
}

async fn accept_and_drain(
    report: &mut Report,
    name: &str,
    target: f64,
    ours: SqlInbox,
    plain: Plain,
) {
    let (our_server, plain_server) = (
        Server::start(ours.clone()).await,
        Server::start(plain.clone()).await,
    );
    let our_round = async |handlers| {
        let (handled, mut count) = tokio::sync::watch::channel(0);
        let worker = ours
            .worker()
            .concurrency(handlers)
            .start(move |_: Event<Labyrinthe>| {
                handled.send_modify(|count| *count += 1);
                std::future::ready(Ok::<_, String>(()))
            });
        let worker = worker.await.unwrap();
        let accepted = our_server.load().await;
        count.wait_for(|&count| count == accepted).await.unwrap();
        worker.drain().await;
        accepted
    };
    let plain_round = async |handlers| {
        let over = Arc::new(AtomicBool::new(false));
        let workers = JoinSet::from_iter((0..handlers).map(|_| plain.clone().work(over.clone())));
        let accepted = plain_server.load().await;
        over.store(true, SeqCst);
        assert_eq!(workers.join_all().await.iter().sum::<u64>(), accepted);
        accepted
    };
    for handlers in [CALLERS, DEFAULT_HANDLERS] {
        let found = compare(|| our_round(handlers), || plain_round(handlers)).await;
        let work = format!("{name} inbox: accept and drain, {handlers} handlers, x plain");
        report.at_least(&work, found.ratio, target, &found.beside_plain());
    }
}

fn secret() -> Secret {
    Secret::new("whsec_bench").unwrap()
}

struct Server(std::net::SocketAddr);

impl Server {
    async fn start(inbox: impl Inbox) -> Self {
        let receiver = InboxReceiver::start(Verifier::<Labyrinthe>::new(secret()), inbox);
        let route = limbo_verify_axum::inbox(receiver.await.unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, axum::Router::new().route("/", route)).into_future());
        Self(address)
    }

    async fn load(&self) -> u64 {
        let mut connections = Vec::new();
        for _ in 0..CALLERS {
            connections.push((TcpStream::connect(self.0).await.unwrap(), secret()));
        }
        repeat(connections, deliver).await
    }
}

async fn deliver((mut socket, secret): (TcpStream, Secret)) -> (TcpStream, Secret) {
    let (id, now) = (new_id(), Timestamp::now().as_second());
    let body = format!(
        r#"{{"id":"{id}","event":"message.status_changed","timestamp":{now},"data":{{"message_id":"{id}","recipient":"+15550100199","status":"delivered","reference":"order-1"}}}}"#
    );
    let signature = limbo_verify::sign::<Labyrinthe>(body.as_bytes(), &secret, now);
    let request = format!(
        "POST / HTTP/1.1\r\nhost: bench\r\nx-signature: {signature}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = Vec::with_capacity(256);
    while !answer.ends_with(b"\r\n\r\n") {
        assert!(socket.read_buf(&mut answer).await.unwrap() > 0);
        assert!(answer.starts_with(b"HTTP/1.1 200"), "not acknowledged");
    }
    (socket, secret)
}

#[derive(Clone)]
enum Plain {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

/// Runs `$body` on the pool, with `$sql` as `$text` in that database's dialect.
macro_rules! either {
    ($plain:expr, $pool:ident, $sql:ident = $text:literal => $body:expr) => {
        match $plain {
            Plain::Sqlite($pool) => {
                let $sql = $text
                    .replace("NOW", "unixepoch() * 1000")
                    .replace("DAY", "86400000");
                let $sql = sqlx::AssertSqlSafe($sql.replace("FOR UPDATE SKIP LOCKED", ""));
                $body
            }
            Plain::Postgres($pool) => {
                let $sql = $text
                    .replace("NOW", "now()")
                    .replace("DAY", "interval '1 day'");
                let $sql = sqlx::AssertSqlSafe($sql);
                $body
            }
        }
    };
}

#[async_trait]
impl Inbox for Plain {
    async fn put(&self, event: &RawEvent, _: Duration) -> Result<Put, StoreError> {
        let stored = either!(self, pool, sql = "
            INSERT INTO limbo_verify_inbox
            (key, id, kind, body, endpoint, provider, due_at, received_at, retention)
            VALUES ($1, $1, $2, $3, 'bench', 'labyrinthe', NOW, NOW, DAY) ON CONFLICT DO NOTHING" => {
            let put = sqlx::query(sql).bind(event.id.as_bytes()).bind(event.kind.as_bytes());
            put.bind(&event.body[..]).execute(pool).await?.rows_affected()
        });
        Ok(if stored == 1 {
            Put::Stored
        } else {
            Put::Duplicate
        })
    }
}

impl Plain {
    /// Takes and finishes events until the load is `over` and none is left. Gives their number.
    async fn work(self, over: Arc<AtomicBool>) -> u64 {
        let mut handled = 0;
        loop {
            let was_over = over.load(SeqCst);
            let taken: Vec<(Vec<u8>, Vec<u8>)> = either!(&self, pool, sql = "
                UPDATE limbo_verify_inbox SET state = 'running', due_at = NOW + DAY WHERE key = (
                    SELECT key FROM limbo_verify_inbox
                    WHERE endpoint = 'bench' AND provider = 'labyrinthe'
                      AND state IN ('waiting', 'running') AND due_at <= NOW
                    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
                RETURNING key, body" => sqlx::query_as(sql).fetch_all(pool).await.unwrap());
            let Some((key, body)) = taken.into_iter().next() else {
                if was_over {
                    return handled;
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
                continue;
            };
            Event::<Labyrinthe>::from_trusted(body).unwrap();
            either!(&self, pool, sql = "
                UPDATE limbo_verify_inbox SET state = 'done', body = NULL, due_at = NOW + DAY
                WHERE key = $1" => _ = sqlx::query(sql).bind(key).execute(pool).await.unwrap());
            handled += 1;
        }
    }
}
