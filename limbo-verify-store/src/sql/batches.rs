//! Group commit. Requests that arrive while one batch is being written form the next, so a busy
//! store shares each durable write and an idle one adds no wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, oneshot};

use super::{Connection, Fault, Link, SILENCE};
use crate::Error;
use crate::inbox::Endpoint;

const QUEUE: usize = 4096;
const BATCH_REQUESTS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;
/// With more callers than this about, a batch waits a moment for them.
const BUSY: usize = 8;
const GATHER: Duration = Duration::from_millis(1);
/// How long a batch may take for a caller that never gives up.
const LONGEST: Duration = Duration::from_secs(600);

/// Something that can be sent in a batch. The requests of a batch are concurrent, so they may
/// take effect in any order.
pub(crate) trait Request: Sized + Send + Sync + 'static {
    type Reply: Send;

    fn bytes(&self) -> usize;

    /// Gives one reply for each request, in their order.
    fn send<'a>(
        connection: &'a mut dyn Connection,
        endpoint: &'a Endpoint,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<Vec<Self::Reply>, Fault>>;
}

type Caller<R> = oneshot::Sender<Result<<R as Request>::Reply, Error>>;
type Batch<R> = Vec<(R, Caller<R>)>;

/// The way to one connection. A task owns it, so a caller that is cancelled disturbs nothing.
pub(crate) struct Batches<R: Request>(mpsc::Sender<(R, Caller<R>)>);

impl<R: Request> Batches<R> {
    pub(crate) fn new(endpoint: &Arc<Endpoint>) -> Self {
        let (sender, queue) = mpsc::channel(QUEUE);
        let writer = Writer {
            link: Link::new(&endpoint.database),
            endpoint: Arc::clone(endpoint),
            again: VecDeque::new(),
            warned_at: None,
        };
        limbo_verify::backend::spawn(writer.serve(queue));
        Self(sender)
    }

    /// Waits for as long as the caller does, whose time limit is therefore the one that counts.
    pub(crate) async fn ask(&self, request: R) -> Result<R::Reply, Error> {
        let (caller, reply) = oneshot::channel();
        // If this fails the caller is dropped with it, which the next line reports.
        let _ = self.0.send((request, caller)).await;
        reply
            .await
            .map_err(|_| Error::database("the store has stopped"))?
    }
}

/// A batch so far, and its bytes.
struct Gathered<R: Request>(Batch<R>, usize);

impl<R: Request> Gathered<R> {
    fn push(&mut self, request: (R, Caller<R>)) {
        self.1 += request.0.bytes();
        self.0.push(request);
    }

    fn is_full(&self) -> bool {
        self.0.len() >= BATCH_REQUESTS || self.1 >= BATCH_BYTES
    }
}

struct Writer<R: Request> {
    link: Link,
    endpoint: Arc<Endpoint>,
    /// Parts of batches that failed. They take turns with new ones, so that a request which is
    /// refused, or waits for a lock, holds up no other.
    again: VecDeque<Batch<R>>,
    warned_at: Option<Instant>,
}

impl<R: Request> Writer<R> {
    async fn serve(mut self, mut queue: mpsc::Receiver<(R, Caller<R>)>) {
        let mut expected = 0;
        loop {
            let mut batch = Gathered(Vec::new(), 0);
            match self.again.pop_front() {
                Some(part) => self.send(part).await,
                None => match queue.recv().await {
                    Some(first) => batch.push(first),
                    None => return,
                },
            }
            // Those just answered often ask again at once. Without this wait, two halves of the
            // callers would take turns at the disk for ever.
            if expected > BUSY {
                let returning = async {
                    while batch.0.len() < expected && !batch.is_full() {
                        batch.push(queue.recv().await?);
                    }
                    Some(())
                };
                let _ = tokio::time::timeout(GATHER, returning).await;
            }
            while !batch.is_full()
                && let Ok(request) = queue.try_recv()
            {
                batch.push(request);
            }
            let answered = batch.0.len();
            self.send(batch.0).await;
            expected = answered + queue.len();
        }
    }

    async fn send(&mut self, mut batch: Batch<R>) {
        batch.retain(|(_, caller)| !caller.is_closed());
        if batch.is_empty() {
            return;
        }
        let (requests, mut callers): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let argument = (Arc::clone(&self.endpoint), requests);
        let call = self
            .link
            .call(&argument, |connection, (endpoint, requests)| {
                R::send(connection, endpoint, requests)
            });
        let began = Instant::now();
        let given_up = async {
            tokio::time::sleep(SILENCE).await;
            let gone = join_all(callers.iter_mut().map(oneshot::Sender::closed));
            let _ = tokio::time::timeout(LONGEST, gone).await;
        };
        let result = tokio::select! {
            biased;
            result = call => result,
            () = given_up => Err(Link::silent(began.elapsed()).into()),
        };

        match result {
            Ok(replies) => {
                for (caller, reply) in callers.into_iter().zip(replies) {
                    let _ = caller.send(Ok(reply));
                }
            }
            Err(Fault::Refused(_) | Fault::Locked(_)) if callers.len() > 1 => {
                let mut first: Batch<R> = argument.1.into_iter().zip(callers).collect();
                let second = first.split_off(first.len() / 2);
                self.again.extend([first, second]);
            }
            Err(Fault::Locked(error)) => {
                if self.warned_at.is_none_or(|at| at.elapsed() > SILENCE) {
                    tracing::warn!(
                        error = error.to_string(),
                        "waiting for a lock in the database"
                    );
                    self.warned_at = Some(began);
                }
                self.again
                    .push_back(argument.1.into_iter().zip(callers).collect());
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
