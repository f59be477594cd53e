//! `listen` as a server that is left alone. `FULL_SIZE=1` runs the long cases at their full size.
#![cfg(target_os = "linux")]

mod connections;
mod forward;
#[path = "../cli/harness.rs"]
#[allow(dead_code, reason = "it is shared with the other commands' tests")]
mod harness;
mod health;
mod history;
mod programs;
mod python;
mod site;
mod streams;
mod watching;

fn size<T>(small: T, full: T) -> T {
    match std::env::var_os("FULL_SIZE") {
        Some(_) => full,
        None => small,
    }
}
