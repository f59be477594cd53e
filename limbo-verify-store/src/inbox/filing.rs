//! Gives a queue and a record to the events that have neither: those stored under format 1, and
//! those that are run again, which the code that stored them may not have understood.

use std::collections::HashSet;

use limbo_verify::Bytes;

use super::consumer::Place;
use super::records::{self, InRecord};
use super::take::REPLAYS;
use super::within_bytes;
use crate::sql::{Column, Connection, Fault, Row, Table};

/// How format 1 marked an event whose worker had died.
const DIED: &str = "the lease ran out: the worker died, or could not reach the inbox";

#[derive(Clone, Copy)]
pub(super) enum Unfiled {
    /// With numbers above this one. They stay parked, but their statuses count.
    Parked(i64),
    /// Those that no worker of format 1 holds.
    Waiting,
}

impl Unfiled {
    /// The `FROM` and `WHERE` of a query for them, and the order of its index.
    pub(super) fn rows(self, place: &Place) -> String {
        let (sql, name) = (place.endpoint.sql, &place.endpoint.quoted);
        let (index, order) = match self {
            Self::Parked(_) => ("parked", "number"),
            Self::Waiting => ("due", "due_at, number"),
        };
        format!(
            "{} WHERE endpoint = {name} AND provider = {} AND {} ORDER BY {order}",
            sql.inbox_by(index),
            sql.text(place.worker.provider),
            self.condition(place),
        )
    }

    fn condition(self, place: &Place) -> String {
        match self {
            Self::Parked(after) => {
                format!("state = 'parked' AND queue IS NULL AND number > {after}")
            }
            Self::Waiting => format!(
                "state IN ('waiting', 'running') AND (state = 'waiting' OR due_at <= {})",
                place.endpoint.sql.now()
            ),
        }
    }
}

/// Files a few, and gives the highest number among them.
pub(super) async fn file(
    connection: &mut dyn Connection,
    place: &Place,
    which: Unfiled,
) -> Result<Option<i64>, Fault> {
    let (endpoint, sql, provider) = (&place.endpoint, place.endpoint.sql, place.worker.provider);
    let sizes = format!(
        "SELECT number, length(body) FROM {} LIMIT 500",
        which.rows(place)
    );
    let numbers = within_bytes(connection.read(sizes).await?, 1 << 20)?;
    let Some(&highest) = numbers.iter().max() else {
        return Ok(None);
    };
    let numbers = sql.one_of(numbers);

    let mut events = Vec::new();
    let bodies = format!(
        "SELECT number, id, tenant, body FROM limbo_verify_inbox WHERE number {numbers} ORDER BY number"
    );
    for mut row in connection.read(bodies).await? {
        let (number, id): (i64, String) = (row.next()?, row.next()?);
        let tenant: Option<String> = row.next()?;
        let change = (place.worker.change_in)(Bytes::from(row.next::<Vec<u8>>()?));
        let part =
            change.map(|change| InRecord::new(endpoint, provider, tenant.as_deref(), change));
        events.push((number, id, part));
    }
    if events.is_empty() {
        return Ok(Some(highest));
    }

    let mut table = Table(vec![("its_number", Column::ints(&events, |event| event.0))]);
    table
        .0
        .extend(records::columns(&events, |event| event.2.as_ref()));
    let free = format!(
        "SELECT number FROM limbo_verify_inbox WHERE {}",
        sql.unlocked(&numbers)
    );
    let free: Vec<i64> = Row::firsts(connection.write(free).await?)?;
    // Format 1 counted an attempt when it was taken, and kept its lease in the row.
    let file = format!(
        "UPDATE limbo_verify_inbox
         SET ({}) = ({} + CASE WHEN replays > 0 THEN {REPLAYS} ELSE 0 END), queue = {}, token = NULL,
             attempts = CASE state WHEN 'running' THEN attempts - 1 ELSE attempts END,
             crash = CASE WHEN state = 'running' THEN 2
                          WHEN queue IS NULL AND attempts > 0 AND last_error = '{DIED}' THEN 3 ELSE crash END,
             state = CASE state WHEN 'parked' THEN state ELSE 'queued' END
         FROM {} WHERE number = its_number AND its_number {} AND ({}) IS TRUE RETURNING number",
        records::COLUMNS,
        records::values(),
        place.queue,
        sql.given(&table),
        sql.one_of(free),
        which.condition(place),
    );
    let filed: HashSet<i64> = Row::firsts(connection.write(file).await?)?;

    let events = events.iter().filter(|event| filed.contains(&event.0));
    let changes = events.filter_map(|(_, id, part)| Some((id.as_str(), part.as_ref()?)));
    let source = endpoint.note_source(provider);
    records::add_and_commit(connection, sql, changes.collect(), source).await?;
    Ok(Some(highest).filter(|_| !filed.is_empty() || matches!(which, Unfiled::Parked(_))))
}
