//! `status`, `list` and `show`.

use std::io::{self, IsTerminal};

use jiff::SignedDuration;
use limbo_verify_store::{BodyState, Entry, Filter, SqlInbox, Status};
use serde::Serialize;

use super::filters::Identity;
use super::spinner;
use super::table::{self, Column};
use crate::event_line::with_body;
use crate::failure::Failure;
use crate::output::{self, escape_controls, say};
use crate::store::unusable;

const PAGE: u32 = 500;

const STATUS: &[Column<Status>] = &[
    ("PROVIDER", |s| Some(s.provider.clone())),
    ("WAITING", |s| Some(s.counts.waiting.to_string())),
    ("RUNNING", |s| Some(s.counts.running.to_string())),
    ("PARKED", |s| Some(s.counts.parked.to_string())),
    ("DONE", |s| Some(s.done.to_string())),
    ("DROPPED", |s| Some(s.dropped.to_string())),
    ("OLDEST WAIT", |s| {
        let age = SignedDuration::from_secs(s.oldest_waiting_secs?.cast_signed());
        Some(format!("{age:#}"))
    }),
    ("LAST RECEIVED", |s| {
        Some(
            s.last_received_at
                .map_or("never".into(), |at| format!("{at:.0}")),
        )
    }),
];

const LIST: &[Column<Entry>] = &[
    ("NUMBER", |e| Some(e.number.to_string())),
    ("STATE", |e| Some(e.state.to_string())),
    ("TRIES", |e| Some(e.attempts.to_string())),
    ("RECEIVED", |e| Some(format!("{:.0}", e.received_at))),
    ("PROVIDER", |e| Some(e.provider.clone())),
    ("TENANT", |e| e.tenant.clone()),
    ("TYPE", |e| Some(e.kind.clone())),
    ("STATUS", |e| e.status.clone()),
    ("ID", |e| Some(e.id.clone())),
    ("LAST ERROR", |e| e.last_error.clone()),
];

pub(super) async fn status(inbox: &SqlInbox) -> Result<(), Failure> {
    print(STATUS, &inbox.status().await.map_err(unusable)?)
}

pub(super) async fn list(inbox: &SqlInbox, mut filter: Filter) -> Result<(), Failure> {
    filter.any_state |= filter.record.is_some();
    let spinner = spinner();
    let mut columns = LIST.to_vec();
    columns.retain(|(heading, _)| *heading != "STATUS" || filter.record.is_some());
    let visit = async |page: &[Entry]| spinner.suspend(|| print(&columns, page));
    if !pages(inbox, &filter, visit).await? {
        let why = why_none(inbox, &filter).await?;
        let advice = match filter.state.is_none() && !filter.any_state {
            true => "; only the unfinished were searched, so add --state all for the rest",
            false => "",
        };
        spinner.suspend(|| say(format_args!("{why}{advice}")));
    }
    Ok(())
}

#[derive(clap::Args)]
pub(super) struct Show {
    /// The event's number, from `list`
    #[arg(required_unless_present = "id", conflicts_with = "id", value_parser = number)]
    number: Option<u64>,
    /// Print only the bytes that were signed
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    identity: Identity,
}

impl Show {
    pub(super) async fn run(self, inbox: &SqlInbox, providers: &[String]) -> Result<(), Failure> {
        let mut filter = self.identity.among(providers)?;
        (filter.number, filter.any_state) = (self.number, true);
        let visit = async |page: &[Entry]| {
            if let (true, [first, second, ..]) = (self.raw, page) {
                return Err(Failure::setup(format_args!(
                    "events {} and {} both have this id: give a number, --provider or --tenant",
                    first.number, second.number
                )));
            }
            for entry in page {
                show(inbox, entry.number, self.raw).await?;
            }
            Ok(())
        };
        match pages(inbox, &filter, visit).await? {
            true => Ok(()),
            false => Err(Failure::failed(why_none(inbox, &filter).await?)),
        }
    }
}

