//! Random histories of records, and the status that each must have.

use std::collections::BTreeMap;

use fastrand::Rng;
use limbo_verify::{Labyrinthe, LimAi, Limbo, RawEvent, Timestamp};
use limbo_verify_sender::{Sample, Vendor};

const ALBUM: [&str; 3] = ["pending", "approved", "delivered"];
const MESSAGE: [&str; 5] = ["queued", "submitted", "sent", "delivered", "failed"];
const FILE: [&str; 3] = [
    "DOCUMENT_EXTRACTED",
    "DOCUMENT_REVIEWED",
    "DOCUMENT_EXTRACTION_FAILED",
];

pub(crate) struct Change {
    pub(crate) event: RawEvent,
    second: i64,
    from: &'static str,
    to: &'static str,
}

pub(crate) struct Record {
    /// As the projector writes it.
    pub(crate) name: String,
    /// In the order of their arrival.
    pub(crate) changes: Vec<Change>,
    pub(crate) arrived: usize,
}

/// Each vendor has each name with and without a tenant. The first six records are long.
pub(crate) fn records(rng: &mut Rng, count: usize) -> Vec<Record> {
    let record = |index: usize| {
        let (vendor, number) = (index % 3, index / 6);
        let tenant = (index / 3 % 2 == 1).then(|| "acme".to_owned());
        let statuses: &[&str] = [&ALBUM[..], &MESSAGE, &FILE][vendor];
        let length = rng.usize(if number == 0 { 60..90 } else { 1..10 });
        let (mut second, mut to) = (1_700_000_000, statuses[0]);
        let change = |step| {
            let from = std::mem::replace(&mut to, statuses[rng.usize(..statuses.len())]);
            second += i64::from(rng.u8(..3) == 0);
            let id = format!("{index}-{step}-{}", [77, 1, 2, 3, 4][rng.usize(..5)]);
            let mut event = match vendor {
                0 => Sample::<Limbo>::new("album.status_changed")
                    .set("data.album.id", number)
                    .and_then(|sample| sample.set("data.previous_status", from))
                    .and_then(|sample| sample.set("data.status", to))
                    .map(|sample| raw(sample, &id, second)),
                1 => Sample::<Labyrinthe>::new("message.status_changed")
                    .set("data.message_id", number.to_string())
                    .and_then(|sample| sample.set("data.status", to))
                    .map(|sample| raw(sample, &id, second)),
                _ => Sample::<LimAi>::new(to)
                    .set("fileId", number.to_string())
                    .map(|sample| raw(sample, &id, second)),
            }
            .unwrap();
            event.tenant.clone_from(&tenant);
            Change {
                event,
                second,
                from,
                to,
            }
        };
        let mut changes: Vec<_> = (0..length).map(change).collect();
        rng.shuffle(&mut changes);
        let kind = ["album", "message", "file"][vendor];
        Record {
            name: format!("{}/{kind}:{number}", tenant.unwrap_or_default()),
            changes,
            arrived: 0,
        }
    };
    (0..count).map(record).collect()
}

fn raw<P: Vendor>(sample: Sample<P>, id: &str, second: i64) -> RawEvent {
    let sample = sample.with_time(Timestamp::from_second(second).unwrap());
    RawEvent::from(&sample.unwrap().with_id(id).unwrap().event().unwrap())
}

pub(crate) fn statuses(records: &[Record]) -> BTreeMap<String, String> {
    let status = |record: &Record| {
        let arrived = &record.changes[..record.arrived];
        let stage = |change: &&Change| MESSAGE[..3].iter().take_while(|s| **s != change.to).count();
        let status = match arrived.first()?.event.provider {
            "limbo" => album(arrived, i64::MAX)?,
            "labyrinthe" => arrived.iter().rev().max_by_key(stage)?.to,
            _ => arrived.iter().max_by_key(|change| change.second)?.to,
        };
        Some((record.name.clone(), status.into()))
    };
    records.iter().filter_map(status).collect()
}

/// Where the seconds before `end` left off.
fn album(arrived: &[Change], end: i64) -> Option<&'static str> {
    let seconds = arrived.iter().map(|change| change.second);
    let second = seconds.filter(|&second| second < end).max()?;
    let tied = || arrived.iter().filter(|change| change.second == second);
    let entered = || tied().rev().map(|change| change.to);
    let gains = |status: &&str| {
        entered().filter(|to| to == status).count()
            > tied().filter(|change| change.from == *status).count()
    };
    entered()
        .find(gains)
        .or_else(|| album(arrived, second).filter(|was| entered().any(|to| to == *was)))
        .or_else(|| entered().next())
}
