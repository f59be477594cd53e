//! Choosing events for a worker.
//!
//! A queue's events wait in lanes: 0, or the lock of their record if that is long. Replays have
//! the same lanes again from [`REPLAYS`] on, so that a new event never waits its turn behind them.

use limbo_verify::backend::Exchange;

use super::consumer::Place;
use super::filing::Unfiled;
use crate::driver::millis;
use crate::sql::{Connection, Fault, separated};

/// Above the lock of any record.
pub(super) const REPLAYS: i64 = 1 << 62;
/// The lanes that records share: of new events, and of replays.
pub(super) const SHARED: [i64; 2] = [0, REPLAYS];
/// How many records' lanes of each kind a look passes, how many it takes from, and how much.
const LANES_PASSED: usize = 128;
const LANES_TAKEN: usize = 16;
const EVENTS_A_LANE: usize = 32;

/// What a read of the queue found. An idle worker does nothing else.
#[derive(Default)]
pub(super) struct Look {
    /// Those with an event that is due.
    pub(super) lanes: Vec<i64>,
    /// Where the next look goes on from, among new events and among replays.
    pub(super) last_lanes: [i64; 2],
    pub(super) can_reap: bool,
    pub(super) has_unfiled: bool,
    pub(super) more: bool,
    pub(super) is_assumed: bool,
    /// The take is to go on from the worker's newest event. In a backlog, those that it holds would
    /// otherwise be most of the rows read. What is passed over waits for the next true look.
    pub(super) goes_on: bool,
}

impl Look {
    /// Whether it found nothing but new events of short records.
    pub(super) fn is_plain(&self) -> bool {
        matches!(self.lanes[..], [] | [0]) && !(self.can_reap || self.has_unfiled || self.more)
    }

    /// What a plain look finds when there are events.
    pub(super) fn assumed(goes_on: bool) -> Self {
        Self {
            lanes: vec![0],
            is_assumed: true,
            goes_on,
            ..Self::default()
        }
    }
}

impl Place {
    /// The `FROM` and `WHERE` of a query for the due events in `lane` that meet `condition`.
    fn due(&self, lane: impl std::fmt::Display, condition: &str) -> String {
        let sql = self.endpoint.sql;
        format!(
            "{} WHERE queue = {} AND state = 'queued' AND lane = {lane} AND due_at <= {} {condition}
             ORDER BY due_at, number",
            sql.inbox_by("lanes"),
            self.queue,
            sql.now(),
        )
    }

    fn held(&self, column: &str) -> String {
        self.endpoint
            .sql
            .leased(column, &format!("queue = {}", self.queue))
    }

    fn is_free(&self) -> String {
        let (numbers, locks) = (self.held("numbers"), self.held("locks"));
        format!("AND number NOT IN ({numbers}) AND record_lock NOT IN ({locks})")
    }
}

pub(super) async fn look(
    connection: &mut dyn Connection,
    place: &Place,
    exchange: &Exchange,
    after: [i64; 2],
) -> Result<Look, Fault> {
    const ENDED_LEASE: i64 = -1;
    const UNFILED: i64 = -2;
    let (sql, queue) = (place.endpoint.sql, place.queue);
    let wants_replays = exchange.wanted_with_replays > 0;
    // The write that follows may free what is held now, and it does its own checking.
    let (is_free, lane_is_free) = match exchange.must_write {
        true => (String::new(), "true".into()),
        false => (
            place.is_free(),
            format!("lane % {REPLAYS} NOT IN ({})", place.held("locks")),
        ),
    };
    let query = format!(
        "WITH RECURSIVE long (lane, step, top) AS (
             SELECT CAST({} AS bigint), 0, {REPLAYS} UNION ALL SELECT {}, 0, {}
             UNION ALL
             SELECT (SELECT lane FROM {} WHERE queue = {queue} AND state = 'queued'
                     AND lane > long.lane AND lane < top ORDER BY lane LIMIT 1), step + 1, top
             FROM long WHERE lane IS NOT NULL AND step < {LANES_PASSED})
         SELECT lane, CASE WHEN {lane_is_free} THEN (SELECT 1 FROM {} LIMIT 1) END
         FROM long WHERE step > 0 AND lane IS NOT NULL
         UNION ALL SELECT lane, (SELECT 1 FROM {} LIMIT 1)
                   FROM (SELECT 0 AS lane UNION ALL SELECT {REPLAYS}) AS shared
         UNION ALL SELECT {ENDED_LEASE}, (SELECT 1 FROM limbo_verify_leases
                   WHERE queue = {queue} AND expires_at <= {} LIMIT 1)
         UNION ALL SELECT {UNFILED}, (SELECT 1 FROM {} LIMIT 1)",
        after[0],
        after[1],
        if wants_replays { i64::MAX } else { 0 },
        sql.inbox_by("lanes"),
        place.due("long.lane", ""),
        place.due("shared.lane", &is_free),
        sql.now(),
        Unfiled::Waiting.rows(place),
    );

    let (mut look, mut long) = (Look::default(), [Vec::new(), Vec::new()]);
    for mut row in connection.read(query).await? {
        match (row.next()?, row.next::<i64>()? == 1) {
            (ENDED_LEASE, found) => look.can_reap = found,
            (UNFILED, found) => look.has_unfiled = found,
            (REPLAYS, _) if !wants_replays => {}
            (lane @ (0 | REPLAYS), found) => look.lanes.extend(found.then_some(lane)),
            (lane, found) => long[usize::from(lane > REPLAYS)].push((lane, found)),
        }
    }
    look.last_lanes = after;
    for kind in 0..=usize::from(wants_replays) {
        let (long, first) = (&mut long[kind], SHARED[kind]);
        long.sort_unstable();
        let due = long.iter().filter_map(|&(lane, due)| due.then_some(lane));
        let due: Vec<_> = due.collect();
        // Long records take turns, in the order of their lanes.
        let last = match (due.get(LANES_TAKEN), long.get(LANES_PASSED - 1)) {
            (Some(next), _) => next - 1,
            (None, Some(&(last, _))) => last,
            (None, None) => first,
        };
        look.more |=
            due.len() > LANES_TAKEN || (after[kind] > first && (last == first || !due.is_empty()));
        look.last_lanes[kind] = last;
        look.lanes.extend(due.into_iter().take(LANES_TAKEN));
    }
    Ok(look)
}

