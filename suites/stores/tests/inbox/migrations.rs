//! What format 1 stored opens whole.

use std::path::Path;

use futures_util::future::join_all;
use limbo_verify::receiver::{Claim, EventKey, Inbox, Put, Store, Token};
use limbo_verify::{Bytes, RawEvent};
use limbo_verify_store::{Action, BodyState, Filter, PostgresStore, SqlInbox, SqliteStore, State};

use crate::db::{Db, Pool};
use crate::events::{HOUR, put, until};
use crate::service::{apply, entry, idle};

on!(sql:
    every_event_and_id_opens_as_it_was,
    in_tx_runs_each_old_event_once_with_its_record,
    once_in_tx_runs_each_old_event_once_with_its_record,
    replicas_that_start_together_migrate_once,
    a_kill_in_mid_migration_leaves_all_to_do_again,
    the_schema_can_be_run_twice_and_after_a_migration,
    what_an_old_replica_stores_afterwards_is_worked,
);

async fn format_1(mut db: Db) -> Db {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/format-1");
    let backend = if db.is_sqlite() { "sqlite" } else { "postgres" };
    for file in [format!("{backend}.sql"), format!("{backend}-now.sql")] {
        db.execute(&std::fs::read_to_string(folder.join(file)).unwrap())
            .await;
    }
    db.name = "label".into();
    db
}

async fn assert_whole(db: &Db) {
    let inbox = db.inbox().await;
    assert_eq!(inbox.list(&Filter::all(), 0, 99).await.unwrap().len(), 24);
    assert_eq!(
        inbox.providers().await.unwrap(),
        ["labyrinthe", "limai", "limbo"]
    );
    assert_eq!(db.count("limbo_verify_format WHERE version = 2").await, 1);
}

async fn every_event_and_id_opens_as_it_was(db: Db) {
    let db = format_1(db).await;
    let text = |column| match db.is_sqlite() {
        true => format!("coalesce(CAST({column} AS text), '')"),
        false => format!("coalesce(convert_from({column}, 'UTF8'), '')"),
    };
    let (id, body) = (text("id"), text("body"));
    let query = format!("SELECT {id}, {body} FROM limbo_verify_inbox ORDER BY number");
    let stored = db.pairs(&query).await;
    assert_whole(&db).await;

    let inbox = db.inbox().await;
    for (number, (id, body)) in (1..).zip(stored) {
        let (state, attempts, error) = match number {
            1 | 4 | 6 | 9 => (State::Done, 1, ""),
            2 | 5 | 7 | 10 => (State::Waiting, 1, "the catalogue didn't answer"),
            3 | 8 | 11 => (State::Parked, 1, "no such customer: Señor Ñ"),
            12 => (State::Waiting, 1, "the lease ran out"),
            13..=15 => (State::Running, 1, ""),
            24 => (State::Done, 0, ""),
            _ => (State::Waiting, 0, ""),
        };
        let (found, bytes) = inbox.show(number).await.unwrap().unwrap();
        assert_eq!(found, entry(&inbox, &id).await);
        assert_eq!((found.state, found.attempts), (state, attempts), "{id}");
        assert_eq!(bytes, body);
        assert_eq!(found.last_error.is_some(), !error.is_empty());
        assert!(found.last_error.unwrap_or_default().starts_with(error));
        assert_eq!(found.tenant.is_some(), matches!(number, 11 | 23));
        assert_eq!(found.finished_at.is_some(), state == State::Done);
        assert_eq!(found.body_state == BodyState::NotKept, state == State::Done);

        let provider = found.provider.leak();
        let again = RawEvent::new(provider, found.tenant, id, found.kind, Bytes::new());
        assert_eq!(inbox.put(&again, HOUR).await.unwrap(), Put::Duplicate);
    }
    put(&inbox, "new").await;
    assert!(entry(&inbox, "new").await.number > 25);

    let store = db.store().await;
    for (provider, tenant, id, claim) in [
        ("limbo", None, "store-done", Claim::Done),
        ("labyrinthe", None, "store-done", Claim::Done),
        ("limai", None, "store-done", Claim::Done),
        ("limbo", Some("acme"), "store-done-é", Claim::Done),
        ("limbo", None, "store-in-tx", Claim::Done),
        ("limbo", None, "store-claimed", Claim::InFlight),
    ] {
        let found = store.claim(EventKey::new(provider, tenant, id), Token::random(), HOUR);
        assert_eq!(found.await.unwrap(), claim, "{id}");
    }
    assert_eq!(db.count("limbo_verify_effects").await, 3);
}