async fn show(inbox: &SqlInbox, number: u64, raw: bool) -> Result<(), Failure> {
    let found = inbox.show(number).await.map_err(unusable)?;
    let (entry, body) = found.ok_or_else(|| Failure::failed(no_number(number)))?;
    let gone = why_gone(&entry).map(|why| format!("event {number} is {}, and {why}", entry.state));
    match (gone, raw) {
        (None, false) => output::print_json(with_body(&entry, &body)),
        (None, true) if io::stdout().is_terminal() => {
            let text = String::from_utf8_lossy(&body);
            let lines = text
                .lines()
                .map(|line| escape_controls(line.replace('\t', "    ")) + "\n");
            output::write(lines.collect::<String>().as_bytes())
        }
        (None, true) => output::write(&body),
        (Some(gone), true) => Err(Failure::failed(gone)),
        (Some(gone), false) => {
            output::print_json(with_body(&entry, b"null"))?;
            say(gone);
            Ok(())
        }
    }
}

/// Visits the matches a page at a time, and says whether there were any.
async fn pages(
    inbox: &SqlInbox,
    filter: &Filter,
    visit: impl AsyncFn(&[Entry]) -> Result<(), Failure>,
) -> Result<bool, Failure> {
    let mut after = 0;
    loop {
        let page = inbox.list(filter, after, PAGE).await.map_err(unusable)?;
        visit(&page).await?;
        after = page.last().map_or(after, |last| last.number);
        if page.len() < PAGE as usize {
            return Ok(after > 0);
        }
    }
}

fn print<T: Serialize>(columns: &[Column<T>], rows: &[T]) -> Result<(), Failure> {
    match io::stdout().is_terminal() {
        true => table::print(columns, rows),
        false => rows.iter().try_for_each(output::print),
    }
}

/// Why nothing matched `filter`: whether the event that it names is there at all.
pub(super) async fn why_none(inbox: &SqlInbox, filter: &Filter) -> Result<String, Failure> {
    let mut named = Filter::all();
    let unknown = match (filter.number, &filter.id) {
        (Some(number), _) => {
            named.number = Some(number);
            no_number(number)
        }
        (None, Some(id)) => {
            named.id = Some(id.clone());
            format!(
                "the id {id:?} never arrived, or so long ago that it has been forgotten; for a \
                 forwarded request, give its webhook-event-id header, not webhook-id"
            )
        }
        (None, None) => return Ok(format!("no event matches{}", hints(filter))),
    };
    let found = inbox.list(&named, 0, 1).await.map_err(unusable)?;
    Ok(found
        .first()
        .map_or(unknown, |Entry { number, state, .. }| {
            format!("event {number} is {state}, and does not match the other filters")
        }))
}

/// The likely slips in a filter that matched nothing.
fn hints(filter: &Filter) -> String {
    let mut hints = String::new();
    if let Some(record) = &filter.record
        && (record.split_once(':')).is_none_or(|(kind, _)| kind.contains(char::is_uppercase))
    {
        hints += "; a record is its kind in lower case and its id, such as album:123, message:m1 or file:f1";
    }
    if let Some(text) = &filter.containing {
        hints += "; --containing is literal, so case and spaces count";
        if text.starts_with('+') {
            hints += ": try it without the +";
        }
    }
    hints
}

pub(super) fn number(text: &str) -> Result<u64, &'static str> {
    text.parse()
        .map_err(|_| "expected a number from `list`; give an event's id with --id")
}

fn no_number(number: u64) -> String {
    format!("no event has the number {number}")
}

pub(super) fn why_gone(entry: &Entry) -> Option<&'static str> {
    match entry.body_state {
        BodyState::Kept => None,
        BodyState::Erased => Some("its body was erased"),
        BodyState::Expired => Some("its body has expired"),
        _ => Some("its body was not kept, since the service kept none when it finished"),
    }
}
