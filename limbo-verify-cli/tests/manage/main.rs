//! `endpoints` and `catch-up`, run as processes against the sandbox and `listen`.

mod catch_up;
mod endpoints;
#[path = "../cli/harness.rs"]
#[allow(dead_code, reason = "it is shared with the other commands' tests")]
mod harness;
mod new_secret;
mod stage;
