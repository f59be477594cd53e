//! The write of an exchange: endings, the worker's lease, and dead workers' leases.
//!
//! A lease is one row that lists events and records. So taking and renewing write no event's row,
//! and handling an event costs one update.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write as _;

use limbo_verify::backend::{Ending, Exchange, Next, Reply, Ticket};

use super::consumer::Place;
use super::fetch::fetch;
use super::take::{self, Look};
use crate::driver::millis;
use crate::sql::{Connection, Dialect, Fault, Row};

pub(super) struct Write<'a> {
    pub(super) exchange: &'a Exchange,
    /// Those of the exchange that are not known to be recorded.
    pub(super) endings: &'a [&'a Ending],
    /// The numbers of those to leave in the lease, unwritten.
    pub(super) unrecorded: HashSet<u64>,
    pub(super) look: &'a Look,
    pub(super) reap: bool,
}

pub(super) async fn write(
    connection: &mut dyn Connection,
    place: &Place,
    write: &Write<'_>,
) -> Result<Reply, Fault> {
    let (Place { queue, token, .. }, sql, exchange) = (place, place.endpoint.sql, write.exchange);
    let unrecorded = &write.unrecorded;
    let is_written = |ending: &&Ending| !unrecorded.contains(&ending.ticket.number);

    let mut script = endings(place, write.endings.iter().copied().filter(is_written));
    script += &sql.lock_queue(*queue);
    let _ = write!(
        script,
        "DELETE FROM limbo_verify_leases WHERE queue = {queue} AND worker = {token} RETURNING NULL;"
    );
    if write.reap {
        script += &reap(place);
    }
    let held = &exchange.held;
    let has_lease = !held.is_empty() || !exchange.endings.is_empty();
    if has_lease {
        let _ = write!(
            script,
            "INSERT INTO limbo_verify_leases (queue, worker, part, expires_at, numbers, begun, locks)
             VALUES ({queue}, {token}, 0, {}, {}, {}, {});",
            sql.after(millis(exchange.lease)),
            sql.list(held.iter().map(|(ticket, _)| &ticket.number).chain(unrecorded)),
            sql.list(held.iter().filter_map(|(ticket, begun)| begun.then_some(ticket.number))),
            sql.list(held.iter().filter_map(|(ticket, _)| ticket.record_lock)),
        );
    }
    if !write.look.lanes.is_empty() {
        script += &take::take(place, exchange, write.look);
    }

    // A row for each part of the old lease, and one with the bytes that were taken, if any were.
    let rows: Vec<Option<u64>> = Row::firsts(connection.commit(script).await?)?;
    Ok(Reply {
        taken: match rows.last() {
            Some(&Some(bytes)) => fetch(connection, place, bytes).await?,
            _ => Vec::new(),
        },
        lost: has_lease && !rows.contains(&None),
        unrecorded: unrecorded.clone(),
        ..Reply::default()
    })
}

/// The numbers of those whose rows someone else has locked.
pub(super) async fn locked(
    connection: &mut dyn Connection,
    place: &Place,
    endings: &[&Ending],
) -> Result<HashSet<u64>, Fault> {
    let sql = place.endpoint.sql;
    let numbers = sql.one_of(endings.iter().map(|ending| ending.ticket.number));
    let query = format!(
        "SELECT number FROM limbo_verify_inbox WHERE number {numbers} AND NOT {}",
        sql.unlocked(&numbers)
    );
    Row::firsts(connection.commit(query).await?)
}

pub(super) fn endings<'a>(place: &Place, endings: impl Iterator<Item = &'a Ending>) -> String {
    let (sql, mut script) = (place.endpoint.sql, String::new());
    let mut done = BTreeMap::<_, Vec<_>>::new();
    for Ending {
        ticket,
        next,
        attempts,
        crash,
        error,
    } in endings
    {
        let (state, wait) = match *next {
            Next::Done => {
                done.entry((ticket.replay, attempts))
                    .or_default()
                    .push(ticket.number);
                continue;
            }
            Next::Recheck => {
                script += &recheck(place, ticket);
                continue;
            }
            Next::Retry(wait) => ("queued", millis(wait)),
            Next::Parked => ("parked", 0),
        };
        let _ = write!(
            script,
            "UPDATE limbo_verify_inbox
             SET state = '{state}', due_at = {}, attempts = {attempts}, crash = {},
                 last_error = {}, version = version + 1
             WHERE number = {} AND version = {} AND state || '' = 'queued';",
            sql.after(wait),
            *crash as u8,
            error
                .as_ref()
                .map_or("last_error".into(), |error| sql.bytes(error)),
            ticket.number,
            ticket.version,
        );
    }
    for ((replay, attempts), numbers) in done {
        let _ = write!(
            script,
            "UPDATE limbo_verify_inbox SET {}, attempts = {attempts}
             WHERE number {} AND replays = {replay} AND state || '' <> 'done';",
            place.endpoint.finish(),
            sql.one_of(numbers),
        );
    }
    script
}

fn recheck(place: &Place, ticket: &Ticket) -> String {
    let Ticket {
        number,
        replay,
        record_version,
        ..
    } = ticket;
    format!(
        "UPDATE limbo_verify_inbox SET state = 'queued', version = version + 1, finished_at = NULL,
             due_at = {}
         WHERE number = {number} AND replays = {replay} AND state || '' = 'done' AND dropped = 0
           AND length(body) >= 0
           AND (SELECT events FROM limbo_verify_records WHERE key = record_key) <> {record_version};",
        place.endpoint.sql.now(),
    )
}

fn reap(place: &Place) -> String {
    let sql = place.endpoint.sql;
    let ended = format!("queue = {} AND expires_at <= {}", place.queue, sql.now());
    // A frozen or vanished worker's transactions would keep their locks on the user's rows.
    let end_transactions = match sql {
        Dialect::Sqlite => String::new(),
        Dialect::Postgres => format!(
            "WITH gone AS MATERIALIZED (
                 SELECT pid FROM pg_stat_activity WHERE usename = current_user AND application_name IN (
                     SELECT 'limbo-verify handler ' || (worker >> 32) FROM limbo_verify_leases
                     WHERE {ended} AND worker >> 32 <> {}))
             SELECT FROM gone WHERE pg_terminate_backend(pid) IS NULL;",
            place.token >> 32
        ),
    };
    format!(
        "{end_transactions}
         UPDATE limbo_verify_inbox SET version = version + 1,
             crash = CASE WHEN number IN ({}) THEN 2 WHEN crash = 0 THEN 1 ELSE crash END
         WHERE {} AND state || '' = 'queued';
         DELETE FROM limbo_verify_leases WHERE {ended};",
        sql.leased("begun", &ended),
        sql.unlocked(&sql.among(&sql.leased("numbers", &ended))),
    )
}
