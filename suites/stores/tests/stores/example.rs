//! The example for three vendors, as a real process.

use std::process::Stdio;

use limbo_verify::{Labyrinthe, LimAi, Limbo};
use limbo_verify_sender::{Sample, Sender, Vendor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::db::Db;
use crate::events::{SECRET, secret, settled, until};
use crate::fleet::{Process, run};

async fn deliver<P: Vendor>(service: &Process, sample: &Sample<P>) {
    let url = format!("{}webhooks/{}", service.url(), P::NAME);
    let sender = Sender::new(&url, secret()).unwrap().speed(100);
    assert!(sender.deliver(sample).await.is_acknowledged());
}

async fn is_healthy(service: &Process) -> bool {
    let mut socket = TcpStream::connect(&service.address).await.unwrap();
    socket
        .write_all(b"GET /health HTTP/1.0\r\n\r\n")
        .await
        .unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    answer.contains(" 200 OK")
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs a server: run scripts/test"]
async fn it_keeps_each_vendors_status_and_finishes_a_slow_job_before_it_stops() {
    crate::in_time(async {
        let db = Db::postgres().await;
        let mut command = Command::new(env!("CARGO_BIN_EXE_three_vendors"));
        command
            .envs(
                ["LIMBO", "LABYRINTHE", "LIMAI"]
                    .map(|name| (format!("{name}_WEBHOOK_SECRET"), SECRET)),
            )
            .envs([("DATABASE_URL", &*db.url), ("ADDR", "127.0.0.1:0")])
            .stderr(Stdio::null());
        let mut service = Process::start(&mut command).await;
        until("it is healthy", async || is_healthy(&service).await).await;

        let delivery = Sample::<Limbo>::new("delivery.created");
        deliver(&service, &delivery).await;
        deliver(&service, &delivery).await;
        deliver(&service, &Sample::<Limbo>::new("album.status_changed")).await;
        for status in ["delivered", "sent"] {
            let sample = Sample::<Labyrinthe>::new("message.status_changed");
            let sample = sample.set("data.message_id", "m1").unwrap();
            deliver(&service, &sample.set("data.status", status).unwrap()).await;
        }
        let inbox = limbo_verify_store::SqlInbox::open(&db.url, "label")
            .await
            .unwrap();
        settled(&inbox).await;
        assert_eq!(db.count("deliveries").await, 1);
        assert_eq!(db.count("statuses WHERE record LIKE 'album:%'").await, 1);
        assert_eq!(
            db.count("statuses WHERE record = 'message:m1' AND status = 'delivered'")
                .await,
            1
        );

        deliver(&service, &Sample::<LimAi>::new("DOCUMENT_REVIEWED")).await;
        until("the slow job has begun", async || {
            let job = inbox.list(&Default::default(), 0, 1).await.unwrap();
            job.iter().all(|entry| entry.attempts == 1)
        })
        .await;
        run("kill", &["-TERM", &service.pid()]).await;
        assert!(service.child.wait().await.unwrap().success());
        assert_eq!(
            db.count("statuses WHERE record LIKE 'file:%' AND status = 'DOCUMENT_REVIEWED'")
                .await,
            1
        );
        assert!(inbox.counts().await.unwrap().is_empty());
    })
    .await;
}
