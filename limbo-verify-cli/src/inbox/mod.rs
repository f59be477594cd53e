//! `inbox`: finding, reading and changing stored events.

mod change;
mod filters;
mod read;
mod table;

use std::time::Duration;

use clap::Subcommand;
use indicatif::{ProgressBar, ProgressFinish};
use limbo_verify_store::Action;

use self::change::Choice;
use self::filters::Filters;
use crate::failure::Failure;
use crate::store::StoreArgs;

/// Find, read, requeue, drop, replay or erase the events in an inbox
#[derive(clap::Args)]
#[command(mut_arg("store", |store| {
    store.help("sqlite:PATH or postgres://...; put one with a password in the variable")
}))]
#[command(after_help = "\
Examples:
  limbo-verify inbox status --store sqlite:events.db --name billing
  limbo-verify inbox show --id evt_1 --store sqlite:events.db --name billing
  limbo-verify inbox requeue --parked --store sqlite:events.db --name billing
  limbo-verify inbox replay --since 1d --dry-run --store sqlite:events.db --name billing")]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Print each provider's counts, its oldest waiting event's age and its last arrival
    Status,
    /// Print events, oldest first: the unfinished, unless --state, --id or --record is given
    List(Filters),
    /// Print an event with its body
    Show(read::Show),
    /// Make parked or waiting events due now, with all their attempts before them
    Requeue {
        #[command(flatten)]
        choice: Choice,
        /// The same as --state parked
        #[arg(long, conflicts_with_all = ["state", "numbers"])]
        parked: bool,
    },
    /// Finish parked or waiting events unhandled; another delivery of one is a duplicate
    Drop(Choice),
    /// Have the workers run finished events once more, after any new ones
    Replay(Choice),
    /// Remove finished events' bodies and errors for good, and keep their ids
    Erase(Choice),
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let (inbox, providers) = args.store.existing_inbox().await?;
    let (action, choice) = match args.command {
        Command::Status => return read::status(&inbox).await,
        Command::List(filters) => return read::list(&inbox, filters.among(&providers)?).await,
        Command::Show(show) => return show.run(&inbox, &providers).await,
        Command::Requeue { choice, parked } if parked => (Action::Requeue, choice.parked()),
        Command::Requeue { choice, .. } => (Action::Requeue, choice),
        Command::Drop(choice) => (Action::Drop, choice),
        Command::Replay(choice) => (Action::Replay, choice),
        Command::Erase(choice) => (Action::Erase, choice),
    };
    choice.run(action, inbox, &providers, &args.store).await
}

/// Drawn on stderr if that is a terminal, until it is dropped.
fn spinner() -> ProgressBar {
    let spinner = ProgressBar::new_spinner()
        .with_message("Searching")
        .with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}
