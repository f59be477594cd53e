//! Finding and reading events.

use std::time::Duration;

use futures_util::FutureExt;
use limbo_verify::{Bytes, Timestamp};

use super::endpoint::Endpoint;
use super::entry::{BodyState, Entry, Filter, State};
use super::{SqlInbox, spellings, status};
use crate::Error;
use crate::sql::{Column, Connection, Dialect, Fault, Mode, Row, Table, separated};

/// How long a search may take, which may have to read every body.
const SCAN: Duration = Duration::from_secs(600);

/// A page of a search.
#[derive(Clone)]
pub(super) struct Page {
    pub(super) filter: Filter,
    /// The last event of the page before, and when it arrived if that is known.
    pub(super) after: (u64, Option<Timestamp>),
    pub(super) limit: u32,
    pub(super) bodies: bool,
}

impl SqlInbox {
    /// Up to `limit` events, oldest first. Begin with 0 for `after`, and go on from the last number
    /// of each page.
    ///
    /// ```no_run
    /// # use limbo_verify_store::{Error, SqlInbox, State};
    /// # async fn requeue_all(inbox: SqlInbox) -> Result<(), Error> {
    /// for entry in inbox.list(&State::Parked.into(), 0, 100).await? {
    ///     inbox.requeue(entry.number).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list(&self, filter: &Filter, after: u64, limit: u32) -> Result<Vec<Entry>, Error> {
        let page = Page {
            filter: filter.clone(),
            after: (after, None),
            limit,
            bodies: false,
        };
        let entries = self.search(page).await?;
        Ok(entries.into_iter().map(|(entry, _)| entry).collect())
    }

    /// One event in any state, and the bytes that were signed. Those are empty unless its
    /// [`body_state`](Entry::body_state) is `Kept`.
    pub async fn show(&self, number: u64) -> Result<Option<(Entry, Bytes)>, Error> {
        let page = Page {
            filter: Filter::numbered(number),
            after: (0, None),
            limit: 1,
            bodies: true,
        };
        Ok(self.search(page).await?.pop())
    }

    pub(super) async fn search(&self, page: Page) -> Result<Vec<(Entry, Bytes)>, Error> {
        let is_direct = page.filter.number.is_some() || page.filter.id.is_some();
        let limit = if is_direct { super::ADMIN } else { SCAN };
        self.ask(limit, page, |c, (endpoint, page)| {
            search(c, endpoint, page).boxed()
        })
        .await
    }
}

/// SQL for an event's place in [`State::ALL`]. `running` is format 1's way to hold an event.
pub(super) fn state(sql: Dialect) -> String {
    let (now, held) = (sql.now(), held(sql, "numbers"));
    format!(
        "CASE WHEN state = 'done' THEN 3 + dropped WHEN state = 'parked' THEN 2
              WHEN (state = 'running' AND due_at > {now}) OR number IN ({held}) THEN 1 ELSE 0 END"
    )
}

fn held(sql: Dialect, column: &str) -> String {
    sql.leased(column, &format!("expires_at > {}", sql.now()))
}

pub(super) fn read_state(row: &mut Row) -> Result<State, Fault> {
    let state = State::ALL.get(row.next::<u32>()? as usize);
    Ok(state.copied().unwrap_or(State::Parked))
}

