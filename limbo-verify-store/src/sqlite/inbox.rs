use limbo_verify::receiver::async_trait;
use sqlx::{QueryBuilder, SqliteConnection};

use super::session::{Session, now};
use crate::driver::Fault;
use crate::inbox::session::{
    EntryRow, Exchange, InboxSession, Listing, Numbered, PutRequest, TakenRow, Update,
};

/// Rows in one `INSERT`. Each size is a statement of its own, and all must fit in sqlx's cache.
const ROWS: usize = 64;

const DUE: &str = concat!(
    "SELECT number, key, attempts + (state = 'waiting'), state = 'running',
            CAST(last_error AS BLOB), tenant, id, kind, body
     FROM limbo_verify_inbox INDEXED BY limbo_verify_inbox_due
     WHERE endpoint = ? AND provider = ? AND state IN ('waiting', 'running') AND due_at <= ",
    now!(),
    " ORDER BY due_at, number LIMIT ?"
);
const TAKE: &str = concat!(
    "UPDATE limbo_verify_inbox
     SET attempts = attempts + (state = 'waiting'), state = 'running', token = ?, due_at = ",
    now!(),
    " + ? WHERE number IN (SELECT value FROM json_each(?))"
);
const UPDATE: &str = concat!(
    "WITH change AS MATERIALIZED (
         SELECT value ->> 0 AS number, value ->> 1 AS token, value ->> 2 AS state,
                value ->> 3 AS due_in, value ->> 4 AS refund, value ->> 5 AS error
         FROM json_each(?))
     UPDATE limbo_verify_inbox AS event
     SET state = change.state,
         attempts = attempts - refund,
         token = iif(change.state = 'running', event.token, NULL),
         last_error = iif(change.state = 'done', NULL, coalesce(error, last_error)),
         body = iif(change.state = 'done', NULL, body),
         due_at = iif(change.state = 'done', retention, due_in) + ",
    now!(),
    " FROM change
     WHERE event.number = change.number AND +event.state <> 'done'
       AND (change.state = 'done' OR event.token = change.token)"
);
const LIST: &str = "
    SELECT number, provider, tenant, id, kind, state, attempts, received_at, due_at,
           CAST(last_error AS BLOB), iif(?1, body, NULL)
    FROM limbo_verify_inbox INDEXED BY limbo_verify_inbox_open
    WHERE endpoint = ?2 AND state <> 'done' AND number BETWEEN ?3 AND ?4
      AND (?5 IS NULL OR state = ?5) AND (?6 IS NULL OR provider = ?6) AND (?7 IS NULL OR id = ?7)
    ORDER BY number LIMIT ?8";
const COUNTS: &str = "
    SELECT provider, state, count(*) FROM limbo_verify_inbox INDEXED BY limbo_verify_inbox_open
    WHERE endpoint = ? AND state <> 'done' GROUP BY provider, state";

