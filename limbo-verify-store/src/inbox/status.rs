//! How much is in the inbox, and how it is doing.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use limbo_verify::Timestamp;
use serde::Serialize;

use super::endpoint::Endpoint;
use super::entry::State;
use super::{ADMIN, SqlInbox, search};
use crate::Error;
use crate::sql::{Connection, Dialect, Fault, Row, separated};

/// How many of one provider's unfinished events are in each [`State`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Waiting for a worker or a retry.
    pub waiting: u64,
    /// Taken by a worker.
    pub running: u64,
    /// Parked.
    pub parked: u64,
}

/// One provider's part of the inbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The provider's name.
    pub provider: String,
    /// Its unfinished events.
    #[serde(flatten)]
    pub counts: Counts,
    /// Its done events whose ids are still kept.
    pub done: u64,
    /// The same of its dropped events.
    pub dropped: u64,
    /// Seconds since its oldest waiting event arrived, or was requeued or replayed.
    pub oldest_waiting_secs: Option<u64>,
    /// When its last new event was stored.
    pub last_received_at: Option<Timestamp>,
}

impl SqlInbox {
    /// The providers that a receiver or worker has ever been started for. None means that this name
    /// has never had an inbox.
    pub async fn providers(&self) -> Result<Vec<String>, Error> {
        self.ask(ADMIN, (), |c, (endpoint, ())| {
            providers(c, endpoint).boxed()
        })
        .await
    }

    /// The status of each of those providers. It reads every event's row, to count the finished.
    pub async fn status(&self) -> Result<Vec<Status>, Error> {
        self.ask(10 * ADMIN, (), |c, (endpoint, ())| {
            status(c, endpoint).boxed()
        })
        .await
    }

    /// The counts of each provider that has unfinished events, by its name.
    pub async fn counts(&self) -> Result<BTreeMap<String, Counts>, Error> {
        let all = self.ask(ADMIN, (), |c, (endpoint, ())| {
            unfinished(c, endpoint).boxed()
        });
        let counts = all
            .await?
            .into_iter()
            .map(|status| (status.provider, status.counts));
        Ok(counts
            .filter(|(_, counts)| *counts != Counts::default())
            .collect())
    }

    /// For tests: waits until no event is waiting or running, in any process. One that keeps
    /// failing is waiting until it is parked, so give its worker a short `backoff`.
    pub async fn idle(&self) -> Result<(), Error> {
        while self
            .ask(ADMIN, (), |c, (endpoint, ())| is_busy(c, endpoint).boxed())
            .await?
        {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

pub(super) async fn providers(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
) -> Result<Vec<String>, Fault> {
    let (provider, name) = (endpoint.sql.to_bytes("provider"), &endpoint.quoted);
    let query =
        format!("SELECT {provider} FROM limbo_verify_sources WHERE endpoint = {name} ORDER BY 1");
    Row::firsts(connection.read(query).await?)
}

async fn is_busy(connection: &mut dyn Connection, endpoint: &Endpoint) -> Result<bool, Fault> {
    // From the newest, since those that finished first are still in the index.
    let query = format!(
        "SELECT 1 FROM {} WHERE state <> 'done' AND state <> 'parked' AND endpoint = {}
         ORDER BY number DESC LIMIT 1",
        endpoint.sql.inbox_by("open"),
        endpoint.quoted,
    );
    Ok(!connection.read(query).await?.is_empty())
}

/// Each provider's status, less the finished events.
pub(super) async fn unfinished(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
) -> Result<Vec<Status>, Fault> {
    let (sql, name) = (endpoint.sql, &endpoint.quoted);
    let (provider, inbox) = (sql.to_bytes("provider"), sql.inbox_by("arrival"));
    let mut all = BTreeMap::<String, Status>::new();

    // The source's own time lags a little, and the rows have the rest for as long as they last.
    let last = format!(
        "coalesce((SELECT received_at FROM {inbox} WHERE endpoint = {name} AND provider = source.provider
                   AND received_at BETWEEN last_received_at AND last_received_at + {}
                   ORDER BY received_at DESC LIMIT 1), last_received_at)",
        sql.span(2000)
    );
    let last = sql.micros(&last);
    let sources = format!(
        "SELECT {provider}, {last} FROM limbo_verify_sources AS source WHERE endpoint = {name}"
    );
    for mut row in connection.read(sources).await? {
        let status = all.entry(row.next()?).or_default();
        status.last_received_at = row.next()?;
    }

    let age = sql.micros(&format!(
        "{} - min(coalesce(reopened_at, received_at))",
        sql.now()
    ));
    let states = format!(
        "SELECT {provider}, {}, count(*), {age} FROM {} WHERE endpoint = {name} AND state <> 'done'
         GROUP BY provider, 2",
        search::state(sql),
        sql.inbox_by("open"),
    );
    for mut row in connection.read(states).await? {
        let status = all.entry(row.next()?).or_default();
        let (state, count) = (search::read_state(&mut row)?, row.next()?);
        match state {
            State::Waiting => {
                status.counts.waiting = count;
                status.oldest_waiting_secs =
                    Some(row.next::<i64>()?.max(0).unsigned_abs() / 1_000_000);
            }
            State::Running => status.counts.running = count,
            _ => status.counts.parked = count,
        }
    }
    Ok(all
        .into_iter()
        .map(|(provider, status)| Status { provider, ..status })
        .collect())
}

async fn status(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
) -> Result<Vec<Status>, Fault> {
    let (sql, mut all) = (endpoint.sql, unfinished(connection, endpoint).await?);
    if all.is_empty() {
        return Ok(all);
    }
    // One pass through the table, with no sort.
    let counts = all.iter().map(|status| {
        let theirs = format!("FILTER (WHERE provider = {})", sql.text(&status.provider));
        format!("count(*) {theirs}, sum(dropped) {theirs}")
    });
    let query = format!(
        "{} SELECT {} FROM limbo_verify_inbox {} WHERE state = 'done' AND endpoint = (SELECT {})",
        sql.for_postgres("SET LOCAL enable_seqscan = on;"),
        separated(counts, ", "),
        if sql == Dialect::Sqlite {
            "NOT INDEXED"
        } else {
            ""
        },
        endpoint.quoted,
    );
    for mut row in connection.read(query).await? {
        for status in &mut all {
            let finished: u64 = row.next()?;
            status.dropped = row.next()?;
            status.done = finished - status.dropped;
        }
    }
    Ok(all)
}