/// A statement that adds events to the lease, and gives their bytes if it took any.
pub(super) fn take(place: &Place, exchange: &Exchange, look: &Look) -> String {
    let (Place { queue, token, .. }, sql) = (place, place.endpoint.sql);
    let Exchange {
        wanted,
        wanted_with_replays,
        bytes,
        ..
    } = *exchange;
    let is_free = place.is_free();
    let ended = exchange.endings.iter().map(|ending| ending.ticket.number);
    let newest = exchange.held.iter().map(|held| held.0.number).chain(ended);
    let is_next = match newest.max().filter(|_| look.goes_on) {
        None => is_free.clone(),
        Some(newest) => format!(
            "AND due_at >= (SELECT received_at FROM limbo_verify_inbox WHERE number = {newest})
             AND number + 0 > {newest} AND number NOT IN ({}) AND record_lock NOT IN ({})",
            sql.leased("numbers", &format!("queue = {queue} AND worker <> {token}")),
            place.held("locks"),
        ),
    };
    let heads = look.lanes.iter().map(|&lane| {
        let (condition, limit) = match lane {
            0 => (&*is_next, wanted),
            REPLAYS => (&*is_free, wanted_with_replays),
            _ => ("", EVENTS_A_LANE),
        };
        format!(
            "SELECT * FROM (SELECT number, record_lock, due_at, {} AS is_replay, length(body) AS size
                            FROM {} LIMIT {limit}) AS head",
            lane / REPLAYS,
            place.due(lane, condition),
        )
    });
    let heads = separated(heads, " UNION ALL ");
    // An assumed look spares the running totals, and takes all of its lane's head or none.
    let chosen = match look.is_assumed {
        true => format!("({heads}) AS heads HAVING sum(size) <= {bytes}"),
        false => format!(
            "(SELECT number, record_lock, is_replay, size,
                     row_number() OVER line AS place, sum(size) OVER line AS total
              FROM ({heads}) AS heads WHERE true {}
              WINDOW line AS (ORDER BY is_replay, due_at, number ROWS UNBOUNDED PRECEDING)) AS lined
             WHERE place <= CASE is_replay WHEN 1 THEN {wanted_with_replays} ELSE {wanted} END
               AND (place = 1 OR total <= {bytes})
             HAVING count(*) > 0",
            if look.lanes.iter().any(|lane| !SHARED.contains(lane)) {
                &*is_free
            } else {
                ""
            },
        ),
    };
    let list = sql.list_of();
    format!(
        "INSERT INTO limbo_verify_leases (queue, worker, part, expires_at, bytes, numbers, locks)
         SELECT {queue}, {token}, 1, {}, coalesce(sum(size), 0), {list}(number),
                {list}(record_lock) FILTER (WHERE record_lock <> 0)
         FROM {chosen} RETURNING bytes;",
        sql.after(millis(exchange.lease)),
    )
}
