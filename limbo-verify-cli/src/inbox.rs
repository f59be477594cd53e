use clap::{Subcommand, ValueEnum};
use limbo_verify::Timestamp;
use limbo_verify_store::{Entry, Filter, SqlInbox, State};
use serde::Serialize;

use crate::event_line::with_body;
use crate::failure::Failure;
use crate::output::{self, say};
use crate::store::{StoreArgs, unusable};
use crate::vendor::Vendor;

/// List, show, requeue or drop the unfinished events in an inbox
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify inbox list --state parked --store sqlite:events.db --name billing
  limbo-verify inbox show 17 --store sqlite:events.db --name billing
  limbo-verify inbox requeue --parked --store sqlite:events.db --name billing")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    store: StoreArgs,
}

#[derive(Subcommand)]
enum Action {
    /// Print the events, oldest first, without their bodies
    List {
        /// Only those in this state
        #[arg(long, ignore_case = true)]
        state: Option<Stage>,
        /// Only this provider's
        #[arg(long, ignore_case = true)]
        provider: Option<Vendor>,
        /// Only those with this signed id
        #[arg(long)]
        id: Option<String>,
    },
    /// Print one event with its body
    Show {
        /// The event's number, from `list`
        number: u64,
        /// Print only the bytes that were signed
        #[arg(long)]
        raw: bool,
    },
    /// Make parked or waiting events due now, with all their attempts before them
    Requeue {
        /// The events' numbers, from `list`
        #[arg(value_name = "NUMBER", required_unless_present = "parked")]
        numbers: Vec<u64>,
        /// Every parked event
        #[arg(long, conflicts_with = "numbers")]
        parked: bool,
    },
    /// Drop parked or waiting events for good; another delivery of one is a duplicate
    Drop {
        /// The events' numbers, from `list`
        #[arg(value_name = "NUMBER", required = true)]
        numbers: Vec<u64>,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Stage {
    Waiting,
    Running,
    Parked,
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let inbox = args.store.existing_inbox().await?;
    match args.action {
        Action::List {
            state,
            provider,
            id,
        } => {
            let mut filter = Filter::default();
            filter.state = state.map(|stage| match stage {
                Stage::Waiting => State::Waiting,
                Stage::Running => State::Running,
                Stage::Parked => State::Parked,
            });
            filter.provider = provider.map(|vendor| vendor.name().to_owned());
            filter.id = id;
            each(&inbox, &filter, |entry| output::print(&Line::from(entry))).await
        }
        Action::Show { number, raw } => match inbox.show(number).await.map_err(unusable)? {
            Some((_, body)) if raw => output::write(&body),
            Some((entry, body)) => output::print_json(with_body(&Line::from(&entry), &body)),
            None => Err(Failure::failed(format_args!(
                "no unfinished event has the number {number}"
            ))),
        },
        Action::Requeue {
            mut numbers,
            parked,
        } => {
            if parked {
                let note = |entry: &Entry| {
                    numbers.push(entry.number);
                    Ok(())
                };
                each(&inbox, &State::Parked.into(), note).await?;
            }
            change("requeue", numbers, async |number| {
                inbox.requeue(number).await
            })
            .await
        }
        Action::Drop { numbers } => {
            change("drop", numbers, async |number| {
                inbox.drop_event(number).await
            })
            .await
        }
    }
}

async fn each(
    inbox: &SqlInbox,
    filter: &Filter,
    mut visit: impl FnMut(&Entry) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut after = 0;
    loop {
        let page = inbox.list(filter, after, 500).await.map_err(unusable)?;
        page.iter().try_for_each(&mut visit)?;
        match page.last() {
            Some(last) => after = last.number,
            None if after == 0 => break say("No such events are stored under this --name."),
            None => break,
        }
    }
    Ok(())
}

/// Goes on past an event that cannot be changed, and fails at the end.
async fn change(
    action: &str,
    numbers: Vec<u64>,
    apply: impl AsyncFn(u64) -> Result<bool, limbo_verify_store::Error>,
) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Changed<'a> {
        ok: bool,
        action: &'a str,
        number: u64,
    }
    let mut missed = Vec::new();
    for number in numbers {
        let ok = apply(number).await.map_err(unusable)?;
        output::print(&Changed { ok, action, number })?;
        if !ok {
            missed.push(number);
        }
    }
    match missed[..] {
        [] => Ok(()),
        _ => Err(Failure::failed(format_args!(
            "cannot {action} {missed:?}: finished, unknown, or being run; `inbox show` says which"
        ))),
    }
}

#[derive(Serialize)]
struct Line<'a> {
    number: u64,
    provider: &'a str,
    tenant: Option<&'a str>,
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
    state: &'static str,
    attempts: u32,
    received_at: Timestamp,
    next_attempt_at: Option<Timestamp>,
    last_error: Option<&'a str>,
}

impl<'a> From<&'a Entry> for Line<'a> {
    fn from(entry: &'a Entry) -> Self {
        Self {
            number: entry.number,
            provider: &entry.provider,
            tenant: entry.tenant.as_deref(),
            id: &entry.id,
            kind: &entry.kind,
            state: entry.state.as_str(),
            attempts: entry.attempts,
            received_at: entry.received_at,
            next_attempt_at: entry.next_attempt_at,
            last_error: entry.last_error.as_deref(),
        }
    }
}
