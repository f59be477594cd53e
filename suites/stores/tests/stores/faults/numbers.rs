//! One number is one event, even after a restore or logical replication has reset the sequence.

use futures_util::future::join_all;
use limbo_verify::receiver::Put;
use limbo_verify_store::State;

use super::ids;
use crate::db::{Db, SqlStore};
use crate::events::put;

on!(sql: a_reset_sequence_gives_no_number_twice);

async fn a_reset_sequence_gives_no_number_twice(db: Db) {
    let handle = SqlStore::replica(&db).await;
    let reset = match db.is_sqlite() {
        true => "DELETE FROM sqlite_sequence",
        false => "ALTER TABLE limbo_verify_inbox ALTER number RESTART",
    };
    for round in ["a", "b", "c"] {
        let ids = ids(round, 20);
        let puts = join_all(ids.iter().map(|id| put(handle.inbox(), id))).await;
        assert_eq!(puts, [Put::Stored; 20]);
        db.execute(reset).await;
    }

    let entries = handle.entries().await;
    assert_eq!(entries.len(), 60);
    assert!(entries.is_sorted_by(|a, b| a.number < b.number));
    assert!(handle.inbox().drop_event(1).await.unwrap());
    let entries = handle.entries().await;
    let waiting = entries.iter().filter(|e| e.state == State::Waiting);
    assert_eq!(waiting.count(), 59);
}
