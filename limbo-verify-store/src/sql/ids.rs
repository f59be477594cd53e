//! The four calls of a `Store`, as statements.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;

use futures_util::future::BoxFuture;
use limbo_verify::receiver::Claim;

use super::{Column, Connection, Digest, Fault, Request, Row, Table};
use crate::driver::StoredKey;
use crate::inbox::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Also acquired when this token already holds the lease, so that it can be sent again.
    Claim,
    /// Answers `Acquired` if the lease was renewed.
    Renew,
    Complete,
    Release,
}

pub(crate) struct IdRequest {
    pub(crate) action: Action,
    pub(crate) event: StoredKey,
    pub(crate) key: Digest,
    /// Where an inbox of the same name would keep the event.
    pub(crate) queue: i64,
    /// A done mark has none.
    pub(crate) token: Option<i64>,
    pub(crate) millis: i64,
}

impl Request for IdRequest {
    type Reply = Claim;

    fn bytes(&self) -> usize {
        self.event.as_bytes().len()
    }

    fn send<'a>(
        connection: &'a mut dyn Connection,
        endpoint: &'a Endpoint,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<Vec<Claim>, Fault>> {
        Box::pin(apply(connection, endpoint, batch))
    }
}

async fn apply(
    connection: &mut dyn Connection,
    endpoint: &Endpoint,
    batch: &[IdRequest],
) -> Result<Vec<Claim>, Fault> {
    // A duplicate is only read, and so costs no write.
    let mut held = HashSet::new();
    for mut row in connection.commit(changes(endpoint, batch)).await? {
        held.insert((row.next::<Digest>()?, row.next::<Option<i64>>()?));
    }
    let is_held = |request: &IdRequest| held.contains(&(request.key, request.token));

    let refused = batch
        .iter()
        .filter(|r| r.action == Action::Claim && !is_held(r));
    let refused: Vec<_> = refused.collect();
    let mut done = HashSet::<Digest>::new();
    if !refused.is_empty() {
        let sql = endpoint.sql;
        // A mark that has expired since it refused the claim is still the reason.
        let given = sql.given(&Table(vec![(
            "key",
            Column::bytes(&refused, |r| &r.key[..]),
        )]));
        let query = format!(
            "SELECT key FROM {given}
             WHERE (SELECT token IS NULL FROM limbo_verify_ids WHERE key = given.key)
                OR (SELECT state = 'done' OR replays > 0 FROM limbo_verify_inbox WHERE key = given.key)"
        );
        done = Row::firsts(connection.read(query).await?)?;
    }
    let reply = |request: &IdRequest| match request {
        _ if is_held(request) => Claim::Acquired,
        _ if done.contains(&request.key) => Claim::Done,
        _ => Claim::InFlight,
    };
    Ok(batch.iter().map(reply).collect())
}

/// Statements that give the key and token of each lease that they take or renew.
fn changes(endpoint: &Endpoint, batch: &[IdRequest]) -> String {
    let (sql, now, mut script) = (endpoint.sql, endpoint.sql.now(), String::new());
    let end = sql.after("millis");
    let given = |requests: Vec<&IdRequest>| {
        (!requests.is_empty()).then(|| {
            sql.given(&Table(vec![
                ("event_key", Column::bytes(&requests, |r| &r.key[..])),
                ("holder", Column::ints(&requests, |r| r.token)),
                ("millis", Column::ints(&requests, |r| r.millis)),
                (
                    "event_text",
                    Column::bytes(&requests, |r| r.event.as_bytes()),
                ),
            ]))
        })
    };
    let all = |action| {
        batch
            .iter()
            .filter(|r| r.action == action)
            .collect::<Vec<_>>()
    };

    // A claim and a worker's take each look for the other, so one must be committed first.
    let queues: BTreeSet<_> = all(Action::Claim).iter().map(|r| r.queue).collect();
    script.extend(queues.into_iter().map(|queue| sql.freeze_queue(queue)));

    if let Some(given) = given(all(Action::Renew)) {
        let _ = write!(
            script,
            "UPDATE limbo_verify_ids SET expires_at = {end} FROM {given}
             WHERE key = event_key AND token = holder RETURNING key, token;"
        );
    }
    if let Some(given) = given(all(Action::Release)) {
        let _ = write!(
            script,
            "DELETE FROM limbo_verify_ids WHERE (key, token) IN (SELECT event_key, holder FROM {given});"
        );
    }

    // One statement cannot write a row twice, so one request goes for each key: a done mark if
    // there is one, or else the first claim. In the order of the keys, replicas cannot deadlock.
    let mut chosen = BTreeMap::new();
    for request in batch {
        match request.action {
            Action::Complete => _ = chosen.insert(request.key, request),
            Action::Claim => _ = chosen.entry(request.key).or_insert(request),
            Action::Renew | Action::Release => {}
        }
    }
    if let Some(given) = given(chosen.into_values().collect()) {
        // An inbox of the same name may have finished the event, or be running it.
        let running = sql.leased("numbers", &format!("expires_at > {now}"));
        let _ = write!(
            script,
            "INSERT INTO limbo_verify_ids AS held (key, token, expires_at, event)
             SELECT event_key, holder, {end}, event_text FROM {given}
             WHERE holder IS NULL OR (
                 (SELECT expires_at > {now} AND (token IS NULL OR token <> holder)
                  FROM limbo_verify_ids WHERE key = event_key)
              OR (SELECT state = 'done' OR replays > 0 OR number IN ({running})
                  FROM limbo_verify_inbox WHERE key = event_key)) IS NOT TRUE
             ON CONFLICT (key) DO UPDATE SET token = excluded.token, expires_at = excluded.expires_at
             WHERE excluded.token IS NULL OR held.token = excluded.token OR held.expires_at <= {now}
             RETURNING key, token;"
        );
    }

    // What a store has finished, that inbox must not run again.
    let marks = all(Action::Complete);
    if !marks.is_empty() {
        let given = sql.given(&Table(vec![(
            "event_key",
            Column::bytes(&marks, |r| &r.key[..]),
        )]));
        let unfinished = sql.among(&format!(
            "SELECT number FROM limbo_verify_inbox WHERE key {} AND replays = 0 AND state || '' <> 'done'{}",
            sql.among(&format!("SELECT event_key FROM {given}")),
            sql.unless_locked(),
        ));
        let finish = endpoint.finish();
        let _ = write!(
            script,
            "UPDATE limbo_verify_inbox SET {finish} WHERE number {unfinished};"
        );
    }
    script
}
