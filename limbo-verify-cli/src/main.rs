//! The `limbo-verify` command.

mod attempt;
mod check;
mod completions;
mod event_line;
mod failure;
mod inbox;
mod input;
mod listen;
mod log;
mod manage;
mod output;
mod sandbox;
mod secrets;
mod send;
mod server;
mod sign;
mod spool;
mod store;
mod vendor;
mod verify;

use std::process::ExitCode;
use std::time::Duration;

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
    Send(send::Args),
    Listen(listen::Args),
    Check(check::Args),
    Inbox(inbox::Args),
    Endpoints(manage::Endpoints),
    CatchUp(manage::CatchUp),
    Sandbox(sandbox::Args),
    Completions(completions::Args),
}

fn main() -> ExitCode {
    let status = match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    };
    log::finish();
    status
}

fn run(command: Command) -> Result<(), Failure> {
    match command {
        Command::Verify(args) => with_provider!(args.provider, P => verify::run::<P>(&args)),
        Command::Sign(args) => with_provider!(args.provider, P => sign::run::<P>(&args)),
        Command::Send(args) => with_provider!(args.provider, P => block_on(send::run::<P>(&args))),
        Command::Listen(args) => block_on(listen::run(args)),
        Command::Check(args) => {
            with_provider!(args.provider, P => block_on(check::run::<P>(&args)))
        }
        Command::Inbox(args) => block_on(inbox::run(args)),
        Command::Endpoints(args) => block_on(args.run()),
        Command::CatchUp(args) => block_on(args.run()),
        Command::Sandbox(args) => block_on(sandbox::run(args)),
        Command::Completions(args) => completions::run(&args),
    }
}

/// Runs a command that needs sockets. `verify` and `sign` never pay for the runtime.
fn block_on(command: impl Future<Output = Result<(), Failure>>) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new()
        .map_err(|error| Failure::setup(format_args!("cannot start the runtime: {error}")))?;
    let result = runtime.block_on(command);
    // Long enough to drop the tasks, which kills their programs, but not to wait on a blocked write.
    runtime.shutdown_timeout(Duration::from_secs(2));
    result
}
