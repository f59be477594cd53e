//! `requeue`, `drop`, `replay` and `erase`.

use std::collections::HashSet;

use indicatif::ProgressBar;
use limbo_verify_store::{Action, Entry, Filter, Skipped, SqlInbox, State};
use serde::Serialize;
use tokio::task::JoinHandle;

use super::filters::{Filters, Stage};
use super::read::{number, why_gone, why_none};
use super::spinner;
use crate::failure::Failure;
use crate::output::{self, say};
use crate::server::Signals;
use crate::store::{StoreArgs, unusable};

#[derive(clap::Args)]
pub(super) struct Choice {
    /// The events' numbers, from `list`
    #[arg(value_name = "NUMBER", value_parser = number)]
    numbers: Vec<u64>,
    /// Print what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on from where a run with the same filters stopped
    #[arg(long, value_name = "NUMBER")]
    after: Option<u64>,
    #[command(flatten)]
    filters: Filters,
}

impl Choice {
    pub(super) fn parked(mut self) -> Self {
        self.filters.state = Some(Stage::Parked);
        self
    }

    pub(super) async fn run(
        self,
        action: Action,
        reader: SqlInbox,
        providers: &[String],
        store: &StoreArgs,
    ) -> Result<(), Failure> {
        let (filter, (verb, past)) = (self.filters.among(providers)?, words(action));
        if self.numbers.is_empty() && [Filter::default(), Filter::all()].contains(&filter) {
            return Err(Failure::setup(format_args!(
                "say which events to {verb}: give numbers, or a filter such as --id, --type or --since"
            )));
        }
        let after = self.after.unwrap_or(0);
        let searches = match self.numbers.is_empty() {
            true => vec![(filter, after)],
            false => by_number(&filter, &self.numbers, self.after),
        };
        let is_old = reader.needs_migration().await.map_err(unusable)?;
        let inbox = &if self.dry_run || is_old && !would_change(&reader, action, &searches).await? {
            reader
        } else {
            let inbox = store.inbox_to_change().await?;
            if is_old {
                say(
                    "migrated the tables to format 2: upgrade any service that still runs 0.1.0 on them",
                );
            }
            inbox
        };
        let mut run = Run {
            action,
            is_dry: self.dry_run,
            interrupt: interrupt()?,
            spinner: spinner(),
            reached: after,
            changed: 0,
            skipped: 0,
        };
        let result = async {
            for (filter, after) in &searches {
                run.apply(inbox, filter, *after).await?;
            }
            Ok(())
        };
        let result = result.await;
        run.spinner.finish_and_clear();

        let would = if run.is_dry { "would be " } else { "" };
        let summary = format!("{} {would}{past}", run.changed);
        match (result, run.skipped) {
            (Err(failure), _) if run.reached > 0 && !run.is_dry => {
                say(format_args!(
                    "{summary} so far; to go on, run the same command with --after {}",
                    run.reached
                ));
                Err(failure)
            }
            (Err(failure), _) => Err(failure),
            (Ok(()), 0) => {
                say(summary);
                Ok(())
            }
            (Ok(()), skipped) => Err(Failure::failed(format_args!(
                "{summary}, and {skipped} could not be: see each one's `reason`"
            ))),
        }
    }
}

/// A filter, and the number that its search goes on from.
type Search = (Filter, u64);

/// A search for each of `numbers` that comes later than `after`, once.
fn by_number(filter: &Filter, numbers: &[u64], after: Option<u64>) -> Vec<Search> {
    let reached = numbers.iter().position(|&number| Some(number) == after);
    let (before, rest) = numbers.split_at(reached.map_or(0, |place| place + 1));
    let mut seen: HashSet<_> = before.iter().collect();
    let search = |&number| {
        let mut filter = filter.clone();
        (filter.number, filter.any_state) = (Some(number), true);
        (filter, 0)
    };
    let rest = rest.iter().filter(|number| seen.insert(number));
    rest.map(search).collect()
}

