//! The functions that a worker can run.

use std::fmt::Display;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::queue::Attempted;
use crate::{Event, Provider};

/// What a worker's handler may return in `Ok`, where `()` means [`Done`](Self::Done).
///
/// ```
/// use limbo_verify::{Event, Limbo, inbox::Verdict};
///
/// async fn handle(event: Event<Limbo>) -> std::io::Result<Verdict> {
///     Ok(match event.is_known() {
///         true => Verdict::Done,
///         false => Verdict::GiveUp("this version cannot handle the type".into()),
///     })
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The event is finished.
    Done,
    /// Trying again would not help: park the event, with this reason.
    GiveUp(String),
    /// The fault is not this event's: try again after the first backoff, with no attempt spent.
    Postpone(String),
}

impl From<()> for Verdict {
    fn from((): ()) -> Self {
        Self::Done
    }
}

pub(super) fn attempted(result: Result<impl Into<Verdict>, impl Display>) -> Attempted {
    match result {
        Ok(verdict) => Attempted::Verdict(verdict.into()),
        Err(error) => Attempted::Failed(format!("{error:#}")),
    }
}

/// An `async fn(Event<P>)` or `async fn(S, Event<P>)` that returns `Result<(), E>` or
/// `Result<Verdict, E>`, where `E` is anything that displays. `Shape` tells the two apart.
#[diagnostic::on_unimplemented(
    message = "this is not a handler of `Event<{P}>` with the state `{S}`",
    label = "expected `async fn(Event<{P}>) -> Result<(), E>`, or `async fn({S}, Event<{P}>) -> Result<(), E>`",
    note = "state is given with `.state(…)`, and is taken by value as the first argument",
    note = "a handler that takes a connection goes to `in_tx`, not `handle`",
    note = "`Ok` holds `()` or a `Verdict`, `E` implements `Display`, and the future must be `Send`"
)]
pub trait Handler<P: Provider, S, Shape>: Send + Sync + 'static {
    #[doc(hidden)]
    fn call(&self, state: &S, event: Event<P>) -> BoxFuture<'static, Attempted>;
}

/// As [`Handler`], with a last argument `&mut C`: the connection that holds the transaction.
#[diagnostic::on_unimplemented(
    message = "this is not a handler of `Event<{P}>` in a transaction, with the state `{S}`",
    label = "expected `async fn(Event<{P}>, &mut {C}) -> Result<(), E>`, or `async fn({S}, Event<{P}>, &mut {C}) -> Result<(), E>`",
    note = "state is given with `.state(…)`, and is taken by value as the first argument",
    note = "a handler that takes no connection goes to `handle`, not `in_tx`",
    note = "give the name of an `async fn`, not a closure",
    note = "`Ok` holds `()` or a `Verdict`, `E` implements `Display`, and the future must be `Send`"
)]
pub trait TxHandler<'c, P: Provider, S, C, Shape>: Send + Sync + 'static {
    #[doc(hidden)]
    fn call(&self, state: &S, event: Event<P>, tx: &'c mut C) -> BoxFuture<'c, Attempted>;
}

/// Implements both traits for functions with state, or without.
macro_rules! handlers {
    ($($state:ident)?) => {
        #[diagnostic::do_not_recommend]
        impl<P: Provider, S: Clone, H, F, T, E> Handler<P, S, ($($state,)?)> for H
        where
            H: Fn($($state,)? Event<P>) -> F + Send + Sync + 'static,
            F: Future<Output = Result<T, E>> + Send + 'static,
            T: Into<Verdict> + 'static,
            E: Display + 'static,
        {
            fn call(&self, _state: &S, event: Event<P>) -> BoxFuture<'static, Attempted> {
                self($($state::clone(_state),)? event).map(attempted).boxed()
            }
        }

        #[diagnostic::do_not_recommend]
        impl<'c, P: Provider, S: Clone, C: 'c, H, F, T, E> TxHandler<'c, P, S, C, ($($state,)?)> for H
        where
            H: Fn($($state,)? Event<P>, &'c mut C) -> F + Send + Sync + 'static,
            F: Future<Output = Result<T, E>> + Send + 'c,
            T: Into<Verdict> + 'c,
            E: Display + 'c,
        {
            fn call(&self, _state: &S, event: Event<P>, tx: &'c mut C) -> BoxFuture<'c, Attempted> {
                self($($state::clone(_state),)? event, tx).map(attempted).boxed()
            }
        }
    };
}
handlers!();
handlers!(S);
