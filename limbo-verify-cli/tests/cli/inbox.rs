use limbo_verify::{Labyrinthe, Limbo};
use limbo_verify_store::SqlInbox;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{Ran, Run, Server, cli, wait_until};
use crate::listen::{HELD, body, folder, listen, read, write};

const STORE: &str = "--store sqlite:inbox.db --name t";

fn inbox(folder: &TempDir, words: &str) -> Ran {
    cli(&format!("inbox {words} {STORE}"))
        .current_dir(folder)
        .run()
}

fn start(folder: &TempDir, script: &str) -> Server {
    Server::start(&mut listen(folder, &format!("{STORE} --inbox"), script))
}

#[test]
fn the_answer_comes_before_the_program_ends_and_a_drain_waits_for_it() {
    let folder = folder();
    let server = start(&folder, HELD);
    server
        .send("limbo --body - --duplicate")
        .feed(body("e1"))
        .lines(0);
    server.hears("started");
    assert_eq!(inbox(&folder, "list").line(0)["state"], "running");
    assert_eq!(inbox(&folder, "drop 1").line(1)["ok"], false);

    server.signal(Signal::TERM);
    server.hears("draining");
    write(&folder, "go", "");
    let (status, lines) = server.end();
    assert_eq!(
        (status, lines.len(), &*read(&folder, "runs")),
        (Some(0), 1, "ran\n")
    );
    assert!(inbox(&folder, "list").lines(0).is_empty());
}

#[test]
fn a_failed_event_outlives_the_listener_and_is_handled_by_the_next() {
    let folder = folder();
    let server = start(&folder, "echo started; exit 3");
    server.send("limbo --body -").feed(body("e1")).line(0);
    server.hears("started");
    server.signal(Signal::TERM);
    assert_eq!(server.end(), (Some(0), vec![]));

    let shown = inbox(&folder, "show 1").line(0);
    assert!(
        shown["last_error"].as_str().unwrap().contains('3'),
        "{shown}"
    );
    assert_eq!(shown["event"]["id"], "e1");
    assert_eq!(inbox(&folder, "show 1 --raw").stdout, body("e1"));
    assert_eq!(inbox(&folder, "requeue 1").line(0)["ok"], true);
    assert_eq!(start(&folder, "true").next_line()["id"], "e1");
}

#[test]
fn parked_events_are_listed_requeued_and_dropped() {
    let folder = folder();
    let mut stores = cli(&format!("listen --addr 127.0.0.1:0 {STORE} --inbox"));
    let server = Server::start(stores.current_dir(&folder));
    for words in [
        "labyrinthe balance.low --set data.balance=lots",
        "limbo delivery.created --set data=1",
    ] {
        server.send(words).run().line(0);
    }
    // A typed worker parks what it cannot decode.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let workers = runtime.block_on(async {
        let url = format!("sqlite:{}", folder.path().join("inbox.db").display());
        let inbox = SqlInbox::connect(&url, "t").await.unwrap();
        let limbo = inbox
            .worker::<Limbo>()
            .start(async |_| Err::<(), _>("decoded"));
        let labyrinthe = inbox
            .worker::<Labyrinthe>()
            .start(async |_| Err::<(), _>("decoded"));
        [limbo.await.unwrap(), labyrinthe.await.unwrap()]
    });
    wait_until("both are parked", || {
        inbox(&folder, "list --state parked").lines(0).len() == 2
    });
    for worker in workers {
        runtime.block_on(worker.drain());
    }

    let listed = inbox(&folder, "list --provider labyrinthe").line(0);
    assert!(
        listed["last_error"]
            .as_str()
            .unwrap()
            .contains("data.balance")
    );
    assert_eq!(inbox(&folder, "drop 1 99").lines(1)[0]["ok"], true);
    assert_eq!(inbox(&folder, "show 1").line(0)["state"], "dropped");
    assert_eq!(inbox(&folder, "requeue --parked").line(0)["number"], 2);
    assert_eq!(inbox(&folder, "list").line(0)["state"], "waiting");
}

#[test]
fn a_mistyped_path_is_no_empty_inbox() {
    let folder = folder();
    inbox(&folder, "list").assert_setup_error("inbox.db");
    assert!(!folder.path().join("inbox.db").exists());
}
