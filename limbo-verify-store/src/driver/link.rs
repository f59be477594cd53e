//! One connection, replaced whenever it fails or falls silent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use crate::Error;

/// How long a call may take before its connection is given up for dead.
const SILENCE: Duration = Duration::from_secs(10);

/// A failed call, by what might cure it.
#[derive(Debug)]
pub(crate) enum Fault {
    /// One request of the batch was refused, and the others may pass without it.
    Row(Error),
    /// The statement lost a race with another, and may pass if it is sent again.
    #[cfg(feature = "postgres")]
    Conflict(Error),
    Other(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Row(error) | Fault::Other(error) => error,
            #[cfg(feature = "postgres")]
            Fault::Conflict(error) => error,
        }
    }
}

type Open<S> = dyn Fn() -> BoxFuture<'static, Result<Box<S>, Fault>> + Send + Sync;

/// What to ask of a session, given an argument to borrow.
type Call<S, A, T> = for<'a> fn(&'a mut S, &'a A) -> BoxFuture<'a, Result<T, Fault>>;

pub(crate) struct Link<S: ?Sized> {
    open: Arc<Open<S>>,
    session: Option<Box<S>>,
}

impl<S: ?Sized + Send> Link<S> {
    pub(crate) fn new<F>(open: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Box<S>, Fault>> + Send + 'static,
    {
        Self {
            open: Arc::new(move || open().boxed()),
            session: None,
        }
    }

    /// A link to the same place, which will open a connection of its own.
    pub(crate) fn another(&self) -> Self {
        Self {
            open: Arc::clone(&self.open),
            session: None,
        }
    }

    pub(crate) async fn connect(&mut self) -> Result<(), Fault> {
        self.call(&(), |_, ()| async { Ok(()) }.boxed()).await
    }

    /// Runs `call`, which must be safe to repeat.
    ///
    /// The session is kept only after a clean answer, so neither an error nor cancellation can
    /// leave half a statement or an open transaction for the next call.
    pub(crate) async fn call<A: ?Sized + Sync, T>(
        &mut self,
        argument: &A,
        call: Call<S, A, T>,
    ) -> Result<T, Fault> {
        let attempts = async {
            let mut may_be_stale = self.session.is_some();
            loop {
                let mut session = match self.session.take() {
                    Some(session) => session,
                    None => (self.open)().await?,
                };
                match call(&mut session, argument).await {
                    Ok(answer) => {
                        self.session = Some(session);
                        return Ok(answer);
                    }
                    #[cfg(feature = "postgres")]
                    Err(Fault::Conflict(_)) => self.session = Some(session),
                    // The server may have restarted since this connection was last used.
                    Err(Fault::Other(_)) if may_be_stale => may_be_stale = false,
                    Err(fault) => return Err(fault),
                }
            }
        };
        let silent = |_| Error::Database(format!("the database did not answer within {SILENCE:?}"));
        tokio::time::timeout(SILENCE, attempts)
            .await
            .map_err(silent)?
    }
}
