//! The stores and the inbox, against real databases and as real processes.
//!
//! `scripts/test -p suite-stores` runs them all. With `FULL_SIZE=1` the runs with processes take
//! their full size, and with `--nocapture` they print their figures.

#[macro_use]
mod on;

mod admin;
mod conformance;
mod db;
mod events;
#[cfg(unix)]
mod example;
#[cfg(target_os = "linux")]
mod faults;
#[cfg(unix)]
mod fleet;
mod inbox;
#[cfg(target_os = "linux")]
mod outages;
#[cfg(unix)]
mod processes;
#[cfg(target_os = "linux")]
mod redis;
#[cfg(target_os = "linux")]
mod server;
mod setup;
mod sharing;
mod transactions;
#[cfg(unix)]
mod urls;
mod worker;

use self::on::{full_size, in_time};
