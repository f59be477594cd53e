//! The sender against a route that does nothing, then against `listen`. All share the machine.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use limbo_verify::{Bytes, Labyrinthe};
use limbo_verify_sender::{Sample, Sender};

use crate::Result;
use crate::bodies::{SECRET, SIZES, secret, varied};
use crate::databases::{Database, Engine};
use crate::inbox::campaign::new_message;
use crate::inbox::{NAME, is_finished, until};
use crate::process::limbo_verify;
use crate::report::Report;
use crate::rounds::{Rounds, per_second};

/// A row's name, and the flags of its `listen`. STORE and APP stand for their URLs.
const LISTENERS: [(&str, Option<&str>); 6] = [
    ("sender to a bare route", None),
    ("`listen`", Some("")),
    ("`listen` with a program", Some("--store memory -- cat")),
    (
        "`listen` with a program and SQLite",
        Some("--store STORE -- cat"),
    ),
    ("`listen --inbox`, answers only", Some(STORE_ONLY)),
    ("`listen --inbox`, forwarded", Some(FORWARD)),
];
const STORE_ONLY: &str = "--store STORE --inbox";
const FORWARD: &str = "--store STORE --inbox --forward APP";
const FORWARD_SECRET: &str = "whsec_YSBrZXkgdGhhdCBvbmx5IGJlbmNobWFya3MgdXNlLi4=";
/// The cheapest program that reads its event.
const CAT: &str = "--store STORE --inbox -- cat";
/// The program that does what `--forward` does.
const CURL: &str = "--store STORE --inbox -- curl -sf --noproxy * --data-binary @- APP";

pub async fn rows(report: &mut Report) -> Result {
    let app = App::start().await?;
    for engine in Engine::BOTH {
        for (how, program, is_backlog, count) in [
            ("`curl` for each", CURL, false, 1_000),
            ("`cat` for each", CAT, false, 3_000),
            ("`cat` for each, on a backlog", CAT, true, 6_000),
        ] {
            let name = format!(
                "{}: `listen --inbox --forward` / a program, {how}",
                engine.name()
            );
            if report.wants(&name) {
                let events = events(0, count)?;
                let carry = async |flags: &&str| {
                    rate(engine, Some(flags), &app, &events, is_backlog)
                        .await
                        .unwrap()
                };
                let found = Rounds::of(3, &[FORWARD, program], carry).await;
                let rates = found.rates(&["forward", "program"]);
                report.at_least(&name, found.ratio(0, 1), 5.0, &rates);
            }
        }
    }
    for (size, bytes) in SIZES {
        let name = |listener| format!("{listener}, {size}, a second");
        let wanted = Vec::from_iter(
            LISTENERS
                .into_iter()
                .filter(|row| report.wants(&name(row.0))),
        );
        if wanted.is_empty() {
            continue;
        }
        let events = events(bytes, if bytes < 1 << 20 { 2_000 } else { 64 })?;
        let found = Rounds::of(3, &wanted, async |&(_, flags)| {
            rate(Engine::Sqlite, flags, &app, &events, false)
                .await
                .unwrap()
        })
        .await;
        for (side, (listener, _)) in wanted.iter().enumerate() {
            report.figure(&name(listener), found.median(side), "");
        }
    }
    Ok(())
}

/// Status events, each with an id and a message of its own.
fn events(bytes: usize, count: usize) -> Result<Vec<Sample<Labyrinthe>>> {
    let sample = varied::<Labyrinthe>(bytes);
    let event = |n| {
        Ok(sample
            .clone()
            .with_id(&format!("evt_{n}"))?
            .set("data.message_id", new_message())?)
    };
    (0..count).map(event).collect()
}

/// Delivers over 16 connections. With a worker, the clock runs until all are recorded as done.
/// For a backlog it starts with the worker, once all are stored.
async fn rate(
    engine: Engine,
    flags: Option<&str>,
    app: &App,
    events: &[Sample<Labyrinthe>],
    is_backlog: bool,
) -> Result<f64> {
    let database = Database::new(engine).await;
    let mut listener = flags
        .map(|flags| if is_backlog { STORE_ONLY } else { flags })
        .map(|flags| Listener::start(flags, &database, app))
        .transpose()?;
    let url = listener.as_ref().map_or(&app.url, |listener| &listener.url);
    let sender = Sender::<Labyrinthe>::new(url, secret())?.speed(u32::MAX);
    let has_worker = matches!(flags, Some(FORWARD | CAT | CURL));

    let (to_send, mut began) = (events.to_vec(), Instant::now());
    let deliveries = sender.deliver_all(to_send).await;
    if let (true, Some(flags)) = (is_backlog, flags) {
        drop(listener.take());
        began = Instant::now();
        listener = Some(Listener::start(flags, &database, app)?);
    }
    if has_worker {
        until(Duration::from_millis(5), async || {
            is_finished(&database, 0).await
        })
        .await;
    }
    let rate = per_second(events.len(), began);

    if let Some(retried) = deliveries.iter().find(|it| it.attempts.len() > 1) {
        return Err(format!("an attempt failed: {:?}", retried.attempts[0].answer).into());
    }
    if flags.is_some_and(|flags| flags.contains("--inbox")) {
        assert_eq!(
            database
                .number("SELECT count(*) FROM limbo_verify_inbox")
                .await,
            events.len()
        );
    }
    let reach_app = if matches!(flags, None | Some(FORWARD | CURL)) {
        events.len()
    } else {
        0
    };
    assert_eq!(app.requests.swap(0, Relaxed), reach_app);
    drop(listener);
    database.remove().await;
    Ok(rate)
}

/// Reads each body, and counts it.
struct App {
    url: String,
    requests: Arc<AtomicUsize>,
}

impl App {
    async fn start() -> Result<Self> {
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/", socket.local_addr()?);
        let requests = Arc::new(AtomicUsize::new(0));
        let count = requests.clone();
        let route = axum::routing::post(async move |_: Bytes| _ = count.fetch_add(1, Relaxed));
        let routes = Router::new()
            .route("/", route)
            .layer(DefaultBodyLimit::disable());
        tokio::spawn(axum::serve(socket, routes).into_future());
        Ok(Self { url, requests })
    }
}

struct Listener {
    child: Child,
    url: String,
}

impl Listener {
    fn start(flags: &str, database: &Database, app: &App) -> Result<Self> {
        let mut command = limbo_verify();
        command.args(["listen", "--addr", "127.0.0.1:0"]);
        for flag in flags.split_whitespace() {
            match flag {
                "STORE" => command.args([&database.url, "--name", NAME]),
                "APP" => command
                    .arg(&app.url)
                    .env("LIMBO_VERIFY_FORWARD_SECRET", FORWARD_SECRET),
                _ => command.arg(flag),
            };
        }
        command.env("LABYRINTHE_WEBHOOK_SECRET", SECRET);
        let child = command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut listener = Self {
            child,
            url: String::new(),
        };
        let (mut log, mut line) = (
            BufReader::new(listener.child.stderr.take().unwrap()),
            String::new(),
        );
        log.read_line(&mut line)?;
        std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
        let address = line.trim().strip_prefix("listening on ");
        let address = address.ok_or_else(|| format!("`listen {flags}` did not start: {line}"))?;
        listener.url = format!("http://{address}/webhooks/labyrinthe");
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
