//! A thread of our own. Renewals and store calls run here, where no handler can block them.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};
use tokio::task::JoinHandle;
use tracing::instrument::WithSubscriber;

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system has no resources for a runtime");
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("limbo-verify".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the system has no resources for a thread");
    handle
});

/// Runs `task` on the one thread that renews leases and talks to stores. It must never block.
///
/// Sockets and timers that it opens are driven there too. It logs to the caller's subscriber.
pub fn spawn<F>(task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    spawn_on(&RUNTIME, task)
}

pub(crate) fn spawn_on<F>(runtime: &Handle, task: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    // Where there is no subscriber yet, the task is left to find one that is installed later.
    match tracing::dispatcher::get_default(|log| log.is::<tracing::subscriber::NoSubscriber>()) {
        true => runtime.spawn(task),
        false => runtime.spawn(task.with_current_subscriber()),
    }
}
