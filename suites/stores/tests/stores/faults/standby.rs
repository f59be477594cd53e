//! PostgreSQL's synchronous standby is lost. Commits wait for it, and one whose backend is ended
//! becomes visible although a failover would lose it.

use super::operator::BACKENDS;
use super::service::{ROUTES, Runs, Service};
use super::{locked_tables, scaled};
use crate::db::{Db, SqlStore};
use crate::events::{event, ms, until};
use crate::in_time;
use crate::server::Server;

async fn require_standby(db: &Db, name: &str) {
    db.execute(&format!(
        "ALTER SYSTEM SET synchronous_standby_names = '{name}'"
    ))
    .await;
    db.execute("SELECT pg_reload_conf()").await;
}

async fn until_one_waits(db: &Db) {
    let waiting = format!("{BACKENDS} AND wait_event = 'SyncRep'");
    until("a commit waits", async || db.count(&waiting).await > 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/test"]
async fn nothing_is_acknowledged_and_no_backend_is_left_behind() {
    in_time(async {
        let server = Server::new("postgres").await;
        let db = Db::postgres_at(&server.url).await;
        locked_tables::under_load(&db, async |acknowledged| {
            require_standby(&db, "lost").await;
            until_one_waits(&db).await;
            // Those whose handlers had finished are still to be answered.
            tokio::time::sleep(ms(5000)).await;
            let before = acknowledged.get();
            // By then we have ended our first calls, so the vendor's retries find their rows.
            tokio::time::sleep(scaled(10, 120)).await;
            assert_eq!(acknowledged.get(), before);
            require_standby(&db, "").await;
        })
        .await;
        a_duplicate_waits_too(&Db::postgres_at(&server.url).await).await;
    })
    .await;
}

async fn a_duplicate_waits_too(db: &Db) {
    let (handle, runs) = (SqlStore::replica(db).await, Runs::default());
    let service = Service::with(&handle, &runs, |s| s.store_timeout(ms(500))).await;
    service.insist(ROUTES[2], "warm").await;
    require_standby(db, "lost").await;
    let end_waits =
        format!("SELECT pg_terminate_backend(pid) FROM {BACKENDS} AND wait_event = 'SyncRep'");
    let once = |id: &str| handle.clone().once(runs.clone(), event(id));

    // The setting takes a moment to reach every backend.
    let mut id = String::new();
    until("a transaction waits", async || {
        id.push('a');
        tokio::time::timeout(ms(500), once(&id)).await.is_err()
    })
    .await;
    assert_eq!(service.deliver("/inbox", "b").await, 503);
    until("both are visible", async || {
        db.execute(&end_waits).await;
        let effect = format!("activity WHERE event_id = '{id}'");
        db.count(&effect).await + db.count("limbo_verify_inbox").await == 2
    })
    .await;

    assert_eq!(service.deliver("/inbox", "b").await, 503);
    let repeat = tokio::time::timeout(ms(1000), once(&id)).await;
    assert!(!matches!(repeat, Ok(Ok(()))), "a repeat was vouched for");
    require_standby(db, "").await;
    service.insist("/inbox", "b").await;
    until("the repeat is skipped", async || once(&id).await.is_ok()).await;
    assert_eq!(runs.begun().iter().filter(|run| **run == id).count(), 1);
}
