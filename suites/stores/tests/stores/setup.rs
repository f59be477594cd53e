//! Opening a store: URLs, names, tables and formats.

use futures_util::future::join_all;
use limbo_verify::Receiver;
use limbo_verify::receiver::{Claim, Store, Token};
use limbo_verify_store::{AnyStore, Error, PostgresStore, SqlInbox, SqliteStore, sqlx};
use redis::AsyncTypedCommands;

use crate::db::{Db, Pool, connection, variable};
use crate::events::{HOUR, event, put, verifier};

on!(sql: replicas_that_start_together_create_the_tables_once, a_newer_format_is_refused_by_name);
on!(all: a_bad_name_is_refused, a_url_is_read_as_people_type_it);

async fn replicas_that_start_together_create_the_tables_once(db: Db) {
    // A file that is not yet there, so that they also race to create it and turn WAL on.
    let url = db.url.replace("test.db", "new.db");
    for store in join_all((0..8).map(|_| AnyStore::connect(&url, "billing"))).await {
        store.unwrap();
    }
    join_all((0..8).map(|_| db.inbox())).await;
    assert_eq!(db.count("limbo_verify_format").await, 1);
}

async fn a_newer_format_is_refused_by_name(db: Db) {
    db.store().await;
    db.execute("UPDATE limbo_verify_format SET version = 3")
        .await;
    let store = AnyStore::connect(&db.url, "billing").await.unwrap_err();
    assert!(
        matches!(
            store,
            Error::Format {
                found: 3,
                known: 2,
                ..
            }
        ),
        "{store}"
    );
    assert_eq!(
        SqlInbox::connect(&db.url, "billing").await.unwrap_err(),
        store
    );
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn redis_refuses_a_newer_format_by_name() {
    crate::in_time(async {
        let url = variable("TEST_REDIS_URL") + "/5";
        let mut redis = connection(&redis::Client::open(&*url).unwrap()).await;
        redis.set("limbo-verify:format", 2).await.unwrap();
        let error = AnyStore::connect(&url, "billing").await.unwrap_err();
        assert!(matches!(error, Error::Format { found: 2, .. }), "{error}");
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn redis_keys_are_as_documented_and_hold_the_id_exactly() {
    crate::in_time(async {
        let db = Db::redis().await;
        let mut event = event(&format!("'\"\0é{}", "x".repeat(10_000)));
        event.tenant = Some("acme".into());
        db.store()
            .await
            .complete(event.event_key(), HOUR)
            .await
            .unwrap();

        let Pool::Redis(client) = &db.pool else {
            unreachable!()
        };
        let (length, name, id) = (db.name.len(), &db.name, &event.id);
        let key = format!("limbo-verify:{length}:{name}:10:labyrinthe:4:acme:{id}");
        let value = connection(client).await.get(key).await.unwrap();
        assert_eq!(value.as_deref(), Some("done"));
    })
    .await;
}

/// Stored keys must stay the same from one release to the next.
#[tokio::test]
async fn sql_keys_are_as_documented() {
    crate::in_time(async {
        let db = Db::sqlite().await;
        let store = SqliteStore::connect(&db.url, "billing").await.unwrap();
        store
            .complete(event("evt_1").event_key(), HOUR)
            .await
            .unwrap();
        let row = "limbo_verify_ids WHERE key = x'8f3967bf15facdb5dc7ec1a70dde7154'
               AND event = CAST('7:billing:10:labyrinthe:-:evt_1' AS BLOB)";
        assert_eq!(db.count(row).await, 1);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn a_role_that_cannot_create_uses_tables_applied_by_hand() {
    crate::in_time(async {
        let db = Db::postgres().await;
        let (role, schema) = (
            db.name.replace('-', "_"),
            db.url.rsplit('=').next().unwrap(),
        );
        db.execute(PostgresStore::SCHEMA).await;
        db.execute(&format!(
            "CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"
        ))
        .await;
        let url = format!("{}&options[role]={role}", db.url);
        put(&SqlInbox::connect(&url, "billing").await.unwrap(), "a").await;
        let store = AnyStore::connect(&url, "billing").await.unwrap();
        let claim = store
            .claim(event("a").event_key(), Token::random(), HOUR)
            .await;
        assert_eq!(claim.unwrap(), Claim::Acquired);
    })
    .await;
}

async fn a_bad_name_is_refused(db: Db) {
    for name in ["", "billing\n", " billing", "a\0b", &"x".repeat(256)] {
        let error = AnyStore::connect(&db.url, name).await.unwrap_err();
        assert!(error.to_string().contains("name must be"), "{error}");
    }
}

async fn a_url_is_read_as_people_type_it(db: Db) {
    db.store()
        .await
        .complete(event("a").event_key(), HOUR)
        .await
        .unwrap();
    let (scheme, rest) = db.url.split_once(':').unwrap();
    let typed = format!("\u{feff} {}:{rest}\r\n", scheme.to_uppercase());
    let store = AnyStore::connect(&typed, &db.name).await.unwrap();
    let claim = store
        .claim(event("a").event_key(), Token::random(), HOUR)
        .await;
    assert_eq!(claim.unwrap(), Claim::Done);
}

#[tokio::test]
async fn a_url_that_cannot_be_read_is_named_without_its_password() {
    crate::in_time(async {
        for (url, cause) in [
            ("", "must begin with"),
            ("hunter2:x@db", "must begin with"),
            ("mysql://me:hunter2@db/x", "must begin with"),
            ("postgres://me:hunter2@127.0.0.1:port/x", "cannot be read"),
            ("redis://me:hunter2@127.0.0.1:port", "cannot be read"),
            ("sqlite::memory:", "in memory"),
            ("sqlite:", "in memory"),
            (
                "sqlite:/no/such/folder/x.db",
                "cannot open \"/no/such/folder/x.db\"",
            ),
        ] {
            let error = AnyStore::connect(url, "billing").await.unwrap_err();
            let text = format!("{error} {error:?}");
            assert!(
                text.contains(cause) && !text.contains("hunter2"),
                "{url}: {text}"
            );
        }
        let error = SqlInbox::connect("redis://127.0.0.1:port", "billing").await;
        assert!(
            error
                .unwrap_err()
                .to_string()
                .contains("needs SQLite or PostgreSQL")
        );
    })
    .await;
}

#[tokio::test]
async fn a_pool_in_memory_is_refused_at_the_start() {
    crate::in_time(async {
        let pool = sqlx::SqlitePool::connect("sqlite::memory:").await.unwrap();
        let started = Receiver::start(verifier(), SqliteStore::new(pool, "billing")).await;
        assert!(started.unwrap_err().to_string().contains("in memory"));
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn no_password_shows_in_debug_or_in_a_refused_login() {
    crate::in_time(async {
        for db in [Db::postgres().await, Db::redis().await] {
            let password = db
                .url
                .split('@')
                .next()
                .unwrap()
                .rsplit(':')
                .next()
                .unwrap();
            let wrong = db.url.replace(password, "hunter2");
            let refusal = AnyStore::connect(&wrong, "billing").await.unwrap_err();
            let mut shown = format!("{refusal:?} {:?}", db.store().await);
            assert!(shown.to_lowercase().contains("password"), "{shown}");
            if let Pool::Postgres(pool) = &db.pool {
                let store = PostgresStore::new(pool.clone(), "billing");
                let worker = db.inbox().await.worker::<limbo_verify::Limbo>();
                shown += &format!("{store:?} {worker:?}");
            }
            assert!(
                !shown.contains(password) && !shown.contains("hunter2"),
                "{shown}"
            );
        }
    })
    .await;
}
