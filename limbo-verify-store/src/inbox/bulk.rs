//! Requeueing, dropping, replaying and erasing, a page at a time.

use std::collections::{BTreeSet, HashSet};

use futures_util::FutureExt;
use limbo_verify::Timestamp;

use super::endpoint::Endpoint;
use super::entry::{BodyState, Entry, Filter, State};
use super::search::{self, Page};
use super::take::REPLAYS;
use super::{ADMIN, SqlInbox};
use crate::Error;
use crate::sql::{Column, Connection, Fault, Row, Table};

/// The most that one commit changes, so that deliveries never wait long behind it.
const PAGE_EVENTS: u32 = 500;
const PAGE_BYTES: u64 = 8 << 20;

/// What to do to events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Makes a parked or waiting event due now, with all its attempts before it.
    Requeue,
    /// Finishes a parked or waiting event unhandled. Another delivery of it is a duplicate.
    Drop,
    /// Has a worker run a finished event once more, after any new ones. Its body must be kept.
    Replay,
    /// Removes a finished event's body and error, and keeps its id.
    Erase,
}

/// Why an event that matched was left as it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Skipped {
    /// The action is for unfinished events.
    #[error("it has finished")]
    Finished,
    /// The action is for finished events.
    #[error("it has not finished")]
    Unfinished,
    /// A worker holds it.
    #[error("a worker is running it")]
    Running,
    /// Its [body](Entry::body_state) is not there.
    #[error("its body is gone")]
    NoBody,
    /// It changed after it was found, or its row is locked.
    #[error("it is being changed by something else")]
    Busy,
}

/// An [`Action`] on every event that matched a [`Filter`] when it began, each at most once.
///
/// Each page is one commit, so stopping at any point leaves every event changed or untouched.
///
/// ```no_run
/// use limbo_verify_store::{Action, Error, Filter, SqlInbox};
///
/// # async fn replay(inbox: SqlInbox) -> Result<(), Error> {
/// let mut filter = Filter::all();
/// filter.kind = Some("delivery.created".into());
/// let mut replay = inbox.apply(Action::Replay, &filter)?;
/// while let Some(page) = replay.next_page().await? {
///     for (entry, result) in page {
///         println!("{}: {result:?}", entry.id);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "nothing is changed until `next_page` or `finish` is awaited"]
pub struct Bulk {
    inbox: SqlInbox,
    action: Action,
    filter: Filter,
    after: (u64, Option<Timestamp>),
    /// Events that arrive later are left alone, or a busy inbox would never let it end.
    highest: Option<u64>,
    is_dry_run: bool,
}

impl SqlInbox {
    /// Begins `action` on the events that match `filter`. Replaying and erasing look at events in
    /// any state unless the filter names one, and refuse a filter that has no condition.
    pub fn apply(&self, action: Action, filter: &Filter) -> Result<Bulk, Error> {
        let mut filter = filter.clone();
        if matches!(action, Action::Replay | Action::Erase) {
            filter.any_state = true;
            let text = filter.containing.as_deref();
            if filter == Filter::all() || text.is_some_and(|text| text.trim().is_empty()) {
                return Err(Error::Setup("replaying and erasing need a filter".into()));
            }
        }
        Ok(Bulk {
            inbox: self.clone(),
            action,
            filter,
            after: (0, None),
            highest: None,
            is_dry_run: false,
        })
    }

    /// [Requeues](Action::Requeue) one event. `false` means that there is no such unfinished event,
    /// or that a worker holds it.
    pub async fn requeue(&self, number: u64) -> Result<bool, Error> {
        Ok(self
            .apply(Action::Requeue, &Filter::numbered(number))?
            .finish()
            .await?
            .0
            == 1)
    }

    /// [Drops](Action::Drop) one event. `false` is as for [`requeue`](Self::requeue).
    pub async fn drop_event(&self, number: u64) -> Result<bool, Error> {
        Ok(self
            .apply(Action::Drop, &Filter::numbered(number))?
            .finish()
            .await?
            .0
            == 1)
    }
}

impl Bulk {
    /// Changes nothing, and gives the results that it would have had.
    pub fn dry_run(mut self) -> Self {
        self.is_dry_run = true;
        self
    }

    /// Goes on from the last event that an earlier run with this filter reached.
    pub fn after(mut self, number: u64) -> Self {
        self.after = (number, None);
        self
    }

    /// Does the rest, and gives how many events were changed and how many skipped.
    pub async fn finish(mut self) -> Result<(u64, u64), Error> {
        let (mut changed, mut skipped) = (0, 0);
        while let Some(page) = self.next_page().await? {
            for (_, result) in page {
                *if result.is_ok() {
                    &mut changed
                } else {
                    &mut skipped
                } += 1;
            }
        }
        Ok((changed, skipped))
    }

