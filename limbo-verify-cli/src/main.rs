//! The `limbo-verify` command.

mod event_line;
mod failure;
mod input;
mod output;
mod secrets;
mod sign;
mod vendor;
mod verify;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Failure;
use crate::vendor::with_provider;

/// Verify, send and receive webhooks from Limbo, Labyrinthe and LimAI.
#[derive(Parser)]
#[command(
    name = "limbo-verify",
    version,
    after_help = "\
Secrets come from <PROVIDER>_WEBHOOK_SECRET, with earlier ones in
<PROVIDER>_WEBHOOK_SECRET_PREVIOUS, or from --secret-file; never from an argument.

Data goes to stdout, one JSON object a line, and words for people to stderr.
Exit status: 0 success, 1 the delivery was refused or failed, 2 wrong usage or set-up."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Verify(verify::Args),
    Sign(sign::Args),
}

fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Verify(args) => with_provider!(args.provider, P => verify::run::<P>(&args)),
        Command::Sign(args) => with_provider!(args.provider, P => sign::run::<P>(&args)),
    }
}

/// Runs a command that needs sockets. `verify` and `sign` never pay for the runtime.
#[allow(dead_code)]
fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::setup(format_args!("cannot start the runtime: {error}")))?;
    let result = runtime.block_on(command);
    // Dropping it would wait for a blocked read or write that no one needs any more.
    runtime.shutdown_background();
    result
}
