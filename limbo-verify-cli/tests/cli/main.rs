//! The command, run as a process.

mod check;
mod harness;
#[cfg(unix)]
mod history;
#[cfg(unix)]
mod inbox;
#[cfg(unix)]
mod listen;
mod sandbox;
mod send;
mod usage;
mod verify;
