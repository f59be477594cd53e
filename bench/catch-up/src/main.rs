//! Limbo's catch-up over 10,000 and 100,000 missed events: its time, and its peak memory.
//!
//! Each run is a child process, so that its memory is apart from the sandbox's. Memory is read from
//! `/proc`, so this needs Linux.

use std::convert::Infallible;
use std::error::Error;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use axum::routing::post;
use bench_report::{Report, median};
use limbo_verify::{Event, Limbo, MemoryStore, Receiver, Secret, Timestamp, Verifier};
use limbo_verify_axum::Webhook;
use limbo_verify_client::{Api, ApiToken, ReceiverUrl, limbo};
use limbo_verify_sender::Sample;
use limbo_verify_sender::sandbox::Sandbox;
use tokio::net::TcpListener;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const IN_PROCESS: &str = "in process";
const TOKEN: &str = "bench-token";
const KIND: &str = "delivery.created";

struct Run {
    seconds: f64,
    megabytes: f64,
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    if let [base_url, endpoint, to] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        return catch_up(base_url, endpoint, to).await;
    }
    let (small, large) = (History::of(10_000).await?, History::of(100_000).await?);
    let mut report = Report::default();
    for (mode, rounds) in [(IN_PROCESS, 5), ("by delivery", 1)] {
        // The sizes take turns, so that a busy spell on the machine slows both.
        let (mut smalls, mut larges) = (Vec::new(), Vec::new());
        for _ in 0..rounds {
            for (history, runs) in [(&small, &mut smalls), (&large, &mut larges)] {
                let to = match mode {
                    IN_PROCESS => String::new(),
                    _ => serve().await?,
                };
                runs.push(history.run(&to).await?);
            }
        }
        let (small, large) = (Run::typical(&smalls), Run::typical(&larges));
        report.at_most(
            &format!("catch-up {mode}: time at 100,000 / at 10,000"),
            large.seconds / small.seconds,
            15.0,
            &format!("{:.2} s, {:.2} s", large.seconds, small.seconds),
        );
        report.at_most(
            &format!("catch-up {mode}: peak MB at 100,000"),
            large.megabytes,
            200.0,
            &format!("{:.0} MB at 10,000", small.megabytes),
        );
    }
    Ok(report.finish())
}

impl Run {
    /// The median time, and the most memory.
    fn typical(runs: &[Self]) -> Self {
        Self {
            seconds: median(runs.iter().map(|run| run.seconds).collect()),
            megabytes: runs.iter().map(|run| run.megabytes).fold(0.0, f64::max),
        }
    }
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
        let mut child = tokio::process::Command::new(std::env::current_exe()?);
        let child = child.args([&self.sandbox.base_url(), &self.endpoint, to]);
        let output = child.output().await?;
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
async fn catch_up(base_url: &str, endpoint: &str, to: &str) -> Result<ExitCode> {
    let start = Instant::now();
    let since = Timestamp::now().checked_sub(Duration::from_secs(3600))?;
    let missed = client(base_url)?.missed(endpoint, since).await?;
    let done = if to.is_empty() {
        missed
            .handle(&receiver().await?, None, handle)
            .await?
            .handled
    } else {
        let report = missed.deliver(&ReceiverUrl::new(to)?, &secret()?).await?;
        report.acknowledged
    };
    let seconds = start.elapsed().as_secs_f64();

    let status = std::fs::read_to_string("/proc/self/status")?;
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    let kibibytes: f64 = words.nth(1).ok_or("no peak memory in /proc")?.parse()?;
    println!("{done} {seconds} {}", kibibytes * 1024.0 / 1e6);
    Ok(ExitCode::SUCCESS)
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
    let verifier = Verifier::new(secret()?);
    Ok(Receiver::start(verifier, MemoryStore::new()).await?)
}

fn client(base_url: &str) -> Result<limbo::Client> {
    Ok(limbo::Client::new(Api::new(
        base_url,
        ApiToken::new(TOKEN)?,
    )?))
}

fn secret() -> Result<Secret> {
    Ok(Secret::new("whsec_bench")?)
}
