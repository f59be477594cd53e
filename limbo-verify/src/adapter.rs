//! For those who write an adapter to a web framework. A service needs nothing here.
//!
//! Show the request to [`Receiver::accept`](crate::Receiver::accept) as a [`Head`] and a stream of
//! chunks, run the handler through the [`Admitted`] that it gives, and write out the
//! [`Outcome`](crate::Outcome).

pub use crate::receiver::admitted::Admitted;
pub use crate::receiver::detach::FinishOnDrop;
pub use crate::receiver::head::Head;
