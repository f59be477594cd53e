use limbo_verify::receiver::async_trait;

use super::session::{Session, column, durably};
use crate::driver::Fault;
use crate::inbox::session::{
    EntryRow, Exchange, InboxSession, Listing, Numbered, PutRequest, TakenRow,
};

/// Skips what a store of the same name has marked done.
/// A conflict waits for the other transaction, whose row is seen only once it is on disk.
const PUT: &str = concat!(
    "INSERT INTO limbo_verify_inbox (key, endpoint, provider, tenant, id, kind, body, retention)
     SELECT key, endpoint, provider, tenant, id, kind, body, millis * interval '1 millisecond'
     FROM unnest($1::bytea[], $2::text[], $3::text[], $4::bytea[], $5::bytea[], $6::bytea[],
                 $7::bytea[], $8::bigint[])
          WITH ORDINALITY AS put (key, endpoint, provider, tenant, id, kind, body, millis, place)
     WHERE (SELECT token IS NULL AND expires_at > now() FROM limbo_verify_ids
            WHERE key = put.key) IS NOT TRUE AND ",
    durably!(),
    " ORDER BY key, place ON CONFLICT (key) DO NOTHING RETURNING key"
);
/// The updates and the taking share one commit. The count makes the updates run first: they may
/// wait for a lock, and so must not hold the rows that are taken, which are locked in any order.
const EXCHANGE: &str = concat!(
    "WITH change AS MATERIALIZED (
         SELECT change.* FROM limbo_verify_inbox AS event
         JOIN unnest($1::bytea[], $2::bigint[], $3::text[], $4::bigint[], $5::bigint[], $6::bytea[])
              AS change (key, token, state, due_in, refund, error) USING (key)
         WHERE event.key = ANY ($1) AND event.body IS NOT NULL
           AND (change.state = 'done' OR event.token = change.token)
         ORDER BY key FOR UPDATE OF event
     ), changed AS (
         UPDATE limbo_verify_inbox AS event
         SET state = change.state,
             attempts = attempts - refund,
             token = CASE WHEN change.state = 'running' THEN event.token END,
             last_error = CASE WHEN change.state <> 'done' THEN coalesce(error, last_error) END,
             body = CASE WHEN change.state <> 'done' THEN body END,
             due_at = now() + CASE change.state WHEN 'done' THEN retention
                              ELSE due_in * interval '1 millisecond' END
         FROM change WHERE event.key = change.key AND event.key = ANY ($1) AND ",
    durably!(),
    " RETURNING 1
     ), due AS MATERIALIZED (
         SELECT key, state FROM limbo_verify_inbox
         WHERE endpoint = $7 AND provider = $8 AND state IN ('waiting', 'running')
           AND due_at <= now() AND (SELECT count(*) FROM changed) >= 0
         ORDER BY due_at, number LIMIT $9 FOR UPDATE SKIP LOCKED
     )
     UPDATE limbo_verify_inbox
     SET attempts = attempts + (state = 'waiting')::int, state = 'running', token = $10,
         due_at = now() + $11 * interval '1 millisecond'
     WHERE key = ANY (ARRAY(SELECT key FROM due)) AND ",
    durably!(),
    " RETURNING number, key, attempts, key IN (SELECT key FROM due WHERE state = 'running'),
               last_error, tenant, id, kind, body"
);
const LIST: &str = "
    SELECT number, provider, tenant, id, kind, state, attempts,
           (extract(epoch FROM received_at) * 1000)::bigint,
           (extract(epoch FROM due_at) * 1000)::bigint, last_error, CASE WHEN $1 THEN body END
    FROM limbo_verify_inbox
    WHERE endpoint = $2 AND state <> 'done' AND number BETWEEN $3 AND $4
      AND ($5 IS NULL OR state = $5) AND ($6 IS NULL OR provider = $6) AND ($7 IS NULL OR id = $7)
    ORDER BY number LIMIT $8";
