//! What is done with each event: run the program, then print the line.

use std::sync::Arc;
use std::time::Duration;

use limbo_verify::{Event, Provider};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::program::Program;
use crate::event_line::event_line;
use crate::failure::Failure;
use crate::output;

pub(super) struct Handler {
    pub(super) program: Option<Program>,
    pub(super) jobs: usize,
    pub(super) limit: Duration,
    pub(super) slots: Arc<Semaphore>,
    /// Told when stdout fails. No event can be finished after that, so the listener stops.
    pub(super) output_failed: mpsc::Sender<Failure>,
}

/// One of the `--jobs` places, which all providers share.
pub(super) struct Slot {
    handler: Arc<Handler>,
    _permit: OwnedSemaphorePermit,
}

impl Handler {
    pub(super) async fn slot(self: Arc<Self>) -> Slot {
        let permit = Arc::clone(&self.slots).acquire_owned().await;
        Slot {
            _permit: permit.expect("the semaphore is never closed"),
            handler: self,
        }
    }

    async fn run_and_print<P: Provider>(&self, event: Event<P>) -> Result<(), String> {
        if let Some(program) = &self.program {
            program.run(&event).await?;
        }
        // A slow reader of stdout must not hold up the threads that renew leases.
        let printed = tokio::task::spawn_blocking(move || output::print_json(event_line(&event)));
        let printed = printed.await.map_err(|error| error.to_string())?;
        printed.map_err(|failure| {
            let why = failure.to_string();
            let _ = self.output_failed.try_send(failure);
            why
        })
    }
}

impl Slot {
    /// The time limit starts here, so the wait for a slot is not taken from the program's time.
    pub(super) async fn handle<P: Provider>(self, event: Event<P>) -> Result<(), String> {
        let limit = self.handler.limit;
        let result = tokio::time::timeout(limit, self.handler.run_and_print(event)).await;
        result.unwrap_or_else(|_| Err(format!("stopped after the --timeout of {limit:?}")))
    }
}
