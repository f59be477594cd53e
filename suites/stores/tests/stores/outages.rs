//! The database is frozen, stopped and out of disk while one process of ours runs on.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use limbo_verify_store::sqlx;

use crate::db::{Db, Pool};
use crate::events::{ms, settled, until};
use crate::fleet::{Process, assert_once_each, logged, new_sample, replica, run};
use crate::server::Server;

/// Steady deliveries to one process, and what they were answered.
#[derive(Default)]
struct Load {
    acknowledged: RefCell<Vec<String>>,
    unavailable: Cell<usize>,
    slowest: Cell<Duration>,
    over: Cell<bool>,
}

impl Load {
    /// Each event has one attempt, so that no retry can hide a loss.
    async fn during(&self, process: &Process, faults: impl Future<Output = ()>) {
        let sender = process.sender();
        let deliveries = (0..8).map(async |_| {
            while !self.over.get() {
                let sample = new_sample();
                let attempt = sender.send(&sample).await;
                self.slowest.update(|slowest| slowest.max(attempt.elapsed));
                match (attempt.status(), attempt.error_code().as_deref()) {
                    (Some(200), _) => self.acknowledged.borrow_mut().push(sample.id().into()),
                    (Some(503), Some("unavailable")) => self.unavailable.update(|n| n + 1),
                    (Some(500), Some("handler_failed")) => {}
                    _ => panic!(
                        "no answer inside the vendor's deadline: {:?}",
                        attempt.answer
                    ),
                }
                tokio::time::sleep(ms(20)).await;
            }
        });
        tokio::join!(join_all(deliveries), async {
            self.flows().await;
            faults.await;
            self.over.set(true);
        });
        let (acknowledged, slowest) = (self.acknowledged.borrow().len(), self.slowest.get());
        let refused = self.unavailable.get();
        println!("{acknowledged} got 200, {refused} got 503, slowest answer {slowest:.2?}");
    }

    async fn flows(&self) {
        let enough = self.acknowledged.borrow().len() + 40;
        until("200s", async || self.acknowledged.borrow().len() > enough).await;
    }

    async fn fault(
        &self,
        name: &str,
        begin: impl Future<Output = ()>,
        end: impl Future<Output = ()>,
    ) {
        begin.await;
        // At full size a silent database outlasts the connection's own time limit.
        let enough = self.unavailable.get() + if crate::full_size() { 40 } else { 8 };
        until("503s", async || self.unavailable.get() >= enough).await;
        end.await;
        let ended = Instant::now();
        self.flows().await;
        println!("{name}: flowing again after {:.2?}", ended.elapsed());
    }

    async fn freeze_and_crash(&self, server: &Server) {
        let (freeze, thaw) = (
            server.each_process("kill -STOP"),
            server.each_process("kill -CONT"),
        );
        self.fault("frozen", freeze, thaw).await;
        self.fault("stopped", server.crash(), server.start()).await;
    }

    /// No file can be written past its first byte, and the server dies of it.
    async fn fill_disk(&self, server: &Server) {
        // Only a process's own user may lower its limits.
        let owner = "setpriv --reuid=$(stat -c %u /proc/$0) --regid=$(stat -c %g /proc/$0)";
        let limit = format!("sh -c '{owner} --keep-groups prlimit --fsize=1: --pid $0'");
        let restart = async {
            server.crash().await;
            server.start().await;
        };
        self.fault("disk full", server.each_process(&limit), restart)
            .await;
    }
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn the_postgres_inbox_refuses_in_time_and_recovers() {
    crate::in_time(async {
        let server = Server::new("postgres").await;
        // With this setting a crash would take the last commits with it, if ours obeyed it.
        let db = Db::postgres_at(&format!("{}&options[synchronous_commit]=off", server.url)).await;
        let (process, load) = (
            Process::start(&mut replica(&db, "inbox", 2000)).await,
            Load::default(),
        );
        load.during(&process, async {
            load.freeze_and_crash(&server).await;
            load.fill_disk(&server).await;
        })
        .await;
        settled(&db.inbox().await).await;
        assert_once_each(&load.acknowledged.take(), &db.effects().await);
    })
    .await;
}

async fn a_store_refuses_in_time_and_recovers(server: Server, db: Db) {
    let (process, load) = (
        Process::start(&mut replica(&db, "once", 20_000)).await,
        Load::default(),
    );
    load.during(&process, async {
        load.freeze_and_crash(&server).await;
        load.fill_disk(&server).await;
    })
    .await;

    // Marks that an outage held up have been made since, so every second copy is a duplicate.
    let (acknowledged, sender) = (load.acknowledged.take(), process.sender());
    let copies = acknowledged.iter().map(|id| crate::events::sample(id));
    sender
        .speed(1000)
        .until_acknowledged()
        .deliver_all(copies)
        .await;
    assert_once_each(&acknowledged, &logged(&db, "handled"));
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn the_postgres_store_refuses_in_time_and_recovers() {
    crate::in_time(async {
        let server = Server::new("postgres").await;
        let db = Db::postgres_at(&server.url).await;
        a_store_refuses_in_time_and_recovers(server, db).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a server: run scripts/test"]
async fn the_redis_store_refuses_in_time_and_recovers() {
    crate::in_time(async {
        let server = Server::new("redis").await;
        let db = Db::redis_at(&server.url);
        a_store_refuses_in_time_and_recovers(server, db).await;
    })
    .await;
}

#[tokio::test]
async fn the_sqlite_inbox_refuses_in_time_and_recovers() {
    crate::in_time(async {
        let db = Db::sqlite().await;
        let Pool::Sqlite(pool) = &db.pool else {
            unreachable!()
        };
        let (process, load) = (
            Process::start(&mut replica(&db, "inbox", 2000)).await,
            Load::default(),
        );
        let limit = async |size| run("prlimit", &["--pid", &process.pid(), size]).await;
        load.during(&process, async {
            let other = pool.acquire().await.unwrap();
            let other = tokio::sync::Mutex::new(other);
            let execute = async |sql| {
                sqlx::raw_sql(sql)
                    .execute(&mut **other.lock().await)
                    .await
                    .unwrap();
            };
            let lock = execute("PRAGMA busy_timeout = 100000; BEGIN IMMEDIATE");
            load.fault("locked", lock, execute("COMMIT")).await;
            load.fault(
                "disk full",
                limit("--fsize=65536:"),
                limit("--fsize=unlimited:"),
            )
            .await;
        })
        .await;
        settled(&db.inbox().await).await;
        assert_once_each(&load.acknowledged.take(), &db.effects().await);
    })
    .await;
}
