//! Storing events.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use limbo_verify::RawEvent;
use limbo_verify::receiver::Put;

use super::endpoint::Endpoint;
use super::records::{self, InRecord};
use crate::driver::millis;
use crate::sql::{Column, Connection, Dialect, Digest, Fault, Mode, Request, Row, Table};

/// Moves the sequence past every number in use, if something such as a restore has set it back.
pub(super) const SKIP_USED_NUMBERS: &str = "
    SELECT FROM pg_get_serial_sequence('limbo_verify_inbox', 'number') AS numbers,
                (SELECT max(number) FROM limbo_verify_inbox) AS used (highest)
    WHERE CASE WHEN NOT (has_sequence_privilege(numbers, 'SELECT') AND has_sequence_privilege(numbers, 'UPDATE')) THEN false
               WHEN highest > coalesce(pg_sequence_last_value(numbers::regclass), 0)
               THEN setval(numbers, highest) IS NULL END;";

pub(super) struct PutRequest {
    key: Digest,
    queue: i64,
    event: RawEvent,
    record: Option<InRecord>,
    retention: i64,
}

impl PutRequest {
    pub(super) fn new(endpoint: &Endpoint, event: &RawEvent, retention: Duration) -> Self {
        let (provider, tenant) = (event.provider, event.tenant.as_deref());
        let change = event.change().cloned();
        Self {
            key: endpoint.key(provider, tenant, &event.id),
            queue: endpoint.queue(provider),
            event: event.clone(),
            record: change.map(|change| InRecord::new(endpoint, provider, tenant, change)),
            retention: millis(retention),
        }
    }
}

impl Request for PutRequest {
    type Reply = Put;

    fn bytes(&self) -> usize {
        self.event.body.len()
    }

    fn send<'a>(
        connection: &'a mut dyn Connection,
        endpoint: &'a Endpoint,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<Vec<Put>, Fault>> {
        Box::pin(put(connection, endpoint, batch))
    }
}

async fn put(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
    batch: &[PutRequest],
) -> Result<Vec<Put>, Fault> {
    let (sql, began) = (endpoint.sql, Instant::now());
    let mut new = match insert(connection, endpoint, batch).await {
        // Keys never conflict, so a number did.
        Err(Fault::Refused(error)) if error.sqlstate() == Some("23505") => {
            connection.roll_back().await?;
            connection.commit(SKIP_USED_NUMBERS.into()).await?;
            insert(connection, endpoint, batch).await?
        }
        inserted => inserted?,
    };
    // Of two copies in one batch, the first takes the key out.
    let is_new: Vec<_> = batch.iter().map(|put| new.remove(&put.key)).collect();
    let stored = || {
        batch
            .iter()
            .zip(&is_new)
            .filter_map(|(put, is_new)| is_new.then_some(put))
    };

    let queues: BTreeMap<_, _> = stored()
        .map(|put| (put.queue, put.event.provider))
        .collect();
    let to_note: Vec<_> = queues
        .iter()
        .filter(|(queue, _)| !endpoint.is_noted(**queue))
        .collect();
    let mut last = String::new();
    last.extend(
        to_note
            .iter()
            .map(|(_, provider)| endpoint.note_arrival(provider)),
    );
    last.extend(queues.keys().map(|&queue| endpoint.announcement(queue)));
    if queues.is_empty() {
        // A duplicate's row can be visible although its commit never reached the standby.
        last += sql.await_standby();
    }
    let changes = stored().filter_map(|put| Some((&*put.event.id, put.record.as_ref()?)));
    records::add_and_commit(connection, sql, changes.collect(), last).await?;

    to_note
        .iter()
        .for_each(|(queue, _)| endpoint.set_noted(**queue, began));
    queues.keys().for_each(|&queue| endpoint.wake(queue));
    let reply = |is_new| if is_new { Put::Stored } else { Put::Duplicate };
    Ok(is_new.into_iter().map(reply).collect())
}

/// Gives the keys of the events that were new. It skips what a store of the same name has finished.
async fn insert(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
    batch: &[PutRequest],
) -> Result<HashSet<Digest>, Fault> {
    let (sql, now) = (endpoint.sql, endpoint.sql.now());
    let mut rows: Vec<_> = batch.iter().collect();
    if sql == Dialect::Postgres {
        // A conflict waits for the other replica's commit. In this order that cannot deadlock.
        rows.sort_by_key(|put| put.key);
    }
    let mut table = Table(vec![
        ("event_key", Column::bytes(&rows, |put| &put.key[..])),
        (
            "provider",
            Column::bytes(&rows, |put| put.event.provider.as_bytes()),
        ),
        (
            "tenant",
            Column::bytes(&rows, |put| put.event.tenant.as_deref().map(str::as_bytes)),
        ),
        ("id", Column::bytes(&rows, |put| put.event.id.as_bytes())),
        (
            "kind",
            Column::bytes(&rows, |put| put.event.kind.as_bytes()),
        ),
        ("body", Column::bytes(&rows, |put| &put.event.body[..])),
        ("queue", Column::ints(&rows, |put| put.queue)),
        ("millis", Column::ints(&rows, |put| put.retention)),
    ]);
    table
        .0
        .extend(records::columns(&rows, |put| put.record.as_ref()));
    let insert = format!(
        "INSERT INTO limbo_verify_inbox (key, endpoint, provider, tenant, id, kind, body, queue,
                                         retention, state, received_at, due_at, {})
         SELECT event_key, {}, {}, tenant, id, kind, body, queue, {}, 'queued', {now}, {now}, {}
         FROM {}
         WHERE (SELECT token IS NULL AND expires_at > {now} FROM limbo_verify_ids
                WHERE key = event_key) IS NOT TRUE {}
         ON CONFLICT (key) DO NOTHING RETURNING key",
        records::COLUMNS,
        endpoint.quoted,
        sql.to_text("provider"),
        sql.span("millis"),
        records::values(),
        sql.bound(&table),
        // A conflict would also wait for anyone who is changing the row.
        sql.for_postgres("AND (SELECT 1 FROM limbo_verify_inbox WHERE key = event_key) IS NULL"),
    );
    Row::firsts(connection.run(insert, Some(&table), Mode::Write).await?)
}
