//! From a header and bytes to proof that they are genuine and fresh. Needs no runtime.

pub(crate) mod clock;
pub(crate) mod keys;
mod placeholder;
pub(crate) mod secret;
pub(crate) mod signature;
pub(crate) mod verifier;
