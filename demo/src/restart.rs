//! An event outlives the process that acknowledged it. The demo runs itself as that process.

use std::process::Stdio;
use std::time::Duration;

use axum::Router;
use limbo_verify::{Event, Limbo, Secret, Verifier};
use limbo_verify_sender::{Sample, Sender};
use limbo_verify_store::{SqlInbox, SqliteStore};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::timeout;

use crate::receivers::{Failure, SECRET};

const PATIENCE: Duration = Duration::from_secs(60);

/// The service: an inbox at `url`, and a handler that takes `seconds`.
pub(crate) async fn serve(url: &str, seconds: u64) -> Result<(), Failure> {
    async fn handle(work: Duration, event: Event<Limbo>) -> std::io::Result<()> {
        println!("{}", event.id);
        tokio::time::sleep(work).await;
        Ok(())
    }

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("http://{}/", listener.local_addr()?);
    let db = SqliteStore::connect(url, "demo").await?;
    // Far shorter than the defaults, so that the demo need not wait.
    let second = Duration::from_secs(1);
    let receiver = db
        .receive(Verifier::new(Secret::new(SECRET)?))
        .state(Duration::from_secs(seconds))
        .lease(second)
        .backoff(second / 10, second)
        .handle(handle)
        .await?;
    let routes = Router::new().route("/", limbo_verify_axum::inbox(receiver));
    Ok(axum::serve(listener, routes).await?)
}

struct Service {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Service {
    async fn start(url: &str, seconds: &str) -> Result<(Self, Sender<Limbo>), Failure> {
        let mut process = Command::new(std::env::current_exe()?)
            .args([url, seconds])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let lines = BufReader::new(process.stdout.take().ok_or("no stdout")?).lines();
        let mut service = Self { process, lines };
        let sender = Sender::new(&service.next_line().await?, Secret::new(SECRET)?)?;
        Ok((service, sender))
    }

    async fn next_line(&mut self) -> Result<String, Failure> {
        let line = timeout(PATIENCE, self.lines.next_line()).await??;
        Ok(line.ok_or("the service has ended")?)
    }
}

/// Prints each step, and returns how many went wrong.
pub(crate) async fn show() -> Result<usize, Failure> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite:{}", folder.path().join("inbox.db").display());
    let inbox = SqlInbox::connect(&url, "demo").await?;
    let event = Sample::new("delivery.created");
    let mut wrong = 0;
    let mut step = |what: &str, is_right: bool| {
        println!("{what:<86} {}", if is_right { "ok" } else { "WRONG" });
        wrong += usize::from(!is_right);
    };

    let (mut first, sender) = Service::start(&url, "3600").await?;
    let is_acknowledged = sender.send(&event).await.is_acknowledged();
    step(
        "A service with an SQLite inbox answers 200",
        is_acknowledged,
    );
    let began = first.next_line().await?;
    first.process.kill().await?;
    step(
        "It is killed in the middle of its handler",
        began == event.id(),
    );

    let (mut second, sender) = Service::start(&url, "0").await?;
    let began = second.next_line().await?;
    timeout(PATIENCE, inbox.idle()).await??;
    step(
        "Started again, it finishes the event, which nobody has sent again",
        began == event.id(),
    );
    let is_acknowledged = sender.send(&event).await.is_acknowledged();
    timeout(PATIENCE, inbox.idle()).await??;
    second.process.kill().await?;
    let is_quiet = second.lines.next_line().await?.is_none();
    step(
        "A late duplicate gets 200, and is not handled",
        is_acknowledged && is_quiet,
    );
    Ok(wrong)
}
