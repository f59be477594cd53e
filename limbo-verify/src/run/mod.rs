//! Running handlers.

pub(crate) mod background;