async fn would_change(
    reader: &SqlInbox,
    action: Action,
    searches: &[Search],
) -> Result<bool, Failure> {
    for (filter, after) in searches {
        let bulk = reader.apply(action, filter).map_err(unusable)?;
        let mut bulk = bulk.after(*after).dry_run();
        while let Some(page) = bulk.next_page().await.map_err(unusable)? {
            if page.iter().any(|(_, result)| result.is_ok()) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

struct Run {
    action: Action,
    is_dry: bool,
    interrupt: JoinHandle<()>,
    spinner: ProgressBar,
    /// The last event of the last page that was committed.
    reached: u64,
    changed: u64,
    skipped: u64,
}

/// What is printed for an event. It has no error or body, which may just have been erased.
#[derive(Serialize)]
struct Line<'a> {
    ok: bool,
    action: &'static str,
    number: u64,
    provider: Option<&'a str>,
    tenant: Option<&'a str>,
    id: Option<&'a str>,
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

impl Run {
    async fn apply(
        &mut self,
        inbox: &SqlInbox,
        filter: &Filter,
        after: u64,
    ) -> Result<(), Failure> {
        let seen = self.changed + self.skipped;
        let mut bulk = inbox
            .apply(self.action, filter)
            .map_err(unusable)?
            .after(after);
        if self.is_dry {
            bulk = bulk.dry_run();
        }
        loop {
            if self.interrupt.is_finished() {
                return Err(Failure::failed("interrupted"));
            }
            let Some(page) = bulk.next_page().await.map_err(unusable)? else {
                break;
            };
            let lines = page.iter().map(|(entry, result)| {
                let reason = result.err().map(|skipped| self.reason(entry, skipped));
                self.line(entry.number, Some(entry), reason)
            });
            self.report(&lines.collect::<Vec<_>>())?;
        }
        if self.changed + self.skipped > seen {
            return Ok(());
        }
        match filter.number {
            Some(number) => {
                let why = why_none(inbox, filter).await?;
                self.report(&[self.line(number, None, Some(why))])
            }
            None if filter.id.is_some() && after == 0 => {
                Err(Failure::failed(why_none(inbox, filter).await?))
            }
            None => {
                let why = why_none(inbox, filter).await?;
                self.spinner.suspend(|| say(why));
                Ok(())
            }
        }
    }

    fn reason(&self, entry: &Entry, skipped: Skipped) -> String {
        let state = entry.state;
        match (skipped, why_gone(entry)) {
            (Skipped::NoBody, Some(why)) => why.into(),
            (Skipped::Unfinished, _) if self.action == Action::Replay && state == State::Parked => {
                "it is parked: `requeue` runs it again".into()
            }
            (Skipped::Unfinished, _) if self.action == Action::Erase && state == State::Running => {
                "it is running: let it finish, then erase it".into()
            }
            (Skipped::Unfinished, _) if self.action == Action::Erase => {
                format!("it is {state}: let it finish or drop it, then erase it")
            }
            (Skipped::Unfinished | Skipped::Finished, _) => format!("{skipped}: it is {state}"),
            _ => skipped.to_string(),
        }
    }

    fn line<'a>(&self, number: u64, entry: Option<&'a Entry>, reason: Option<String>) -> Line<'a> {
        Line {
            ok: reason.is_none(),
            action: words(self.action).0,
            number,
            provider: entry.map(|entry| &*entry.provider),
            tenant: entry.and_then(|entry| entry.tenant.as_deref()),
            id: entry.map(|entry| &*entry.id),
            kind: entry.map(|entry| &*entry.kind),
            dry_run: self.is_dry,
            reason,
        }
    }

    /// Counts a page before it prints it, since it is committed even if stdout is closed.
    fn report(&mut self, page: &[Line<'_>]) -> Result<(), Failure> {
        for line in page {
            self.reached = line.number;
            self.changed += u64::from(line.ok);
            self.skipped += u64::from(!line.ok);
        }
        let (events, reached) = (self.changed + self.skipped, self.reached);
        self.spinner
            .set_message(format!("{events} events, up to number {reached}"));
        self.spinner
            .suspend(|| page.iter().try_for_each(output::print))
    }
}

/// Ends at the first signal. A second ends the process, which a long search or a full pipe may hold.
fn interrupt() -> Result<JoinHandle<()>, Failure> {
    let mut signals = Signals::catch()?;
    Ok(tokio::spawn(async move {
        signals.next().await;
        tokio::spawn(async move {
            say("stopping after the page in hand; interrupt again to stop at once");
            signals.next().await;
            std::process::exit(1);
        });
    }))
}

fn words(action: Action) -> (&'static str, &'static str) {
    match action {
        Action::Requeue => ("requeue", "requeued"),
        Action::Drop => ("drop", "dropped"),
        Action::Replay => ("replay", "replayed"),
        _ => ("erase", "erased"),
    }
}
