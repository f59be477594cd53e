//! What real operation does to a service, one kind of fault to a file.

mod backlog;
mod blocking;
mod errors;
mod file;
mod health;
mod left_open;
mod links;
mod locked_rows;
mod locked_tables;
mod moving;
mod numbers;
mod panics;
mod pool;
mod poolers;
mod settings;
mod standby;
mod tables;
mod transactions;

mod operator;
mod proxy;
mod service;

use std::time::Duration;

/// A wait, in seconds: the first by default, and the second at full size.
fn scaled(short: u64, full: u64) -> Duration {
    Duration::from_secs(if crate::full_size() { full } else { short })
}

/// `prefix0`, `prefix1` and so on, sorted.
fn ids(prefix: &str, count: usize) -> Vec<String> {
    let mut ids: Vec<_> = (0..count).map(|n| format!("{prefix}{n}")).collect();
    ids.sort();
    ids
}
