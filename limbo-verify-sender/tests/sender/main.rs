//! The sender and the sandbox, as their users see them.

#[cfg(feature = "deliver")]
mod deliver;
#[cfg(feature = "deliver")]
mod endpoint;
mod samples;
#[cfg(feature = "sandbox")]
mod sandbox;

use limbo_verify::Secret;

fn secret() -> Secret {
    Secret::new("whsec_5b0e77d1").unwrap()
}
