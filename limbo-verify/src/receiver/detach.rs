use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::Handle;

use super::admitted::Admitted;
use crate::Provider;

/// Runs a future in place, and moves it to a task of its own if it is dropped half-way.
///
/// A server drops a request's future when the client hangs up. Adapters wrap the handler in this
/// so that it finishes all the same, without paying for a task on every request.
#[must_use = "futures do nothing unless awaited"]
pub struct FinishOnDrop<F> {
    future: Option<Pin<Box<F>>>,
    waiting: bool,
    spawn: Option<Spawn<F>>,
}

type Spawn<F> = fn(Pin<Box<F>>);

impl<F: Future + 'static> FinishOnDrop<F> {
    /// Guards the `handling` of a delivery, where the future may move between threads.
    #[inline]
    pub fn new<P: Provider>(delivery: Admitted<P>, handling: impl FnOnce(Admitted<P>) -> F) -> Self
    where
        F: Send,
    {
        Self::with(delivery, handling, |future| {
            tokio::spawn(async { drop(future.await) });
        })
    }

    /// The same for a future that stays on its thread, in a tokio `LocalSet` such as actix runs.
    #[inline]
    pub fn local<P: Provider>(
        delivery: Admitted<P>,
        handling: impl FnOnce(Admitted<P>) -> F,
    ) -> Self {
        Self::with(delivery, handling, |future| {
            tokio::task::spawn_local(async { drop(future.await) });
        })
    }

    #[inline]
    fn with<P: Provider>(
        delivery: Admitted<P>,
        handling: impl FnOnce(Admitted<P>) -> F,
        spawn: Spawn<F>,
    ) -> Self {
        Self {
            // Behind a layer the guard is the layer's, and a drop here is its time limit.
            spawn: (!delivery.is_claimed()).then_some(spawn),
            future: Some(Box::pin(handling(delivery))),
            waiting: false,
        }
    }
}

impl<F: Future> Future for FinishOnDrop<F> {
    type Output = F::Output;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        // Cleared first: a future that panics must not be polled again by a task.
        self.waiting = false;
        let future = self.future.as_mut().expect("taken only on drop");
        let poll = future.as_mut().poll(context);
        self.waiting = poll.is_pending();
        poll
    }
}

impl<F> Drop for FinishOnDrop<F> {
    #[inline]
    fn drop(&mut self) {
        if self.waiting
            && Handle::try_current().is_ok()
            && let (Some(spawn), Some(future)) = (self.spawn, self.future.take())
        {
            spawn(future);
        }
    }
}

impl<F> fmt::Debug for FinishOnDrop<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FinishOnDrop").finish_non_exhaustive()
    }
}
