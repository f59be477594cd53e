//! The inbox's migrations, history and records, against real databases.
//!
//! With `FULL_SIZE=1` the large runs take their full size, and with `--nocapture` they print their
//! figures.

#![cfg(unix)]

#[macro_use]
#[path = "../stores/on.rs"]
mod on;
#[allow(dead_code, reason = "the other target uses the rest")]
#[path = "../stores/db.rs"]
mod db;
#[allow(dead_code, reason = "the other target uses the rest")]
#[path = "../stores/events.rs"]
mod events;
#[allow(dead_code, reason = "the other target uses the rest")]
#[path = "../stores/fleet.rs"]
mod fleet;
#[path = "../../src/bin/projector/workers.rs"]
mod workers;

mod bulk;
mod expiry;
mod handle;
mod migrations;
mod model;
mod records;
mod replays;
mod search;
mod service;

use self::on::{full_size, in_time};

fn sized<T>(small: T, full: T) -> T {
    if full_size() { full } else { small }
}
