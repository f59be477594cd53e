//! `endpoints` and `catch-up`, run as processes against the sandbox and `listen`.

mod catch_up;
mod endpoints;
#[path = "../cli/harness.rs"]
#[allow(dead_code, reason = "it is shared with the other commands' tests")]
mod harness;
#[cfg(target_os = "linux")]
mod https;
mod new_secret;
mod stage;
