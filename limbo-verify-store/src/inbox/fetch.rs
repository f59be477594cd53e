//! Reading what a worker has just taken. That is committed, so a slow read holds up no other.

use std::time::Duration;

use limbo_verify::RawEvent;
use limbo_verify::backend::{Crash, Taken, Ticket};
use limbo_verify::receiver::Claim;

use super::consumer::Place;
use crate::sql::Selected::{Bytes, Int};
use crate::sql::{Connection, Fault, Row};

pub(super) async fn fetch(
    connection: &mut dyn Connection,
    place: &Place,
    bytes: u64,
) -> Result<Vec<Taken>, Fault> {
    let (Place { queue, token, .. }, sql) = (place, place.endpoint.sql);
    // A transaction must not apply again what `once_in_tx` has applied.
    let is_applied = match place.worker.is_transactional {
        true => format!(
            "(SELECT 1 FROM limbo_verify_effects WHERE key = CASE replays WHEN 0 THEN event.key ELSE {} END) = 1",
            sql.joined("event.key", &sql.to_bytes("replays")),
        ),
        false => "false".into(),
    };
    let elsewhere = format!(
        "CASE WHEN {is_applied} THEN 2 WHEN replays = 0 THEN (
             SELECT CASE WHEN token IS NULL THEN 2 ELSE 1 END FROM limbo_verify_ids
             WHERE key = event.key AND expires_at > {}) END",
        sql.now()
    );
    let retention = sql.micros("retention");
    #[rustfmt::skip]
    let columns = [
        Int("number"), Int("version"), Int("replays"), Int("nullif(record_lock, 0)"), Int("known.events"),
        Bytes("tenant"), Bytes("id"), Bytes("kind"), Bytes("body"),
        Int("attempts"), Int("crash"), Int(&retention),
        Bytes("record"), Bytes("known.history"), Int(&elsewhere),
    ];
    let lease = format!("queue = {queue} AND worker = {token} AND part = 1");
    let source = format!(
        "limbo_verify_inbox AS event
         LEFT JOIN limbo_verify_records AS known ON known.key = event.record_key
         WHERE number {} AND state || '' = 'queued'",
        sql.among(&sql.leased("numbers", &lease)),
    );
    let read = |row: &mut Row| taken(row, place.worker.provider);
    let mut taken = connection
        .read_many(sql, &columns, &source, bytes, read)
        .await?;
    taken.sort_unstable_by_key(|taken| (taken.ticket.replay > 0, taken.ticket.number));
    Ok(taken)
}

fn taken(row: &mut Row, provider: &'static str) -> Result<Taken, Fault> {
    Ok(Taken {
        ticket: Ticket {
            number: row.next()?,
            version: row.next()?,
            replay: row.next()?,
            record_lock: row.next()?,
            record_version: row.next()?,
        },
        event: RawEvent::new(
            provider,
            row.next()?,
            row.next()?,
            row.next()?,
            row.next::<Vec<u8>>()?.into(),
        ),
        attempts: row.next()?,
        crash: match row.next::<i64>()? {
            0 => Crash::None,
            1 => Crash::Held,
            2 => Crash::Begun,
            _ => Crash::Counted,
        },
        retention: Duration::from_micros(row.next()?),
        record: row.next::<Option<String>>()?.zip(Some(row.next()?)),
        elsewhere: match row.next::<i64>()? {
            0 => Claim::Acquired,
            1 => Claim::InFlight,
            _ => Claim::Done,
        },
    })
}
