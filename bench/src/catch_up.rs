//! Limbo's catch-up over 10,000 and 100,000 missed events: its time, and its peak memory.
//!
//! Each run is a child process, so that its memory is apart from the sandbox's. Memory is read from
//! `/proc`, so this needs Linux.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::routing::post;
use limbo_verify::{Event, Limbo, MemoryStore, Receiver, Secret, Timestamp, Verifier};
use limbo_verify_axum::Webhook;
use limbo_verify_client::{Api, ApiToken, ReceiverUrl, limbo};
use limbo_verify_sender::Sample;
use limbo_verify_sender::sandbox::Sandbox;
use tokio::net::TcpListener;

use crate::Result;
use crate::bodies::secret;
use crate::process::{child, memory_of};
use crate::report::Report;
use crate::rounds::Rounds;

const IN_PROCESS: &str = "in process";
const TOKEN: &str = "bench-token";
const KIND: &str = "delivery.created";

struct Run {
    seconds: f64,
    megabytes: f64,
}

pub async fn rows(report: &mut Report) -> Result {
    let histories = [History::of(100_000).await?, History::of(10_000).await?];
    for (mode, rounds) in [(IN_PROCESS, 3), ("by delivery", 1)] {
        let time = format!("catch-up {mode}: time at 100,000 / at 10,000");
        let memory = format!("catch-up {mode}: peak MB at 100,000");
        if !report.wants(&time) && !report.wants(&memory) {
            continue;
        }
        let mut peak = 0.0_f64;
        let found = Rounds::of(rounds, &histories, async |history| {
            let to = match mode {
                IN_PROCESS => String::new(),
                _ => serve().await.unwrap(),
            };
            let run = history.run(&to).await.unwrap();
            peak = peak.max(run.megabytes);
            run.seconds
        })
        .await;
        let detail = format!("{:.2} s, {:.2} s", found.median(0), found.median(1));
        report.at_most(&time, found.ratio(0, 1), 15.0, &detail);
        report.at_most(&memory, peak, 200.0, "");
    }
    Ok(())
}

/// A sandbox whose one endpoint has missed `events`.
struct History {
    sandbox: Sandbox,
    endpoint: String,
    events: u32,
}

impl History {
    async fn of(events: u32) -> Result<Self> {
        let sandbox = Sandbox::builder().token(Secret::new(TOKEN)?);
        let sandbox = sandbox.start().await?;
        let new = limbo::NewEndpoint::new(serve().await?, [KIND]);
        let issued = client(&sandbox.base_url())?.register(&new).await?;
        for _ in 0..events {
            sandbox.emit_missed(Sample::<Limbo>::new(KIND))?;
        }
        Ok(Self {
            sandbox,
            endpoint: issued.resource?.id,
            events,
        })
    }

    /// Catches up by delivery to `to`, or in process if that is empty.
    async fn run(&self, to: &str) -> Result<Run> {
        let child = child(&["catch-up", &self.sandbox.base_url(), &self.endpoint, to]);
        let output = tokio::process::Command::from(child).output().await?;
        let figures = String::from_utf8_lossy(&output.stdout);
        let figures: Vec<f64> = figures.split_whitespace().flat_map(str::parse).collect();
        match figures[..] {
            [done, seconds, megabytes] if done == f64::from(self.events) => {
                Ok(Run { seconds, megabytes })
            }
            _ => Err(format!("not all {} events were done: {output:?}", self.events).into()),
        }
    }
}

/// The child: prints the events done, the seconds taken and its peak megabytes.
pub async fn catch_up(base_url: &str, endpoint: &str, to: &str) -> Result {
    let start = Instant::now();
    let since = Timestamp::now().checked_sub(Duration::from_secs(3600))?;
    let missed = client(base_url)?.missed(endpoint, since).await?;
    let done = if to.is_empty() {
        missed
            .handle(&receiver().await?, None, handle)
            .await?
            .handled
    } else {
        let report = missed.deliver(&ReceiverUrl::new(to)?, &secret()).await?;
        report.acknowledged
    };
    let seconds = start.elapsed().as_secs_f64();
    let megabytes = memory_of(std::process::id(), "VmHWM") / 1e6;
    println!("{done} {seconds} {megabytes}");
    Ok(())
}

async fn serve() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let route = post(|webhook: Webhook<Limbo>| webhook.once(handle));
    let app = axum::Router::new().route("/", route);
    tokio::spawn(axum::serve(listener, app.with_state(receiver().await?)).into_future());
    Ok(url)
}

async fn handle(event: Event<Limbo>) -> std::result::Result<(), Infallible> {
    std::hint::black_box(event);
    Ok(())
}

async fn receiver() -> Result<Receiver<Limbo>> {
    let verifier = Verifier::new(secret());
    Ok(Receiver::start(verifier, MemoryStore::new()).await?)
}

fn client(base_url: &str) -> Result<limbo::Client> {
    Ok(limbo::Client::new(Api::new(
        base_url,
        ApiToken::new(TOKEN)?,
    )?))
}
