//! The tables' place is settled at start-up, whatever a later connection finds.

use super::operator::end_backends;
use super::service::{ROUTES, Runs, Service, Way};
use crate::db::{Db, SqlStore};
use crate::events::settled;

on!(postgres: a_new_search_path_moves_nothing);
on!(sql: tables_that_were_dropped_are_not_made_again);

async fn a_new_search_path_moves_nothing(db: Db) {
    let (db, runs) = (db.apart().await, Runs::default());
    let handle = SqlStore::replica(&db).await;
    let service = Service::patient(&handle, &runs).await;
    handle.work(Way::InTx, &runs).await;
    for route in ROUTES {
        service.insist(route, &format!("{route}/old")).await;
    }
    settled(handle.inbox()).await;

    db.execute(
        "CREATE SCHEMA other; CREATE VIEW other.activity AS TABLE public.activity;
         DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET search_path = other', current_database()); END $$",
    )
    .await;
    end_backends(&db).await;
    for route in ROUTES {
        service.insist(route, &format!("{route}/old")).await;
        service.insist(route, &format!("{route}/new")).await;
    }
    settled(handle.inbox()).await;

    assert_eq!(db.count("pg_tables WHERE schemaname = 'other'").await, 0);
    let once_each = ROUTES.map(|route| [format!("{route}/new"), format!("{route}/old")]);
    assert_eq!(runs.begun(), once_each.concat());
    assert_eq!(db.effects().await.len(), 4);
}

async fn tables_that_were_dropped_are_not_made_again(db: Db) {
    let (db, runs) = (db.apart().await, Runs::default());
    let handle = SqlStore::replica(&db).await;
    let service = Service::patient(&handle, &runs).await;
    assert_eq!(service.deliver("/inbox", "a").await, 200);

    for table in "format ids effects inbox sources records leases".split(' ') {
        db.execute(&format!("DROP TABLE limbo_verify_{table}"))
            .await;
    }
    for route in ROUTES.repeat(2) {
        assert_eq!(service.deliver(route, "a").await, 503);
    }
    assert!(handle.inbox().counts().await.is_err());
    assert!(!handle.inbox().is_healthy().await);
    let tables = match db.is_sqlite() {
        true => "sqlite_schema WHERE name LIKE 'limbo%'",
        false => "pg_tables WHERE tablename LIKE 'limbo%'",
    };
    assert_eq!(db.count(tables).await, 0);
}
