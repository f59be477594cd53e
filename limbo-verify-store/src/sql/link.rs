//! One connection, replaced whenever it fails or falls silent.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use limbo_verify::receiver::Token;

use super::{Connection, Database, Fault};
use crate::Error;

/// The least that a call is given before its connection is taken for dead.
pub(crate) const SILENCE: Duration = Duration::from_secs(10);

/// What to ask of a connection, given an argument to borrow.
pub(crate) type Call<A, T> =
    for<'a> fn(&'a mut dyn Connection, &'a A) -> BoxFuture<'a, Result<T, Fault>>;

pub(crate) struct Link {
    database: Arc<dyn Database>,
    connection: Option<Box<dyn Connection>>,
    /// Names its connections at the server.
    tag: u64,
    has_connected: bool,
}

impl Link {
    pub(crate) fn new(database: &Arc<dyn Database>) -> Self {
        Self {
            database: Arc::clone(database),
            connection: None,
            tag: Token::random().get(),
            has_connected: false,
        }
    }

    /// Runs `call`, which must be safe to repeat, and to cancel.
    ///
    /// The connection is kept only after a clean answer, so neither an error nor cancellation can
    /// leave half a statement or an open transaction for the next call. The next connection ends
    /// whatever the last one left at the server, so a link never has more than two.
    pub(crate) async fn call<A: ?Sized + Sync, T>(
        &mut self,
        argument: &A,
        call: Call<A, T>,
    ) -> Result<T, Fault> {
        let mut may_be_stale = self.connection.is_some();
        loop {
            let attempt = AssertUnwindSafe(self.attempt(argument, call)).catch_unwind();
            match attempt.await {
                // The server may have restarted since this connection was last used.
                Ok(Err(Fault::Broken(_))) if may_be_stale => may_be_stale = false,
                Ok(result) => return result,
                Err(_) => {
                    tracing::error!("the database's driver panicked, and is started again");
                    return Err(Error::database("the database's driver panicked").into());
                }
            }
        }
    }

    /// As [`call`](Self::call), waiting out locks, for at most `limit`.
    pub(crate) async fn call_within<A: ?Sized + Sync, T>(
        &mut self,
        limit: Duration,
        argument: &A,
        call: Call<A, T>,
    ) -> Result<T, Error> {
        let mut lock = None;
        let attempts = async {
            loop {
                match self.call(argument, call).await {
                    Err(Fault::Locked(error)) => lock = Some(error),
                    result => return Ok(result?),
                }
            }
        };
        let result = tokio::time::timeout(limit, attempts).await;
        result.unwrap_or_else(|_| Err(lock.unwrap_or_else(|| Self::silent(limit))))
    }

    pub(crate) fn silent(limit: Duration) -> Error {
        Error::database(format!("the database did not answer within {limit:.0?}"))
    }

    async fn attempt<A: ?Sized, T>(&mut self, argument: &A, call: Call<A, T>) -> Result<T, Fault> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => {
                let replaces = std::mem::replace(&mut self.has_connected, true);
                self.database.connect(self.tag, replaces).await?
            }
        };
        let fault = match call(&mut *connection, argument).await {
            Ok(answer) => {
                self.connection = Some(connection);
                return Ok(answer);
            }
            Err(fault) => fault,
        };
        if !matches!(fault, Fault::Broken(_)) {
            connection.roll_back().await?;
            self.connection = Some(connection);
        }
        Err(fault)
    }
}

/// Runs `task` where our connections live. It is cancelled with its caller.
pub(crate) async fn on_background<T: Send + 'static>(
    task: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    let task = tokio_util::task::AbortOnDropHandle::new(limbo_verify::backend::spawn(task));
    task.await
        .unwrap_or_else(|_| Err(Error::database("the database's driver panicked")))
}
