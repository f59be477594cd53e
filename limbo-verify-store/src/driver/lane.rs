//! Group commit. Requests that arrive while one batch is being written form the next, so a busy
//! store shares each durable write and an idle one adds no wait.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::link::{Fault, Link};
use crate::Error;

const QUEUE: usize = 4096;
const BATCH_REQUESTS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

/// Something that can be sent in a batch. The requests of a batch are concurrent, so they may
/// take effect in any order.
pub(crate) trait Request: Sized + Send + Sync + 'static {
    type Session: ?Sized + Send;
    type Reply: Send;

    fn bytes(&self) -> usize;

    /// Gives one reply for each request, in their order.
    fn send<'a>(
        session: &'a mut Self::Session,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<Vec<Self::Reply>, Fault>>;

    /// Removes a few expired records, and says whether more may be left.
    fn sweep(session: &mut Self::Session) -> BoxFuture<'_, Result<bool, Fault>>;
}

type Caller<R> = oneshot::Sender<Result<<R as Request>::Reply, Error>>;
type Queued<R> = (R, Caller<R>);

/// The way to one connection. A task owns it, so a caller that is cancelled disturbs nothing.
pub(crate) struct Lane<R: Request>(Mutex<Entrance<R>>);

struct Entrance<R: Request> {
    link: Link<R::Session>,
    queue: Option<mpsc::Sender<Queued<R>>>,
}

impl<R: Request> Lane<R> {
    pub(crate) fn new(link: Link<R::Session>) -> Self {
        Self(Mutex::new(Entrance { link, queue: None }))
    }

    /// Connects, and starts the task unless it is running.
    pub(crate) async fn prepare(&self) -> Result<(), Error> {
        let mut link = self.link();
        link.connect().await?;
        self.queue(Some(link));
        Ok(())
    }

    /// A link of its own to the same place.
    pub(crate) fn link(&self) -> Link<R::Session> {
        let entrance = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entrance.link.another()
    }

    pub(crate) async fn ask(&self, request: R) -> Result<R::Reply, Error> {
        let (caller, reply) = oneshot::channel();
        // If this fails the caller is dropped with it, which the next line reports.
        let _ = self.queue(None).send((request, caller)).await;
        let stopped = |_| Error::Database("the store's runtime has stopped".into());
        reply.await.map_err(stopped)?
    }

    fn queue(&self, connected: Option<Link<R::Session>>) -> mpsc::Sender<Queued<R>> {
        let mut entrance = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &entrance.queue {
            Some(queue) if !queue.is_closed() => queue.clone(),
            // Never started, or started on a runtime that has since been shut down.
            _ => {
                let (queue, requests) = mpsc::channel(QUEUE);
                let link = connected.unwrap_or_else(|| entrance.link.another());
                tokio::spawn(serve(link, requests));
                entrance.queue.insert(queue).clone()
            }
        }
    }
}

async fn serve<R: Request>(mut link: Link<R::Session>, mut queue: mpsc::Receiver<Queued<R>>) {
    let mut next_sweep = std::pin::pin!(tokio::time::sleep(Duration::from_secs(1)));
    loop {
        tokio::select! {
            first = queue.recv() => match first {
                Some(first) => {
                    send(&mut link, gather(first, &mut queue)).await;
                    let_callers_return(&queue).await;
                }
                None => return,
            },
            () = &mut next_sweep => {
                let swept = link.call(&(), |session, ()| R::sweep(session)).await;
                let more = swept.map_err(Error::from).unwrap_or_else(|error| {
                    tracing::warn!(error = error.to_string(), "expired ids were not removed");
                    false
                });
                // While more are left the timer stays due, and sweeps take turns with batches.
                if !more {
                    next_sweep.as_mut().reset(Instant::now() + SWEEP_INTERVAL);
                }
            }
        }
    }
}

/// Those just answered often ask again at once. Yielding while they do lets them join the next
/// batch, where otherwise two halves of the callers would take turns at the disk for ever.
async fn let_callers_return<T>(queue: &mpsc::Receiver<T>) {
    loop {
        let waiting = queue.len();
        tokio::task::yield_now().await;
        if queue.len() == waiting || queue.len() >= BATCH_REQUESTS {
            return;
        }
    }
}

fn gather<R: Request>(
    first: Queued<R>,
    queue: &mut mpsc::Receiver<Queued<R>>,
) -> (Vec<R>, Vec<Caller<R>>) {
    let room = BATCH_REQUESTS.min(queue.len() + 1);
    let (mut requests, mut callers) = (Vec::with_capacity(room), Vec::with_capacity(room));
    let mut bytes = 0;
    let waiting = std::iter::once(first).chain(std::iter::from_fn(|| queue.try_recv().ok()));
    for (request, caller) in waiting.filter(|(_, caller)| !caller.is_closed()) {
        bytes += request.bytes();
        requests.push(request);
        callers.push(caller);
        if requests.len() == BATCH_REQUESTS || bytes >= BATCH_BYTES {
            break;
        }
    }
    (requests, callers)
}

/// Halves a batch that holds a refused request until that request stands alone.
async fn send<R: Request>(link: &mut Link<R::Session>, batch: (Vec<R>, Vec<Caller<R>>)) {
    let mut parts = vec![batch];
    while let Some((mut requests, mut callers)) = parts.pop() {
        if requests.is_empty() {
            continue;
        }
        match link.call(&requests[..], R::send).await {
            Ok(replies) => {
                for (caller, reply) in callers.into_iter().zip(replies) {
                    let _ = caller.send(Ok(reply));
                }
            }
            Err(Fault::Row(_)) if requests.len() > 1 => {
                let half = requests.len() / 2;
                parts.push((requests.split_off(half), callers.split_off(half)));
                parts.push((requests, callers));
            }
            Err(fault) => {
                let error = Error::from(fault);
                for caller in callers {
                    let _ = caller.send(Err(error.clone()));
                }
            }
        }
    }
}