/// Changes one event, unless it is done or under a live lease.
macro_rules! change_idle {
    ($change:literal) => {
        concat!(
            "UPDATE limbo_verify_inbox SET token = NULL, ",
            $change,
            now!(),
            " WHERE endpoint = ? AND number = ? AND state <> 'done'
              AND (state <> 'running' OR due_at <= ",
            now!(),
            ")"
        )
    };
}

#[async_trait]
impl InboxSession for Session {
    async fn put(&mut self, batch: &[PutRequest]) -> Result<Vec<Vec<u8>>, Fault> {
        let mut tx = self.begin().await?;
        let mut new = Vec::with_capacity(batch.len());
        for rows in batch.chunks(ROWS) {
            let mut insert = QueryBuilder::new(
                "INSERT INTO limbo_verify_inbox
                 (key, endpoint, provider, tenant, id, kind, body, retention, received_at, due_at)
                 SELECT * FROM (",
            );
            insert.push_values(rows, |mut row, put| {
                row.push_bind(&put.key[..])
                    .push_bind(&*put.endpoint)
                    .push_bind(put.event.provider)
                    .push_bind(put.event.tenant.as_deref().map(str::as_bytes))
                    .push_bind(put.event.id.as_bytes())
                    .push_bind(put.event.kind.as_bytes())
                    .push_bind(&put.event.body[..])
                    .push_bind(put.retention)
                    .push(now!())
                    .push(now!());
            });
            // Skips what a store of the same name has marked done.
            insert.push(concat!(
                ") WHERE NOT EXISTS (SELECT 1 FROM limbo_verify_ids
                                     WHERE key = column1 AND token IS NULL AND expires_at > ",
                now!(),
                ") ON CONFLICT (key) DO NOTHING RETURNING key"
            ));
            let insert = insert.build_query_scalar::<Vec<u8>>();
            new.extend(insert.fetch_all(&mut *tx).await?);
        }
        tx.commit().await?;
        Ok(new)
    }

    async fn exchange(&mut self, exchange: &Exchange) -> Result<Vec<TakenRow>, Fault> {
        // An idle worker only reads, and so leaves the write lock to others.
        let wanted = exchange.wanted;
        if exchange.updates.is_empty()
            && (due(&mut self.connection, exchange, wanted.min(1)).await?).is_empty()
        {
            return Ok(Vec::new());
        }
        let mut tx = self.begin().await?;
        if !exchange.updates.is_empty() {
            let updates = json(exchange.updates.iter().map(|update| {
                let Update { hold, error, .. } = update;
                let (state, due_in, refund) = (update.state, update.due_in, update.refund);
                serde_json::json!([hold.number, hold.token, state, due_in, refund, error])
            }));
            sqlx::query(UPDATE).bind(updates).execute(&mut *tx).await?;
        }
        let taken = due(&mut tx, exchange, wanted).await?;
        if !taken.is_empty() {
            let take = sqlx::query(TAKE).bind(exchange.token).bind(exchange.lease);
            let numbers = json(taken.iter().map(|row| row.0.into()));
            take.bind(numbers).execute(&mut *tx).await?;
        }
        tx.commit().await?;
        Ok(taken)
    }

    async fn list(&mut self, listing: &Listing) -> Result<Vec<EntryRow>, Fault> {
        let list = sqlx::query_as(LIST)
            .bind(listing.bodies)
            .bind(&*listing.endpoint)
            .bind(listing.numbers.0)
            .bind(listing.numbers.1)
            .bind(listing.filter.state.map(|state| state.as_str()))
            .bind(listing.filter.provider.as_deref())
            .bind(listing.filter.id.as_deref().map(str::as_bytes))
            .bind(listing.limit);
        Ok(list.fetch_all(&mut self.connection).await?)
    }

    async fn counts(&mut self, endpoint: &str) -> Result<Vec<(String, String, i64)>, Fault> {
        let counts = sqlx::query_as(COUNTS).bind(endpoint);
        Ok(counts.fetch_all(&mut self.connection).await?)
    }

    async fn requeue(&mut self, event: &Numbered) -> Result<bool, Fault> {
        let requeue = change_idle!("state = 'waiting', attempts = 0, due_at = ");
        self.change(requeue, event).await
    }

    async fn discard(&mut self, event: &Numbered) -> Result<bool, Fault> {
        let discard =
            change_idle!("state = 'done', body = NULL, last_error = NULL, due_at = retention + ");
        self.change(discard, event).await
    }

    async fn sweep(&mut self) -> Result<bool, Fault> {
        self.remove_expired().await
    }
}

impl Session {
    async fn change(&mut self, sql: &'static str, event: &Numbered) -> Result<bool, Fault> {
        let mut tx = self.begin().await?;
        let change = sqlx::query(sql).bind(&*event.endpoint).bind(event.number);
        let changed = change.execute(&mut *tx).await?.rows_affected();
        tx.commit().await?;
        Ok(changed == 1)
    }
}

async fn due(
    connection: &mut SqliteConnection,
    exchange: &Exchange,
    limit: i64,
) -> sqlx::Result<Vec<TakenRow>> {
    let due = sqlx::query_as(DUE).bind(&*exchange.endpoint);
    let due = due.bind(exchange.provider).bind(limit);
    due.fetch_all(connection).await
}

/// SQLite takes a list as a JSON array.
fn json(items: impl Iterator<Item = serde_json::Value>) -> String {
    serde_json::Value::from_iter(items).to_string()
}
