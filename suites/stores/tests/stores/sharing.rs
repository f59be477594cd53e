//! A database shared with other services, with the user's handlers, and with time.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::future::join_all;
use limbo_verify::receiver::{Claim, Inbox, Put, Store, Token};
use limbo_verify::{Outcome, Receiver, Refusal};
use limbo_verify_store::{AnyStore, PostgresStore, SqlInbox, SqliteStore, Verdict, sqlx};

use crate::db::{After, Db, Pool, SqlStore};
use crate::events::{HOUR, event, put, raw, settled, until, verifier};

on!(all: two_services_each_handle_an_event, sixty_four_copies_run_one_handler);
on!(sql:
    handlers_that_hold_the_whole_pool_starve_nothing,
    commits_are_durable_on_a_pool_that_is_not,
    one_refused_row_fails_alone,
    expired_ids_are_removed_and_nothing_else_is,
);

async fn succeed<T>(_: T) -> Result<(), String> {
    Ok(())
}

async fn two_services_each_handle_an_event(db: Db) {
    for name in [db.name.clone(), format!("{}-other", db.name)] {
        let store = AnyStore::connect(&db.url, &name).await.unwrap();
        let receiver = Receiver::start(verifier(), store).await.unwrap();
        assert_eq!(receiver.once(event("a"), succeed).await, Outcome::Handled);
        assert_eq!(receiver.once(event("a"), succeed).await, Outcome::Duplicate);
    }
}

async fn sixty_four_copies_run_one_handler(db: Db) {
    let mut replicas = Vec::new();
    for _ in 0..2 {
        let settings = Receiver::builder(verifier()).store_timeout(HOUR);
        replicas.push(settings.start(db.store().await).await.unwrap());
    }
    let (runs, answered) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let outcomes = join_all(replicas.iter().cycle().take(64).map(async |replica| {
        let outcome = replica.once(event("a"), async |_| {
            runs.fetch_add(1, SeqCst);
            until("the others are answered", async || {
                answered.load(SeqCst) == 63
            })
            .await;
            Err("the first run fails")
        });
        let outcome = outcome.await;
        answered.fetch_add(1, SeqCst);
        outcome
    }))
    .await;
    let in_flight = outcomes.iter().filter(|o| **o == Refusal::InFlight.into());
    assert_eq!((runs.load(SeqCst), in_flight.count()), (1, 63));
    assert_eq!(
        replicas[1].once(event("a"), succeed).await,
        Outcome::Handled
    );
}

async fn handlers_that_hold_the_whole_pool_starve_nothing(db: Db) {
    async fn starve<DB: sqlx::Database>(pool: &sqlx::Pool<DB>, store: impl Store, inbox: SqlInbox) {
        let all = 0..pool.options().get_max_connections();
        let _held = join_all(all.map(|_| pool.acquire())).await;
        assert!(pool.try_acquire().is_none());

        let (event, token) = (event("a"), Token::random());
        assert_eq!(
            store.claim(event.event_key(), token, HOUR).await.unwrap(),
            Claim::Acquired
        );
        assert!(store.renew(event.event_key(), token, HOUR).await.unwrap());
        assert_eq!(put(&inbox, "b").await, Put::Stored);
        let _worker = inbox
            .worker::<limbo_verify::Labyrinthe>()
            .start(succeed)
            .await
            .unwrap();
        settled(&inbox).await;
    }
    match &db.pool {
        Pool::Sqlite(pool) => {
            let store = SqliteStore::new(pool.clone(), "a");
            starve(pool, store, SqlInbox::sqlite(pool.clone(), "a")).await;
        }
        Pool::Postgres(pool) => {
            let store = PostgresStore::new(pool.clone(), "a");
            starve(pool, store, SqlInbox::postgres(pool.clone(), "a")).await;
        }
        Pool::Redis(_) => unreachable!(),
    }
}

