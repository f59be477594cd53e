//! Each record's history, which grows in the commit that stores one of its events.

use std::collections::{BTreeMap, HashMap};

use limbo_verify::record::{Change, History};

use super::endpoint::{Endpoint, short};
use crate::sql::{Column, Connection, Dialect, Digest, Fault, Row, Table};

/// A record's later events get a lane of their own. A worker passes over a lane whose record is
/// held in one step, however many wait there, and over the rest one by one.
const LONG_RECORD: i64 = 32;
/// A longer history is read and written again in its shortest form.
const LONG_HISTORY: usize = 1500;

/// An event's part in its record.
pub(super) struct InRecord {
    key: Digest,
    change: Change,
}

impl InRecord {
    pub(super) fn new(
        endpoint: &Endpoint,
        provider: &str,
        tenant: Option<&str>,
        change: Change,
    ) -> Self {
        let key = endpoint.key(provider, tenant, &change.record);
        Self { key, change }
    }
}

/// The inbox's columns for an event's record, to be filled with [`values`] from these.
pub(super) const COLUMNS: &str = "record_key, record, status, record_lock, lane";

pub(super) fn columns<'a, R>(
    rows: &'a [R],
    part: impl Fn(&'a R) -> Option<&'a InRecord>,
) -> [(&'static str, Column<'a>); 5] {
    let mut seen = HashMap::<_, i64>::new();
    let mut place = |part: &InRecord| *seen.entry(part.key).and_modify(|n| *n += 1).or_insert(1);
    [
        (
            "its_key",
            Column::bytes(rows, |row| Some(&part(row)?.key[..])),
        ),
        (
            "its_name",
            Column::bytes(rows, |row| Some(part(row)?.change.record.as_bytes())),
        ),
        (
            "its_status",
            Column::bytes(rows, |row| Some(part(row)?.change.status.as_bytes())),
        ),
        (
            "its_lock",
            Column::ints(rows, |row| part(row).map_or(0, |part| short(&part.key))),
        ),
        (
            "place",
            Column::Ints(rows.iter().map(|row| part(row).map(&mut place)).collect()),
        ),
    ]
}

pub(super) fn values() -> String {
    format!(
        "its_key, its_name, its_status, its_lock,
         CASE WHEN place + coalesce((SELECT events FROM limbo_verify_records WHERE key = its_key), 0)
                   > {LONG_RECORD} THEN its_lock ELSE 0 END"
    )
}

/// Adds each event to its record's history, in their order, runs `last`, and commits.
pub(super) async fn add_and_commit(
    connection: &mut dyn Connection,
    sql: Dialect,
    events: Vec<(&str, &InRecord)>,
    last: String,
) -> Result<(), Fault> {
    let mut records = BTreeMap::<_, (i64, History)>::new();
    for (id, InRecord { key, change }) in events {
        let (count, history) = records.entry(*key).or_default();
        *count += 1;
        history.add(id, change);
    }
    let rows = records
        .into_iter()
        .map(|(key, (count, history))| (key, count, history.to_bytes()));
    let returning =
        format!(" RETURNING CASE WHEN length(history) > {LONG_HISTORY} THEN history END, key;");
    let add = add(sql, &rows.collect::<Vec<_>>()).map(|add| add + &returning);
    let rows = connection.commit(add.unwrap_or_default() + &last).await?;
    // The events are stored, whatever becomes of this.
    if shorten(connection, sql, rows).await.is_err() {
        connection.roll_back().await?;
    }
    Ok(())
}

/// Statements that take events off their records, and remove those that have none left.
pub(super) fn remove(sql: Dialect, keys: Vec<Option<Digest>>) -> String {
    let mut counts = BTreeMap::new();
    for key in keys.into_iter().flatten() {
        *counts.entry(key).or_default() -= 1;
    }
    let rows: Vec<_> = counts
        .into_iter()
        .map(|(key, count)| (key, count, Vec::new()))
        .collect();
    add(sql, &rows).map_or_else(String::new, |add| {
        let given = sql.given(&Table(vec![(
            "its_key",
            Column::bytes(&rows, |row| &row.0[..]),
        )]));
        let keys = sql.among(&format!("SELECT its_key FROM {given}"));
        format!("{add}; DELETE FROM limbo_verify_records WHERE key {keys} AND events <= 0;")
    })
}

/// In the order of the keys, replicas cannot deadlock. Histories can simply be joined.
fn add(sql: Dialect, rows: &[(Digest, i64, Vec<u8>)]) -> Option<String> {
    (!rows.is_empty()).then(|| {
        let given = sql.given(&Table(vec![
            ("key", Column::bytes(rows, |row| &row.0[..])),
            ("events", Column::ints(rows, |row| row.1)),
            ("history", Column::bytes(rows, |row| &row.2[..])),
        ]));
        format!(
            "INSERT INTO limbo_verify_records AS known (key, events, history)
             SELECT key, events, history FROM {given} WHERE true ON CONFLICT (key)
             DO UPDATE SET events = known.events + excluded.events, history = {}",
            sql.joined("known.history", "excluded.history"),
        )
    })
}

async fn shorten(
    connection: &mut dyn Connection,
    sql: Dialect,
    rows: Vec<Row>,
) -> Result<(), Fault> {
    let mut long = Vec::new();
    for mut row in rows {
        if let Some(old) = row.next::<Option<Vec<u8>>>()? {
            let new = History::from_bytes(&old).to_bytes();
            if new.len() < old.len() / 4 * 3 {
                long.push((row.next::<Digest>()?, old, new));
            }
        }
    }
    if !long.is_empty() {
        let given = sql.given(&Table(vec![
            ("its_key", Column::bytes(&long, |row| &row.0[..])),
            ("was", Column::bytes(&long, |row| &row.1[..])),
            ("shorter", Column::bytes(&long, |row| &row.2[..])),
        ]));
        // Another replica may have added to it since, or shortened it first.
        let shorten = format!(
            "UPDATE limbo_verify_records SET history = {} FROM {given}
             WHERE key = its_key AND substr(history, 1, length(was)) = was",
            sql.joined("shorter", "substr(history, length(was) + 1)"),
        );
        connection.commit(shorten).await?;
    }
    Ok(())
}