async fn in_tx_runs_each_old_event_once_with_its_record(db: Db) {
    each_old_event_runs_once(format_1(db).await, "in_tx").await;
}

async fn once_in_tx_runs_each_old_event_once_with_its_record(db: Db) {
    each_old_event_runs_once(format_1(db).await, "once_in_tx").await;
}

async fn each_old_event_runs_once(db: Db, mode: &str) {
    let inbox = db.workers(mode).await;
    until("the due events are done", async || {
        db.count("limbo_verify_inbox WHERE state = 'done'").await == 5 + 8
    })
    .await;
    let statuses = db.statuses().await;
    for (record, status) in [
        ("/album:48213", "delivered"),
        ("acme/album:48213", "pending"),
        ("/message:msg-1", "delivered"),
    ] {
        assert_eq!(statuses[record], status);
    }
    for (id, state) in [
        ("limai-parked", State::Parked),
        ("limai-failed", State::Waiting),
    ] {
        let found = entry(&inbox, id).await;
        assert_eq!((found.state, found.attempts), (state, 1));
        assert!(found.record.unwrap().starts_with("file:"));
    }
    assert_eq!(entry(&inbox, "limbo-running").await.state, State::Running);
    assert_eq!(
        db.count("limbo_verify_inbox WHERE crash = 3 AND number = 12")
            .await,
        1
    );

    db.jump(3 * HOUR).await;
    let requeue = apply(&inbox, Action::Requeue, |f| f.state = Some(State::Parked));
    assert_eq!(requeue.await, (3, 0));
    idle(&inbox).await;
    let all = inbox.list(&Filter::all(), 0, 99).await.unwrap();
    assert!(all.iter().all(|entry| entry.state == State::Done));
    assert_eq!(all[12].attempts, 2, "the attempt that died is counted once");
    // The transaction of 5 had committed, and the others had finished.
    let ran = all
        .iter()
        .filter(|e| ![1, 4, 5, 6, 9, 24].contains(&e.number));
    let mut ran: Vec<_> = ran.map(|entry| &*entry.id).collect();
    ran.sort();
    assert_eq!(db.effects().await, ran);
    inbox.drain().await;
}

async fn replicas_that_start_together_migrate_once(db: Db) {
    let db = format_1(db).await;
    join_all((0..8).map(|_| db.inbox())).await;
    assert_whole(&db).await;
}

/// A trigger stalls the migration at its last statement.
async fn a_kill_in_mid_migration_leaves_all_to_do_again(db: Db) {
    let db = format_1(db).await;
    let stall = match db.is_sqlite() {
        true => "CREATE TRIGGER stall BEFORE UPDATE ON limbo_verify_format BEGIN
                 INSERT INTO activity VALUES (zeroblob(32e6), '');
                 SELECT count(*) FROM (WITH RECURSIVE n (i) AS (
                     SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 1e11) SELECT i FROM n); END",
        false => "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                  AS 'BEGIN PERFORM pg_sleep(200); RETURN NEW; END';
                  CREATE TRIGGER stall BEFORE UPDATE ON limbo_verify_format EXECUTE FUNCTION stall()",
    };
    db.execute(stall).await;
    let mut child = db
        .command("in_tx", HOUR)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let stalled = "pg_stat_activity JOIN pg_locks USING (pid)
                   WHERE wait_event = 'PgSleep' AND relation = 'limbo_verify_inbox'::regclass";
    let log = db.dir.path().join("test.db-wal");
    until("it stalls", async || match db.is_sqlite() {
        true => log.metadata().is_ok_and(|log| log.len() > 8_000_000),
        false => db.count(stalled).await > 0,
    })
    .await;
    child.kill().await.unwrap();
    // A server notices a dead client only when it next answers.
    db.execute(&match db.is_sqlite() {
        true => "DROP TRIGGER stall".into(),
        false => {
            format!("SELECT pg_terminate_backend(pid) FROM {stalled}; DROP FUNCTION stall CASCADE")
        }
    })
    .await;
    assert_eq!(db.count("limbo_verify_format WHERE version = 1").await, 1);
    assert_whole(&db).await;
}

