use std::collections::{BTreeMap, HashSet};

use limbo_verify::receiver::{Claim, async_trait};

use super::session::{Session, column, durably};
use crate::driver::{Action, Fault, IdRequest, IdSession};
use crate::sql::Digest;

/// Serves claims, and done marks, whose token is null. Gives, for each key in order, whether it
/// was written and whether it was done already, here or by an inbox of the same name.
/// A duplicate is only read, and so costs no commit.
const WRITE: &str = concat!(
    "WITH request AS MATERIALIZED (
         SELECT request.*, (SELECT token IS NULL FROM limbo_verify_ids
                            WHERE key = request.key AND expires_at > now()
                              AND request.token IS NOT NULL)
                        OR (SELECT state = 'done' AND due_at > now() FROM limbo_verify_inbox
                            WHERE key = request.key AND request.token IS NOT NULL) AS done
         FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::bytea[])
              AS request (key, token, millis, event)
     ), written AS (
         INSERT INTO limbo_verify_ids AS held (key, token, expires_at, event)
         SELECT key, token, now() + millis * interval '1 millisecond', event
         FROM request WHERE done IS NOT TRUE AND ",
    durably!(),
    " ORDER BY key
         ON CONFLICT (key) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at
         WHERE excluded.token IS NULL OR held.token = excluded.token OR held.expires_at <= now()
         RETURNING key
     )
     SELECT key IN (SELECT key FROM written), done IS TRUE FROM request ORDER BY key"
);

/// Locks the rows that the requests' tokens hold, and then changes them.
macro_rules! change_held {
    ($change:literal) => {
        concat!(
            "WITH request AS MATERIALIZED (
                 SELECT request.* FROM limbo_verify_ids
                 JOIN unnest($1::bytea[], $2::bigint[], $3::bigint[]) AS request (key, token, millis)
                 USING (key, token)
                 WHERE limbo_verify_ids.key = ANY ($1) ORDER BY key FOR UPDATE OF limbo_verify_ids
             ) ",
            $change,
            " request WHERE held.key = request.key AND held.key = ANY ($1) AND ",
            durably!(),
            " RETURNING held.key, request.token"
        )
    };
}
const RENEW: &str = change_held!(
    "UPDATE limbo_verify_ids AS held SET expires_at = now() + millis * interval '1 millisecond' FROM"
);
const RELEASE: &str = change_held!("DELETE FROM limbo_verify_ids AS held USING");

type Keyed<'a> = (Digest, &'a IdRequest);

#[async_trait]
impl IdSession for Session {
    async fn apply(&mut self, batch: &[IdRequest]) -> Result<Vec<Claim>, Fault> {
        let batch = column(batch, |request| (request.key.digest(), request));
        let renewed = self.change_held(RENEW, Action::Renew, &batch).await?;
        self.change_held(RELEASE, Action::Release, &batch).await?;
        let holders = self.write(&batch).await?;

        let reply = |(key, request): &Keyed<'_>| match (request.action, holders.get(key)) {
            (Action::Renew, _) if renewed.contains(&(*key, request.token)) => Claim::Acquired,
            (Action::Claim, Some(Holder::Done)) => Claim::Done,
            (Action::Claim, Some(Holder::Token(token))) if request.token == Some(*token) => {
                Claim::Acquired
            }
            _ => Claim::InFlight,
        };
        Ok(batch.iter().map(reply).collect())
    }

    async fn sweep(&mut self) -> Result<bool, Fault> {
        self.remove_expired().await
    }
}

/// Who has an id once the batch is written.
enum Holder {
    Done,
    Token(i64),
    Another,
}

impl Session {
    async fn change_held(
        &mut self,
        sql: &'static str,
        action: Action,
        batch: &[Keyed<'_>],
    ) -> sqlx::Result<HashSet<(Digest, Option<i64>)>> {
        let rows: Vec<_> = batch.iter().filter(|row| row.1.action == action).collect();
        if rows.is_empty() {
            return Ok(HashSet::new());
        }
        let change = sqlx::query_as(sql)
            .bind(column(&rows, |row| &row.0[..]))
            .bind(column(&rows, |row| row.1.token))
            .bind(column(&rows, |row| row.1.millis));
        let changed = change.fetch_all(self.connection().await?).await?;
        Ok(changed.into_iter().collect())
    }

    /// One statement cannot write a row twice, so one request goes for each key: a done mark if
    /// there is one, or else the first claim. The others come after it, and see its result.
    async fn write(&mut self, batch: &[Keyed<'_>]) -> sqlx::Result<BTreeMap<Digest, Holder>> {
        let mut chosen = BTreeMap::new();
        for &(key, request) in batch {
            match request.action {
                Action::Complete => _ = chosen.insert(key, request),
                Action::Claim => _ = chosen.entry(key).or_insert(request),
                Action::Renew | Action::Release => {}
            }
        }
        let rows: Vec<_> = chosen.into_iter().collect();
        if rows.is_empty() {
            return Ok(BTreeMap::new());
        }
        let write = sqlx::query_as::<_, (bool, bool)>(WRITE)
            .bind(column(&rows, |row| &row.0[..]))
            .bind(column(&rows, |row| row.1.token))
            .bind(column(&rows, |row| row.1.millis))
            .bind(column(&rows, |row| row.1.key.as_bytes()));
        let results = write.fetch_all(self.connection().await?).await?;

        let holder = |((key, request), result): (Keyed<'_>, _)| match (result, request.token) {
            ((true, _), Some(token)) => (key, Holder::Token(token)),
            ((true, _), None) | ((_, true), _) => (key, Holder::Done),
            _ => (key, Holder::Another),
        };
        Ok(rows.into_iter().zip(results).map(holder).collect())
    }
}
