//! What is done with each event: run the program or call the app, then print the line.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use limbo_verify::{Provider, RawEvent};
use limbo_verify_store::Verdict;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use super::forward::Forward;
use super::program::Program;
use crate::event_line::raw_event_line;
use crate::failure::Failure;
use crate::output;
use crate::spool::Spool;

/// How long a failure waits to learn that we are being stopped too. It also keeps a backlog from
/// spinning against an app that is down.
const STOP_WAIT: Duration = Duration::from_millis(500);

pub(super) enum Work {
    Program(Program),
    Forward(Forward),
}

/// Why an event is not finished.
#[derive(Debug)]
pub(super) enum Unfinished {
    /// The program or app had the event.
    Failed(String),
    /// It never saw the event, so the event is not to blame.
    NotBegun(String),
}

impl std::fmt::Display for Unfinished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Failed(why) | Self::NotBegun(why)) = self;
        f.write_str(why)
    }
}

pub(super) struct Handler {
    /// With none, events are only watched.
    pub(super) work: Option<Work>,
    /// For each provider.
    pub(super) jobs: usize,
    pub(super) limit: Duration,
    pub(super) stdout: Spool,
    pub(super) stopping: watch::Sender<bool>,
}

impl Handler {
    /// Also gives the failure of stdout that ends `listen`: a reader that has gone, or any failure
    /// when there is nothing to do but print.
    pub(super) fn new(
        work: Option<Work>,
        jobs: usize,
        limit: Duration,
    ) -> (Self, mpsc::Receiver<Failure>) {
        let (ends, ending) = mpsc::channel(1);
        let (only_prints, failing) = (work.is_none(), AtomicBool::new(false));
        let stdout = Spool::start("stdout", move |line| {
            let written = output::write(line);
            let was_failing = failing.swap(written.is_err(), Relaxed);
            let Err(failure) = written else { return true };
            if only_prints || matches!(failure, Failure::ClosedPipe) {
                let _ = ends.try_send(failure);
            } else if !was_failing {
                tracing::warn!("{failure}");
            }
            false
        });
        let handler = Self {
            work,
            jobs,
            limit,
            stdout,
            stopping: watch::Sender::new(false),
        };
        (handler, ending)
    }

    pub(super) async fn handle<P: Provider>(&self, event: &RawEvent) -> Result<(), Unfinished> {
        match &self.work {
            Some(Work::Program(program)) => program.run(event, self.limit).await?,
            Some(Work::Forward(app)) => app.run(event, self.limit).await?,
            None => {
                let printing = self.stdout.write(output::line(raw_event_line::<P>(event)));
                return match timeout(self.limit, printing).await {
                    Ok(true) => Ok(()),
                    _ => Err(Unfinished::Failed("stdout did not take the event".into())),
                };
            }
        }
        self.print::<P>(event).await;
        Ok(())
    }

    /// As [`handle`](Self::handle) for a worker, where only the event's own failure may spend an
    /// attempt. A service manager may stop the program or the app along with us, in either order.
    pub(super) async fn attempt<P: Provider>(&self, event: &RawEvent) -> Result<Verdict, String> {
        let Err(unfinished) = self.handle::<P>(event).await else {
            return Ok(Verdict::Done);
        };
        let mut stopping = self.stopping.subscribe();
        let stopped = timeout(STOP_WAIT, stopping.wait_for(|&stopping| stopping));
        match (unfinished, stopped.await.is_ok()) {
            (Unfinished::Failed(why), false) => Err(why),
            (unfinished, _) => Ok(Verdict::Postpone(unfinished.to_string())),
        }
    }

    /// Prints an event whose fate does not hang on it.
    pub(super) async fn print<P: Provider>(&self, event: &RawEvent) {
        let line = output::line(raw_event_line::<P>(event));
        self.stdout.offer(line).await;
    }
}
