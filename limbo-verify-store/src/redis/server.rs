//! Calls to Redis, all made on our own thread.
//!
//! The redis crate reconnects when a socket closes. It does not when one falls silent, when a
//! primary has become a replica, or after a login was refused. For those we open a new connection,
//! and go on using the old one until the new one stands.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use limbo_verify::backend::spawn;
use redis::{Cmd, FromRedisValue, Value};
use tokio::sync::{Mutex, OnceCell, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::connection::{Address, Connection, SILENCE};
use super::{checks, failed};
use crate::Error;

/// The least time between two replacements of the connection.
const REPLACEMENT_PAUSE: Duration = Duration::from_secs(1);

type Current = watch::Sender<Arc<Connection>>;
type Reply = oneshot::Sender<Result<Value, Error>>;

pub(super) struct Server {
    address: Address,
    current: OnceCell<Current>,
    replacing: Arc<Mutex<()>>,
}

impl Server {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            current: OnceCell::new(),
            replacing: Arc::default(),
        }
    }

    pub(super) async fn open(self: &Arc<Self>) -> Result<(), Error> {
        let server = Arc::clone(self);
        let opened = spawn(async move { server.current().await.map(drop) });
        opened.await.map_err(|_| panicked())?
    }

    /// Waits for an answer for as long as the caller does.
    pub(super) async fn call<T: FromRedisValue>(self: &Arc<Self>, cmd: Cmd) -> Result<T, Error> {
        let (server, (mut reply, answer)) = (Arc::clone(self), oneshot::channel());
        // A reconnection belongs to the runtime of whichever call polls it, so no call may stay
        // on the caller's.
        spawn(async move {
            if let Some(result) = server.run(&cmd, &mut reply).await.transpose() {
                let _ = reply.send(result);
            }
        });
        let value = answer.await.map_err(|_| panicked())??;
        T::from_redis_value(value).map_err(|error| failed(error.into()))
    }

    async fn current(&self) -> Result<&Current, Error> {
        in_time(self.current.get_or_try_init(async || {
            let connection = Connection::open(&self.address, None).await?;
            checks::format(&connection).await?;
            checks::durability(&connection).await;
            Ok(watch::Sender::new(Arc::new(connection)))
        }))
        .await
    }

    /// `None` if the caller has gone. The call outlives it until it is answered or proves the
    /// connection silent, since callers usually give up long before that.
    async fn run(self: &Arc<Self>, cmd: &Cmd, reply: &mut Reply) -> Result<Option<Value>, Error> {
        let mut current = tokio::select! {
            biased;
            current = self.current() => current?.subscribe(),
            () = reply.closed() => return Ok(None),
        };
        let send = async |connection: Arc<Connection>| connection.query::<Value>(cmd).await;
        // Earlier sends stay in the race, since the server may be only slow.
        let mut sends = FuturesUnordered::new();
        let mut may_be_stale = true;
        loop {
            let connection = Arc::clone(&current.borrow_and_update());
            sends.push(send(Arc::clone(&connection)));
            loop {
                tokio::select! {
                    biased;
                    Some(result) = sends.next() => match result {
                        Ok(value) => return Ok(Some(value)),
                        Err(error) if error.is_timeout() => self.replace(&connection),
                        // The server may have restarted since the last call.
                        Err(error) if error.is_io_error() && may_be_stale => may_be_stale = false,
                        Err(error) => {
                            if !error.is_io_error() {
                                self.replace(&connection);
                            }
                            return Err(failed(error));
                        }
                    },
                    _ = current.changed() => break,
                    () = sleep(SILENCE) => self.replace(&connection),
                }
                if reply.is_closed() || sends.is_empty() {
                    break;
                }
            }
            if reply.is_closed() {
                return Ok(None);
            }
        }
    }

    /// Starts to replace `old`, unless that is done or under way.
    fn replace(self: &Arc<Self>, old: &Arc<Connection>) {
        let Ok(turn) = Arc::clone(&self.replacing).try_lock_owned() else {
            return;
        };
        let (server, old) = (Arc::clone(self), Arc::clone(old));
        spawn(async move {
            let is_old = |current: &&Current| Arc::ptr_eq(&current.borrow(), &old);
            let Some(current) = server.current.get().filter(is_old) else {
                return;
            };
            match in_time(Connection::open(&server.address, Some(&old))).await {
                Ok(new) => drop(current.send_replace(Arc::new(new))),
                Err(error) => {
                    tracing::debug!(%error, "the connection to Redis could not be replaced");
                    let _ = timeout(SILENCE, old.look_for_moved_slots()).await;
                }
            }
            sleep(REPLACEMENT_PAUSE).await;
            drop(turn);
        });
    }
}

async fn in_time<T>(opening: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let silent = |_| Error::database(format!("Redis did not answer within {SILENCE:?}"));
    timeout(SILENCE, opening).await.map_err(silent)?
}

fn panicked() -> Error {
    Error::database("the Redis driver panicked")
}
