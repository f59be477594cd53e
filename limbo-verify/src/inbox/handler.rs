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

// Arguments, future and result each have a trait, so that the compiler names only what is wrong.

/// An `async fn(Event<P>)` or `async fn(S, Event<P>)` that returns `Result<(), E>` or
/// `Result<Verdict, E>`, where `E` is anything that displays. `Shape` tells the two apart.
#[diagnostic::on_unimplemented(
    message = "`handle` needs a function of `Event<{P}>`, or of the state and `Event<{P}>`",
    label = "this takes other arguments",
    note = "the state is `{S}`: for another, call `.with_state(…)` on the store or `.state(…)` here first, and take it by value",
    note = "a handler that also takes a connection goes to `in_tx`, not `handle`"
)]
pub trait Handler<P: Provider, S, Shape>: Send + Sync + 'static {
    /// What the function returns.
    type Future;
    #[doc(hidden)]
    fn call(&self, state: &S, event: Event<P>) -> Self::Future;
}

/// As [`Handler`], with a last argument `&mut C`: the connection that holds the transaction.
#[diagnostic::on_unimplemented(
    message = "`in_tx` needs an `async fn` of `Event<{P}>` and `&mut {C}`, with or without the state before them",
    label = "this is a closure, or takes other arguments",
    note = "the state is `{S}`: for another, call `.with_state(…)` on the store or `.state(…)` here first, and take it by value",
    note = "in place of a closure, give the name of an `async fn`",
    note = "a handler that takes no connection goes to `handle`, not `in_tx`"
)]
pub trait TxHandler<'c, P: Provider, S, C, Shape>: Send + Sync + 'static {
    /// What the function returns.
    type Future;
    #[doc(hidden)]
    fn call(&self, state: &S, event: Event<P>, tx: &'c mut C) -> Self::Future;
}

/// Implements both traits for functions with state, or without.
macro_rules! handlers {
    ($($state:ident)?) => {
        #[diagnostic::do_not_recommend]
        impl<P: Provider, S: Clone, H, F> Handler<P, S, ($($state,)?)> for H
        where
            H: Fn($($state,)? Event<P>) -> F + Send + Sync + 'static,
        {
            type Future = F;

            fn call(&self, _state: &S, event: Event<P>) -> F {
                self($($state::clone(_state),)? event)
            }
        }

        // `Copy` refuses a closure that holds state, with the message above. Its future could not
        // borrow the connection, and rustc's error for that names no way out.
        #[diagnostic::do_not_recommend]
        impl<'c, P: Provider, S: Clone, C: 'c, H, F> TxHandler<'c, P, S, C, ($($state,)?)> for H
        where
            H: Fn($($state,)? Event<P>, &'c mut C) -> F + Copy + Send + Sync + 'static,
        {
            type Future = F;

            fn call(&self, _state: &S, event: Event<P>, tx: &'c mut C) -> F {
                self($($state::clone(_state),)? event, tx)
            }
        }
    };
}
handlers!();
handlers!(S);

/// A `Send` future of a [`HandlerResult`].
#[diagnostic::on_unimplemented(
    message = "a handler must be an `async fn`, and this returns `{Self}`",
    label = "put `async` before this function's `fn`"
)]
pub trait HandlerFuture<'c> {
    #[doc(hidden)]
    fn attempt(self) -> BoxFuture<'c, Attempted>;
}

impl<'c, F: Future<Output: HandlerResult + 'c> + Send + 'c> HandlerFuture<'c> for F {
    fn attempt(self) -> BoxFuture<'c, Attempted> {
        self.map(HandlerResult::attempted).boxed()
    }
}

/// `Result<(), E>` or `Result<Verdict, E>`, where `E` is anything that displays.
#[diagnostic::on_unimplemented(
    message = "a handler returns `Result<(), E>` or `Result<Verdict, E>`, not `{Self}`",
    label = "end this with `Ok(())`, and give it an error type that implements `Display`"
)]
pub trait HandlerResult {
    #[doc(hidden)]
    fn attempted(self) -> Attempted;
}

#[diagnostic::do_not_recommend]
impl<T: Into<Verdict>, E: Display> HandlerResult for Result<T, E> {
    fn attempted(self) -> Attempted {
        match self {
            Ok(verdict) => Attempted::Verdict(verdict.into()),
            Err(error) => Attempted::Failed(format!("{error:#}")),
        }
    }
}
