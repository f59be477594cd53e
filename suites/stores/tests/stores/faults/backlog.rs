//! A backlog so long that its successes are recorded apart, while the worker takes more.

use futures_util::future::join_all;

use super::ids;
use super::operator::Lock;
use super::service::{Runs, Way};
use crate::db::{Db, SqlStore};
use crate::events::{put, settled, until};

on!(sql: two_replicas_share_it_and_run_each_event_once);
on!(postgres: a_locked_row_holds_up_no_other, lost_connections_repeat_nothing);

const EVENTS: i64 = 6000;
const DONE: &str = "limbo_verify_inbox WHERE state = 'done'";

/// The ids hold what a value must not be cut at.
async fn backlog(db: &Db) -> Vec<String> {
    let (inbox, ids) = (db.inbox().await, ids("1,\0é", EVENTS as usize));
    join_all(ids.iter().map(|id| put(&inbox, id))).await;
    ids
}

async fn assert_each_ran_once(db: &Db, runs: &Runs, ids: &[String]) {
    settled(&db.inbox().await).await;
    assert!(runs.begun() == ids, "{} ran", runs.begun().len());
    assert_eq!(db.count(&format!("{DONE} AND attempts = 1")).await, EVENTS);
    let is_free = async || db.count("limbo_verify_leases").await == 0;
    until("the leases end", is_free).await;
}

async fn two_replicas_share_it_and_run_each_event_once(db: Db) {
    let (ids, runs) = (backlog(&db).await, Runs::default());
    for replica in [SqlStore::replica(&db).await, SqlStore::replica(&db).await] {
        replica.work(Way::Plain, &runs).await;
    }
    assert_each_ran_once(&db, &runs, &ids).await;
}

async fn a_locked_row_holds_up_no_other(db: Db) {
    let (ids, runs) = (backlog(&db).await, Runs::default());
    let one = "SELECT FROM limbo_verify_inbox WHERE number = 3000 FOR UPDATE";
    let lock = Lock::by(&db, one).await;
    SqlStore::replica(&db).await.work(Way::Plain, &runs).await;
    until("the rest end", async || db.count(DONE).await == EVENTS - 1).await;
    lock.end().await;
    assert_each_ran_once(&db, &runs, &ids).await;
}

async fn lost_connections_repeat_nothing(db: Db) {
    let db = db.apart().await;
    let (ids, runs) = (backlog(&db).await, Runs::default());
    // The first three large writes die, on whichever connection they are.
    db.execute(
        "CREATE SEQUENCE deaths;
         CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF (SELECT count(*) FROM changed) < 256 THEN RETURN NULL; END IF;
             IF nextval('deaths') <= 3 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF;
             RETURN NULL;
         END $$;
         CREATE TRIGGER die AFTER UPDATE ON limbo_verify_inbox
         REFERENCING NEW TABLE AS changed EXECUTE FUNCTION die()",
    )
    .await;
    SqlStore::replica(&db).await.work(Way::Plain, &runs).await;
    assert_each_ran_once(&db, &runs, &ids).await;
    assert_eq!(db.count("deaths WHERE last_value > 3").await, 1);
}