async fn search(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
    page: &Page,
) -> Result<Vec<(Entry, Bytes)>, Fault> {
    let (sql, filter) = (endpoint.sql, &page.filter);
    let signed = |number: u64| i64::try_from(number).unwrap_or(i64::MAX);
    let after = signed(page.after.0);
    let mut tests = vec![format!("endpoint = {}", endpoint.quoted)];
    for (column, value) in [
        (&*sql.to_bytes("provider"), &filter.provider),
        ("kind", &filter.kind),
        ("tenant", &filter.tenant),
        ("id", &filter.id),
        ("record", &filter.record),
    ] {
        tests.extend(
            value
                .iter()
                .map(|value| format!("{column} = {}", sql.bytes(value))),
        );
    }
    for (comparison, time) in [(">=", filter.since), ("<", filter.until)] {
        let time = time.map(|time| sql.time(time.as_microsecond()));
        tests.extend(time.map(|time| format!("received_at {comparison} {time}")));
    }
    // It may be personal, so it is bound, and stays out of the server's log.
    let spellings = filter.containing.as_deref().map(spellings::of);
    let text = spellings.as_ref().map(|spellings| {
        let parts = spellings.iter().map(|part| Some(part.as_bytes()));
        Table(vec![("part", Column::Bytes(parts.collect()))])
    });
    tests.extend(text.iter().map(|text| {
        let (parts, holds) = (sql.bound(text), sql.contains("body", "part"));
        format!("EXISTS (SELECT 1 FROM {parts} WHERE {holds})")
    }));
    tests.extend(
        filter
            .state
            .map(|wanted| format!("{} = {}", state(sql), wanted as u8)),
    );

    // The index to go by, and with that the order.
    let (mut inbox, mut order) = ("limbo_verify_inbox".to_owned(), "number");
    let mut next = format!("number > {after}");
    if filter.number.is_some() || filter.id.is_some() {
        tests.extend(
            filter
                .number
                .map(|number| format!("number = {}", signed(number))),
        );
        if let Some(id) = &filter.id {
            tests.push(by_id(connection, endpoint, id).await?);
        }
        tests.extend((!filter.has_finished()).then(|| "state || '' <> 'done'".into()));
        (order, next) = ("number + 0", format!("number + 0 > {after}"));
    } else if filter.state == Some(State::Parked) {
        tests.push("state = 'parked'".into());
        inbox = sql.inbox_by("parked");
    } else if !filter.has_finished() {
        tests.push("state <> 'done'".into());
        inbox = sql.inbox_by("open");
    } else if filter.since.is_some() || filter.until.is_some() {
        (inbox, order, next) = (
            sql.inbox_by("arrival"),
            "received_at, number",
            "true".into(),
        );
        if after > 0 {
            let arrival = match page.after.1 {
                Some(time) => sql.time(time.as_microsecond()),
                None => format!(
                    "coalesce((SELECT received_at FROM limbo_verify_inbox WHERE number <= {after}
                               ORDER BY number DESC LIMIT 1), {})",
                    sql.time(0)
                ),
            };
            next = format!("(received_at, number) > ({arrival}, {after})");
        }
    }

    // Format 1 kept no time of finishing, but it follows from the id's expiry.
    let finished = "CASE state WHEN 'done' THEN coalesce(finished_at, due_at - retention) END";
    let query = format!(
        "SELECT {}, {}, number, {}, tenant, id, kind,
                attempts + CASE WHEN state = 'queued' AND number IN ({}) THEN 1 ELSE 0 END,
                {}, {}, record, status, replays,
                CASE WHEN length(body) >= 0 THEN 0 WHEN body_gone = 'expired' THEN 2
                     WHEN body_gone = 'erased' THEN 3 ELSE 1 END,
                last_error, length(body), {}
         FROM {inbox} WHERE {next} AND {} ORDER BY {order} LIMIT {}",
        state(sql),
        sql.micros("due_at"),
        sql.to_bytes("provider"),
        held(sql, "begun"),
        sql.micros("received_at"),
        sql.micros(finished),
        if page.bodies {
            "body"
        } else {
            "nullif(key, key)"
        },
        separated(tests, " AND "),
        page.limit,
    );
    let rows = connection.run(query, text.as_ref(), Mode::Read).await?;
    rows.into_iter().map(entry).collect()
}

/// Without a tenant an id has one possible key for each provider, and so needs no index of its own.
async fn by_id(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
    id: &str,
) -> Result<String, Fault> {
    let sql = endpoint.sql;
    let providers = status::providers(connection, endpoint).await?;
    let keys = providers
        .iter()
        .map(|provider| sql.bytes(endpoint.key(provider, None, id)));
    let numbers = format!(
        "SELECT number FROM limbo_verify_inbox WHERE key IN ({}) UNION ALL
         SELECT number FROM {} WHERE tenant IS NOT NULL AND substr(id, 1, 64) = {}",
        separated(keys.chain(["NULL".into()]), ", "),
        sql.inbox_by("tenants"),
        sql.bytes(&id.as_bytes()[..id.len().min(64)]),
    );
    Ok(format!("number {}", sql.among(&numbers)))
}

fn entry(mut row: Row) -> Result<(Entry, Bytes), Fault> {
    let (state, due_at) = (read_state(&mut row)?, row.next()?);
    let entry = Entry {
        number: row.next()?,
        provider: row.next()?,
        tenant: row.next()?,
        id: row.next()?,
        kind: row.next()?,
        state,
        attempts: row.next()?,
        received_at: row.next()?,
        next_attempt_at: (state == State::Waiting).then_some(due_at),
        finished_at: row.next()?,
        record: row.next()?,
        status: row.next()?,
        replays: row.next()?,
        body_state: match row.next::<i64>()? {
            0 => BodyState::Kept,
            1 => BodyState::NotKept,
            2 => BodyState::Expired,
            _ => BodyState::Erased,
        },
        last_error: row.next()?,
        bytes: row.next()?,
    };
    Ok((entry, row.next::<Vec<u8>>()?.into()))
}
