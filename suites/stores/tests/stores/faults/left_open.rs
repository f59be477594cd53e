//! A handler's transaction that its worker can no longer end, and one whose tables have moved.

use limbo_verify::{Event, Labyrinthe};
use limbo_verify_store::PostgresStore;
use limbo_verify_store::sqlx::{self, PgConnection};

use crate::db::Db;
use crate::events::{HOUR, ms, put, settled, until};

on!(postgres:
    a_frozen_workers_transaction_is_ended_with_its_lease,
    transactions_work_in_a_schema_that_was_renamed,
);

async fn write(freezes: bool, event: Event<Labyrinthe>, tx: &mut PgConnection) -> sqlx::Result<()> {
    let insert = sqlx::query("INSERT INTO activity VALUES ($1, '')");
    insert.bind(event.id).execute(tx).await?;
    if freezes {
        std::future::pending::<()>().await;
    }
    Ok(())
}

async fn a_frozen_workers_transaction_is_ended_with_its_lease(db: Db) {
    db.execute("CREATE UNIQUE INDEX ON activity (event_id)")
        .await;
    let start = async |freezes: bool| {
        let store = PostgresStore::connect(&db.url, &db.name).await.unwrap();
        let worker = store.worker().state(freezes).concurrency(1).lease(HOUR);
        worker.backoff(ms(1), ms(1)).in_tx(write).await.unwrap();
        store
    };
    let frozen = start(true).await;
    put(&frozen, "a").await;
    let held = "pg_locks WHERE relation = 'activity'::regclass AND mode = 'RowExclusiveLock'";
    until("it has written, and is known to have begun", async || {
        db.count(held).await == 1 && db.count("limbo_verify_leases WHERE begun <> '{}'").await == 1
    })
    .await;

    db.jump(2 * HOUR).await;
    settled(start(false).await.inbox()).await;
    assert_eq!(db.effects().await, ["a"]);
}

async fn transactions_work_in_a_schema_that_was_renamed(db: Db) {
    put(&db.inbox().await, "a").await;
    let schema = db.url.rsplit('=').next().unwrap();
    db.execute(&format!("ALTER SCHEMA {schema} RENAME TO {schema}_moved"))
        .await;

    let store = PostgresStore::connect(&format!("{}_moved", db.url), &db.name)
        .await
        .unwrap();
    store.worker().state(false).in_tx(write).await.unwrap();
    settled(&store).await;
    assert_eq!(db.count(&format!("{schema}_moved.activity")).await, 1);
}