const COUNTS: &str = "
    SELECT provider, state, count(*) FROM limbo_verify_inbox
    WHERE endpoint = $1 AND state <> 'done' GROUP BY provider, state";

/// Changes one event, unless it is done or under a live lease.
macro_rules! change_idle {
    ($change:literal) => {
        concat!(
            "UPDATE limbo_verify_inbox SET token = NULL, ",
            $change,
            " WHERE endpoint = $1 AND number = $2 AND state <> 'done'
              AND (state <> 'running' OR due_at <= now()) AND ",
            durably!()
        )
    };
}

#[async_trait]
impl InboxSession for Session {
    async fn put(&mut self, batch: &[PutRequest]) -> Result<Vec<Vec<u8>>, Fault> {
        let put = sqlx::query_scalar(PUT)
            .bind(column(batch, |put| &put.key[..]))
            .bind(column(batch, |put| &*put.endpoint))
            .bind(column(batch, |put| put.event.provider))
            .bind(column(batch, |put| {
                put.event.tenant.as_deref().map(str::as_bytes)
            }))
            .bind(column(batch, |put| put.event.id.as_bytes()))
            .bind(column(batch, |put| put.event.kind.as_bytes()))
            .bind(column(batch, |put| &put.event.body[..]))
            .bind(column(batch, |put| put.retention));
        Ok(put.fetch_all(self.connection().await?).await?)
    }

    async fn exchange(&mut self, exchange: &Exchange) -> Result<Vec<TakenRow>, Fault> {
        let updates = &exchange.updates;
        let take = sqlx::query_as(EXCHANGE)
            .bind(column(updates, |update| &update.hold.key[..]))
            .bind(column(updates, |update| update.hold.token))
            .bind(column(updates, |update| update.state))
            .bind(column(updates, |update| update.due_in))
            .bind(column(updates, |update| update.refund))
            .bind(column(updates, |update| {
                update.error.as_deref().map(str::as_bytes)
            }))
            .bind(&*exchange.endpoint)
            .bind(exchange.provider)
            .bind(exchange.wanted)
            .bind(exchange.token)
            .bind(exchange.lease);
        let mut taken: Vec<TakenRow> = take.fetch_all(self.connection().await?).await?;
        taken.sort_unstable_by_key(|row| row.0);
        Ok(taken)
    }

    async fn list(&mut self, listing: &Listing) -> Result<Vec<EntryRow>, Fault> {
        let (first, last) = listing.numbers;
        let filter = &listing.filter;
        let list = sqlx::query_as(LIST).bind(listing.bodies);
        let list = list.bind(&*listing.endpoint).bind(first).bind(last);
        let list = list.bind(filter.state.map(|state| state.as_str()));
        let list = list.bind(&filter.provider);
        let list = list.bind(filter.id.as_deref().map(str::as_bytes));
        let list = list.bind(listing.limit);
        Ok(list.fetch_all(self.connection().await?).await?)
    }

    async fn counts(&mut self, endpoint: &str) -> Result<Vec<(String, String, i64)>, Fault> {
        let counts = sqlx::query_as(COUNTS).bind(endpoint);
        Ok(counts.fetch_all(self.connection().await?).await?)
    }

    async fn requeue(&mut self, event: &Numbered) -> Result<bool, Fault> {
        let requeue = change_idle!("state = 'waiting', attempts = 0, due_at = now()");
        self.change(requeue, event).await
    }

    async fn discard(&mut self, event: &Numbered) -> Result<bool, Fault> {
        let discard = change_idle!(
            "state = 'done', body = NULL, last_error = NULL, due_at = now() + retention"
        );
        self.change(discard, event).await
    }

    async fn sweep(&mut self) -> Result<bool, Fault> {
        self.remove_expired().await
    }
}

impl Session {
    async fn change(&mut self, sql: &'static str, event: &Numbered) -> Result<bool, Fault> {
        let change = sqlx::query(sql).bind(&*event.endpoint).bind(event.number);
        let changed = change.execute(self.connection().await?).await?;
        Ok(changed.rows_affected() == 1)
    }
}