async fn the_schema_can_be_run_twice_and_after_a_migration(db: Db) {
    let db = format_1(db).await;
    let schema = match db.pool {
        Pool::Sqlite(_) => SqliteStore::SCHEMA,
        _ => PostgresStore::SCHEMA,
    };
    for _ in 0..2 {
        db.execute(schema).await;
        db.execute(schema).await;
        assert_whole(&db).await;
    }
}

async fn what_an_old_replica_stores_afterwards_is_worked(db: Db) {
    let db = format_1(db).await;
    db.execute(
        "CREATE TABLE later AS SELECT * FROM limbo_verify_inbox WHERE number = 20;
         DELETE FROM limbo_verify_inbox WHERE number = 20",
    )
    .await;
    let inbox = db.workers("in_tx").await;
    let reads = async |status: &str| {
        let is_it = async || {
            db.statuses()
                .await
                .get("/message:msg-1")
                .is_some_and(|s| s == status)
        };
        until(status, is_it).await;
    };
    reads("sent").await;
    let columns = "key, endpoint, provider, due_at, received_at, retention, id, kind, body";
    db.execute(&format!(
        "INSERT INTO limbo_verify_inbox ({columns}) SELECT {columns} FROM later"
    ))
    .await;
    reads("delivered").await;
    inbox.drain().await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn events_that_shared_a_number_get_one_each() {
    let db = format_1(Db::postgres().await).await;
    db.execute(
        "ALTER TABLE limbo_verify_inbox ALTER number RESTART;
         UPDATE limbo_verify_inbox SET number = DEFAULT WHERE number IN (22, 23)",
    )
    .await;
    assert_whole(&db).await;
    let inbox = db.inbox().await;
    put(&inbox, "new").await;
    let all = inbox.list(&Filter::all(), 0, 99).await.unwrap();
    assert!(all.len() == 25 && all.is_sorted_by(|a, b| a.number < b.number));
    assert_eq!(all[0].state, State::Waiting, "the unfinished one keeps it");
    assert_eq!(all[1].id, "limbo-failed", "or else the first to arrive");
    assert!(inbox.drop_event(1).await.unwrap());
    assert_eq!(
        inbox
            .list(&State::Dropped.into(), 0, 9)
            .await
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_role_without_rights_is_told_which_file_the_owner_must_run() {
    let mut db = format_1(Db::postgres().await).await;
    let schema = db.url.rsplit('=').next().unwrap().to_owned();
    db.execute(&format!(
        "CREATE ROLE {schema}; GRANT USAGE ON SCHEMA {schema} TO {schema};
         CREATE TABLE statuses (record text PRIMARY KEY, status text);
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}"
    ))
    .await;
    db.url += &format!("&options[role]={schema}");
    let error = SqlInbox::connect(&db.url, "label")
        .await
        .unwrap_err()
        .to_string();
    let [first, second] = PostgresStore::MIGRATIONS else {
        panic!("there are two formats");
    };
    assert!(
        error.contains(second.file) && !error.contains(first.file),
        "{error}"
    );

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../limbo-verify-store");
    db.execute(&std::fs::read_to_string(folder.join(second.file)).unwrap())
        .await;
    assert_whole(&db).await;
    put(&db.inbox().await, "new").await;
    db.jump(3 * HOUR).await;
    let inbox = db.workers("in_tx").await;
    idle(&inbox).await;
    assert_eq!(db.effects().await.len(), 16);
    inbox.drain().await;
}
