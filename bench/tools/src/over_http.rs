//! The sender against a route that does nothing, then against `listen`. Both share the machine.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::post;
use bench_report::Report;
use limbo_verify::{Bytes, Limbo, Secret};
use limbo_verify_sender::{Sample, Sender};

use crate::bodies::{SIZES, sample};
use crate::{Result, SECRET};

const LISTENERS: [(&str, &str); 4] = [
    ("`listen`", ""),
    ("`listen` with a program", "--store memory -- cat"),
    (
        "`listen` with a program and SQLite",
        "--store sqlite:ids.db --name b -- cat",
    ),
    (
        "`listen --inbox`, answers only",
        "--store sqlite:inbox.db --name b --inbox",
    ),
];

pub(crate) async fn deliveries(report: &Report, command: &Path) -> Result {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let bare = socket.local_addr()?.to_string();
    let routes = Router::new().route("/webhooks/limbo", post(async |_: Bytes| {}));
    tokio::spawn(axum::serve(socket, routes).into_future());

    for (size, added) in SIZES {
        let sample = sample::<Limbo>(added)?;
        let detail = rate(&bare, &sample).await?;
        report.figure(&format!("sender to a bare route, {size}"), &detail);
        for (name, flags) in LISTENERS {
            let folder = tempfile::tempdir()?;
            let (_listener, address) = Listener::start(command, flags, folder.path())?;
            report.figure(&format!("{name}, {size}"), &rate(&address, &sample).await?);
        }
    }
    Ok(())
}

/// Delivers for 1.5 s over 16 connections, each event with a new id. Making them is not timed.
async fn rate(address: &str, sample: &Sample<Limbo>) -> Result<String> {
    let url = format!("http://{address}/webhooks/limbo");
    let sender = Sender::<Limbo>::new(&url, Secret::new(SECRET)?)?.speed(u32::MAX);
    let batch = ((32 << 20) / sample.body().len()).min(500);
    let (mut sent, mut elapsed) = (0, Duration::ZERO);
    while elapsed < Duration::from_millis(1500) {
        let events = (sent..sent + batch).map(|n| sample.clone().with_id(&format!("evt_{n}")));
        let events = events.collect::<std::result::Result<Vec<_>, _>>()?;
        let started = Instant::now();
        let deliveries = sender.deliver_all(events).await;
        elapsed += started.elapsed();
        if let Some(retried) = deliveries.iter().find(|it| it.attempts.len() > 1) {
            return Err(format!("an attempt failed: {:?}", retried.attempts[0].answer).into());
        }
        sent += batch;
    }
    Ok(format!(
        "{:.0} events a second",
        sent as f64 / elapsed.as_secs_f64()
    ))
}

struct Listener(Child);

impl Listener {
    fn start(command: &Path, flags: &str, folder: &Path) -> Result<(Self, String)> {
        let (log, log_writer) = std::io::pipe()?;
        let child = Command::new(command.canonicalize()?)
            .args(["listen", "--addr", "127.0.0.1:0"])
            .args(flags.split_whitespace())
            .env("LIMBO_WEBHOOK_SECRET", SECRET)
            .env_remove("LIMBO_VERIFY_STORE")
            .current_dir(folder)
            .stdout(Stdio::null())
            .stderr(log_writer)
            .spawn()?;
        let listener = Self(child);
        let (mut log, mut line) = (BufReader::new(log), String::new());
        log.read_line(&mut line)?;
        std::thread::spawn(move || std::io::copy(&mut log, &mut std::io::sink()));
        match line.trim().strip_prefix("listening on ") {
            Some(address) => Ok((listener, address.to_owned())),
            None => Err(format!("`listen {flags}` did not start: {line}").into()),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