    /// Does the next few, and gives each event as it was found, with what became of it.
    pub async fn next_page(&mut self) -> Result<Option<Vec<(Entry, Result<(), Skipped>)>>, Error> {
        let highest = match self.highest {
            Some(highest) => highest,
            None => self.inbox.ask(ADMIN, (), |c, _| highest(c).boxed()).await?,
        };
        self.highest = Some(highest);
        let (filter, after) = (self.filter.clone(), self.after);
        let found = self.inbox.search(Page {
            filter,
            after,
            limit: PAGE_EVENTS,
            bodies: false,
        });

        let (mut page, mut bytes) = (Vec::new(), 0);
        for (entry, _) in found
            .await?
            .into_iter()
            .filter(|(entry, _)| entry.number <= highest)
        {
            bytes += entry.bytes;
            let result = self.action.check(&entry);
            page.push((entry, result));
            if bytes > PAGE_BYTES {
                break;
            }
        }
        let Some(last) = page
            .last()
            .map(|(last, _)| (last.number, Some(last.received_at)))
        else {
            return Ok(None);
        };

        let chosen = page.iter().filter(|(_, result)| result.is_ok());
        let chosen: Vec<_> = chosen.map(|(entry, _)| entry.clone()).collect();
        if !self.is_dry_run && !chosen.is_empty() {
            let changed = self.inbox.ask(
                ADMIN,
                (self.action, chosen),
                |c, (endpoint, (action, chosen))| change(c, endpoint, *action, chosen).boxed(),
            );
            let changed = changed.await?;
            for (_, result) in page
                .iter_mut()
                .filter(|(entry, _)| !changed.contains(&entry.number))
            {
                *result = result.and(Err(Skipped::Busy));
            }
        }
        self.after = last;
        Ok(Some(page))
    }
}

impl Action {
    fn check(self, entry: &Entry) -> Result<(), Skipped> {
        let is_for_finished = matches!(self, Self::Replay | Self::Erase);
        match (is_for_finished, entry.state) {
            (false, State::Running) => Err(Skipped::Running),
            (false, state) if state.is_finished() => Err(Skipped::Finished),
            (true, state) if !state.is_finished() => Err(Skipped::Unfinished),
            _ if self == Self::Replay && entry.body_state != BodyState::Kept => {
                Err(Skipped::NoBody)
            }
            _ => Ok(()),
        }
    }
}

async fn highest(connection: &mut dyn Connection) -> Result<u64, Fault> {
    let mut rows = connection
        .read("SELECT max(number) FROM limbo_verify_inbox".into())
        .await?;
    rows.pop().map_or(Ok(0), |mut row| row.next())
}

/// Gives the numbers of those that it changed.
async fn change(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
    action: Action,
    entries: &[Entry],
) -> Result<HashSet<u64>, Fault> {
    let (sql, now) = (endpoint.sql, endpoint.sql.now());
    let queues: BTreeSet<_> = entries
        .iter()
        .map(|entry| endpoint.queue(&entry.provider))
        .collect();
    // An event with no record is filed again, since the worker may by now know its type.
    let reopen = format!(
        "state = CASE WHEN record IS NULL THEN 'waiting' ELSE 'queued' END, version = version + 1,
         attempts = 0, crash = 0, token = NULL, due_at = {now}, reopened_at = {now}"
    );
    let is_idle = format!("{} IN (0, 2)", search::state(sql));
    let (change, condition) = match action {
        Action::Requeue => (reopen, &*is_idle),
        Action::Drop => (endpoint.drop_event(), &*is_idle),
        Action::Replay => (
            format!(
                "{reopen}, replays = replays + 1, lane = lane | {REPLAYS}, dropped = 0,
                 finished_at = NULL, last_error = NULL"
            ),
            "state || '' = 'done' AND length(body) >= 0",
        ),
        Action::Erase => (
            "body_gone = CASE WHEN body IS NULL THEN body_gone ELSE 'erased' END,
             body = NULL, last_error = NULL"
                .into(),
            "state || '' = 'done'",
        ),
    };
    let mut script = String::new();
    if condition == is_idle {
        script.extend(queues.iter().map(|&queue| sql.lock_queue(queue)));
    }
    // With the count of replays, a call that is repeated after a lost answer replays nothing twice.
    let given = sql.given(&Table(vec![
        (
            "its_number",
            Column::ints(entries, |entry| entry.number.cast_signed()),
        ),
        (
            "its_replays",
            Column::ints(entries, |entry| i64::from(entry.replays)),
        ),
    ]));
    let same = sql.among(&format!(
        "SELECT number FROM {given} CROSS JOIN limbo_verify_inbox
         WHERE number = its_number AND replays = its_replays{}",
        sql.for_postgres(" FOR UPDATE OF limbo_verify_inbox SKIP LOCKED"),
    ));
    script += &format!(
        "UPDATE limbo_verify_inbox SET {change} WHERE number {same} AND {condition} RETURNING number;"
    );
    script.extend(queues.iter().map(|&queue| endpoint.announcement(queue)));
    let changed = Row::firsts(connection.commit(script).await?);
    queues.into_iter().for_each(|queue| endpoint.wake(queue));
    changed
}