async fn commits_are_durable_on_a_pool_that_is_not(db: Db) {
    if db.is_sqlite() {
        let weaken = "PRAGMA synchronous = OFF; PRAGMA journal_mode = OFF";
        let pool = sqlx::sqlite::SqlitePoolOptions::new().after_connect(move |connection, _| {
            Box::pin(async move { sqlx::Executor::execute(connection, weaken).await.map(drop) })
        });
        let url = db.url.replace("test.db", "weak.db?mode=rwc");
        let pool = pool.connect(&url).await.unwrap();
        let table = sqlx::query("CREATE TABLE activity (event_id text, kind text)");
        table.execute(&pool).await.unwrap();
        // Every connection of ours is opened in the same way, and this one can be asked.
        let durable = "SELECT 1 FROM pragma_synchronous, pragma_journal_mode
                       WHERE synchronous >= 2 AND journal_mode = 'delete'";
        let store = SqlStore::Sqlite(SqliteStore::new(pool, "a"));
        return store
            .record(event("a"), After::Require(durable))
            .await
            .unwrap();
    }

    db.store().await;
    db.execute(
        "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO activity VALUES (current_setting('synchronous_commit'), TG_TABLE_NAME);
             RETURN NULL; END $$",
    )
    .await;
    for table in ["ids", "effects", "inbox", "leases"] {
        db.execute(&format!(
            "CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE OR DELETE
             ON limbo_verify_{table} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"
        ))
        .await;
    }
    let url = format!("{}&options[synchronous_commit]=off", db.url);
    let store = PostgresStore::connect(&url, "a").await.unwrap();
    let receiver = Receiver::builder(verifier())
        .store_timeout(HOUR)
        .lease(HOUR);
    let receiver = receiver.start(store.clone()).await.unwrap();
    let record = |event| SqlStore::Postgres(store).record(event, After::Succeed);
    assert_eq!(receiver.once(event("a"), record).await, Outcome::Handled);
    let inbox = SqlInbox::connect(&url, "a").await.unwrap();
    put(&inbox, "b").await;
    let worker = inbox.worker::<limbo_verify::Labyrinthe>().lease(HOUR);
    let _worker = worker.start(succeed).await.unwrap();
    settled(&inbox).await;
    // A claim and its mark, the transaction, and the inbox's put, take and end.
    assert_eq!(db.count("activity WHERE event_id = 'off'").await, 0);
    assert!(db.count("activity WHERE event_id = 'on'").await >= 6);
}

async fn one_refused_row_fails_alone(db: Db) {
    let inbox = db.inbox().await;
    db.execute(match db.is_sqlite() {
        true => {
            "CREATE TRIGGER refuse BEFORE INSERT ON limbo_verify_inbox
             WHEN new.id = CAST('13' AS BLOB) BEGIN SELECT raise(ABORT, 'refused'); END"
        }
        false => "ALTER TABLE limbo_verify_inbox ADD CHECK (id <> '13')",
    })
    .await;
    let events: Vec<_> = (0..40).map(|n| raw(&n.to_string())).collect();
    let puts = join_all(events.iter().map(|event| inbox.put(event, HOUR))).await;
    for (n, put) in puts.into_iter().enumerate() {
        assert_eq!(put.ok(), (n != 13).then_some(Put::Stored), "event {n}");
    }
}

async fn expired_ids_are_removed_and_nothing_else_is(db: Db) {
    let (store, inbox) = (db.store().await, db.inbox().await.keep_bodies(HOUR));
    let old: Vec<_> = (0..1200).map(|n| event(&n.to_string())).collect();
    for mark in join_all(
        old.iter()
            .map(|event| store.complete(event.event_key(), HOUR)),
    )
    .await
    {
        mark.unwrap();
    }
    store
        .complete(event("kept").event_key(), 100 * HOUR)
        .await
        .unwrap();
    for id in ["finished", "parked"] {
        put(&inbox, id).await;
    }
    let sql = db.sql_store();
    let worker = inbox.worker().start(move |event: limbo_verify::Event<_>| {
        let verdict = match event.id == "parked" {
            true => Verdict::GiveUp("after its effect".into()),
            false => Verdict::Done,
        };
        let effect = sql.clone().record(event, After::Succeed);
        async { effect.await.map(|()| verdict) }
    });
    let worker = worker.await.unwrap();
    settled(&inbox).await;
    worker.drain().await;
    put(&inbox, "waiting").await;

    db.jump(50 * HOUR).await;
    let _restarted = db.store().await;
    until("the sweep ends", async || {
        let mut left = Vec::new();
        for table in ["ids", "inbox", "effects"] {
            left.push(db.count(&format!("limbo_verify_{table}")).await);
        }
        // A parked event keeps its effect's record, or requeueing it would repeat the effect.
        left == [1, 2, 1]
    })
    .await;
    assert_eq!(put(&inbox, "parked").await, Put::Duplicate);
    assert_eq!(put(&inbox, "finished").await, Put::Stored);
}
