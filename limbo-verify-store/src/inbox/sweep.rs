//! Removes what has expired, for every endpoint in the database.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Mutex;

use super::endpoint::Endpoint;
use super::{records, within_bytes};
use crate::Error;
use crate::sql::{Connection, Dialect, Fault, Link, Row, SILENCE};

const SOONEST: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_secs(10);
/// How many rows of each table one commit removes.
const ROWS: usize = 500;

pub(super) async fn keep_sweeping(endpoint: Arc<Endpoint>, link: Arc<Mutex<Link>>) {
    let mut pause = SOONEST;
    loop {
        tokio::time::sleep(pause).await;
        // The health probe shares this link, so a sweep does not wait out a lock on it.
        let mut link = link.lock().await;
        let swept = link.call(&endpoint.sql, |c, sql| sweep(c, *sql).boxed());
        let swept = tokio::time::timeout(SILENCE, swept);
        let kept = Duration::from_millis(endpoint.keeps_bodies().unwrap_or(0).unsigned_abs());
        pause = match swept
            .await
            .unwrap_or_else(|_| Err(Link::silent(SILENCE).into()))
        {
            Ok(true) => Duration::ZERO,
            Ok(false) if kept.is_zero() => INTERVAL,
            Ok(false) => (kept / 4).clamp(SOONEST, INTERVAL),
            Err(Fault::Locked(_)) => INTERVAL,
            Err(fault) => {
                let error = Error::from(fault).to_string();
                tracing::warn!(error, "expired events were not removed");
                6 * INTERVAL
            }
        };
    }
}

/// Says whether more may be left.
async fn sweep(connection: &mut dyn Connection, sql: Dialect) -> Result<bool, Fault> {
    let (now, unless_locked) = (sql.now(), sql.unless_locked());
    let is_due = format!("state = 'done' AND due_at <= {now}");
    let due = format!(
        "SELECT number, length(body) FROM {} WHERE {is_due} ORDER BY due_at LIMIT {ROWS}",
        sql.inbox_by("expiry")
    );
    let due = connection.read(due).await?;
    let (found, due) = (due.len(), within_bytes(due, 8 << 20)?);
    let (mut script, mut more) = (String::new(), false);
    if !due.is_empty() {
        // A row outlasts its body for as long as its id is kept.
        let these = format!("{} AND ({is_due}) IS TRUE", sql.unlocked(&sql.one_of(&due)));
        let expire = format!(
            "UPDATE limbo_verify_inbox
             SET body_gone = CASE WHEN body IS NULL THEN body_gone ELSE 'expired' END,
                 body = NULL, last_error = NULL, due_at = finished_at + retention
             WHERE {these} AND finished_at + retention > {now} RETURNING NULL;
             DELETE FROM limbo_verify_inbox WHERE {these} RETURNING record_key"
        );
        let records: Vec<_> = Row::firsts(connection.write(expire).await?)?;
        more = !records.is_empty() && (found == ROWS || found > due.len());
        script = records::remove(sql, records);
    }

    // An unfinished event keeps the record of its effect, or running it would repeat that.
    let unfinished = "AND (SELECT state <> 'done' FROM limbo_verify_inbox
                           WHERE key = substr(old.key, 1, 16)) IS NOT TRUE";
    for (table, condition) in [
        ("limbo_verify_ids", ""),
        ("limbo_verify_effects", unfinished),
    ] {
        let expired = sql.among(&format!(
            "SELECT key FROM {table} AS old WHERE expires_at <= {now} {condition}
             ORDER BY expires_at LIMIT {ROWS}{unless_locked}"
        ));
        script += &format!("DELETE FROM {table} WHERE key {expired} RETURNING 1;");
    }
    Ok(connection.commit(script).await?.len() >= ROWS || more)
}
