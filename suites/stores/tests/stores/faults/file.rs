//! The SQLite file: who may read it, and what follows when its path no longer names it.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use limbo_verify_store::sqlx::{AssertSqlSafe, SqlitePool, query_scalar, raw_sql};
use limbo_verify_store::{AnyStore, SqlInbox, SqliteStore};
use tempfile::TempDir;

use super::service::{ROUTES, Runs, Service};
use crate::db::{Db, SqlStore};
use crate::events::{event, put};
use crate::in_time;

fn replace(path: &Path) {
    // Closing a file that this process opened would drop SQLite's locks on it.
    let backup = path.with_extension("backup");
    let copy = std::process::Command::new("cp")
        .args([path, &backup])
        .status();
    assert!(copy.unwrap().success());
    fs::rename(backup, path).unwrap();
}

fn delete(path: &Path) {
    fs::remove_file(path).unwrap();
}

#[tokio::test]
async fn nothing_is_acknowledged_into_a_file_that_has_gone() {
    for (name, fault) in [("deleted", delete as fn(&Path)), ("replaced", replace)] {
        for file in ["test.db", "test.db-wal"] {
            // Connections open when they are first needed, which may be before the fault or after.
            for is_warm in [true, false] {
                for first in ROUTES {
                    println!("{file} is {name}, and then {first} is called; warm: {is_warm}");
                    in_time(after(file, fault, is_warm, first)).await;
                }
            }
        }
    }
}

async fn after(file: &str, fault: fn(&Path), is_warm: bool, first: &str) {
    let (db, runs) = (Db::sqlite().await, Runs::default());
    let handle = SqlStore::replica(&db).await;
    let service = Service::patient(&handle, &runs).await;
    for route in ROUTES.into_iter().filter(|_| is_warm) {
        assert_eq!(service.deliver(route, route).await, 200);
    }

    let path = db.dir.path().join(file);
    fault(&path);
    let is_there = path.exists();
    for route in [first].into_iter().chain(ROUTES) {
        assert_eq!(service.deliver(route, "new").await, 503);
        assert_eq!(service.deliver(route, route).await, 503, "a duplicate");
    }
    let error = handle.clone().once(runs, event("new")).await.unwrap_err();
    assert!(error.to_string().contains("deleted or replaced"), "{error}");
    assert!(!handle.inbox().is_healthy().await);
    assert_eq!(path.exists(), is_there, "a file was made in its place");
}

#[tokio::test]
async fn a_file_that_we_create_is_for_its_owner_alone() {
    crate::in_time(async {
        let dir = TempDir::new().unwrap();
        let url = |name: &str| format!("sqlite:{}/{name}", dir.path().display());
        let inbox = SqlInbox::connect(&url("inbox"), "a").await.unwrap();
        put(&inbox, "a").await;
        let _ids = AnyStore::connect(&url("ids"), "a").await.unwrap();
        let pool = SqlitePool::connect_lazy(&url("lazy?mode=rwc")).unwrap();
        put(&SqliteStore::new(pool, "a"), "a").await;

        let mode = |name: &str| fs::metadata(dir.path().join(name)).unwrap().permissions();
        for name in "inbox inbox-wal inbox-shm ids ids-wal ids-shm lazy".split(' ') {
            assert_eq!(mode(name).mode() & 0o777, 0o600, "{name}");
        }

        // An operator's choice stands.
        let shared = fs::Permissions::from_mode(0o660);
        fs::set_permissions(dir.path().join("inbox"), shared).unwrap();
        SqlInbox::connect(&url("inbox"), "a").await.unwrap();
        assert_eq!(mode("inbox").mode() & 0o777, 0o660);
    })
    .await;
}

#[tokio::test]
async fn a_file_in_utf_16_is_refused_and_left_as_it_is() {
    let dir = TempDir::new().unwrap();
    let url = format!("sqlite:{}/wide?mode=rwc", dir.path().display());
    let pool = SqlitePool::connect(&url).await.unwrap();
    let create = format!("PRAGMA encoding = 'UTF-16le'; {}", SqliteStore::SCHEMA);
    raw_sql(AssertSqlSafe(create)).execute(&pool).await.unwrap();

    let error = SqlInbox::connect(&url, "a").await.unwrap_err().to_string();
    assert!(error.contains("is in UTF-16le: copy it"), "{error}");
    let format = query_scalar::<_, i64>("SELECT version FROM limbo_verify_format");
    assert_eq!(format.fetch_one(&pool).await.unwrap(), 1);
}
