use std::process::Command;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{LIMBO_SECRET, Run, Server, cli, closed_pipe, wait_until};

/// Says that it has started, and waits for a file.
pub(crate) const HELD: &str =
    "echo started; until [ -e go ] || [ ! -d \"$PWD\" ]; do sleep 0.05; done; echo ran >> runs";

/// `listen` in `folder`, with a shell script as its program.
pub(crate) fn listen(folder: &TempDir, flags: &str, script: &str) -> Command {
    let mut command = cli(&format!("listen --addr 127.0.0.1:0 {flags} -- sh -c"));
    command.arg(script).current_dir(folder);
    command
}

pub(crate) fn folder() -> TempDir {
    tempfile::tempdir().unwrap()
}

pub(crate) fn read(folder: &TempDir, name: &str) -> String {
    std::fs::read_to_string(folder.path().join(name)).unwrap_or_default()
}

pub(crate) fn write(folder: &TempDir, name: &str, text: &str) {
    std::fs::write(folder.path().join(name), text).unwrap();
}

pub(crate) fn body(id: &str) -> String {
    format!(
        "{:#}\n",
        json!({"id": id, "type": "a.b", "created_at": "2030-01-01T00:00:00Z"})
    )
}

#[test]
fn the_program_gets_the_exact_body_and_its_facts_but_no_secret() {
    let folder = folder();
    let server = Server::start(
        listen(&folder, "", "cat > body; env > env; echo its own words")
            .env("LIMBO_VERIFY_STORE", "memory")
            .env("LIMAI_WEBHOOK_SECRET_PREVIOUS", "old-for-tests")
            .env("LIMBO_API_PASSWORD", "password-for-tests")
            .env("LIMBO_API_TOKEN", "token-for-tests")
            .env("LIMAI_API_TOKEN", "token-for-tests"),
    );
    let id = "$(touch x); é";
    server.send("limbo --body -").feed(body(id)).line(0);
    assert_eq!(server.next_line()["id"], id);
    server.hears("its own words");
    assert_eq!(read(&folder, "body"), body(id));
    let env = read(&folder, "env");
    for line in [
        "WEBHOOK_PROVIDER=limbo",
        "WEBHOOK_EVENT_TYPE=a.b",
        &format!("WEBHOOK_EVENT_ID={id}"),
    ] {
        assert!(env.lines().any(|found| found == line), "{env}");
    }
    assert!(
        !env.contains("for-tests") && !env.contains("LIMBO_VERIFY_STORE"),
        "{env}"
    );
}

#[test]
fn a_failed_program_is_run_again_and_a_done_one_is_not_even_after_a_restart() {
    let folder = folder();
    let script = "echo ran >> runs; test -e go";
    let start = || {
        Server::start(&mut listen(
            &folder,
            "--store sqlite:ids.db --name t",
            script,
        ))
    };
    let server = start();
    let send = |server: &Server| server.send("limbo --body -").feed(body("e1"));
    assert_eq!(send(&server).line(1)["error"], "handler_failed");
    write(&folder, "go", "");
    send(&server).line(0);
    server.signal(Signal::TERM);
    assert_eq!(server.end().1.len(), 1);
    send(&start()).line(0);
    assert_eq!(read(&folder, "runs"), "ran\nran\n");
}

#[test]
fn any_id_and_an_unread_body_can_be_handled() {
    let folder = folder();
    let script = r#"printf '%s\n' "$WEBHOOK_EVENT_ID" >> ids"#;
    let server = Server::start(&mut listen(&folder, "--store memory", script));
    // Linux takes no variable over 128 KiB.
    for id in ["a\0b", "a\0c", &"x".repeat(200_000), &"y".repeat(10_000)] {
        server.send("limbo --body -").feed(body(id)).line(0);
        assert!(server.next_line()["id"] == id);
    }
    let ids = read(&folder, "ids");
    let ids: Vec<&str> = ids.lines().collect();
    assert!(ids[..3].iter().all(|id| id.starts_with("sha256:")) && ids[0] != ids[1]);
    assert_eq!(ids[3], "y".repeat(10_000));
}

#[test]
fn no_more_programs_run_at_once_than_allowed() {
    let folder = folder();
    let script = "mkdir lock || echo overlap >> runs; sleep 0.1; rmdir lock; echo ran >> runs";
    let server = Server::start(&mut listen(&folder, "--store memory --jobs 1", script));
    std::thread::scope(|scope| {
        for mut send in [(); 5].map(|()| server.send("limai DOCUMENT_REVIEWED --retry")) {
            scope.spawn(move || send.run().lines(0));
        }
    });
    assert_eq!(read(&folder, "runs"), "ran\n".repeat(5));
}

#[test]
fn a_program_out_of_time_is_killed_with_what_it_started() {
    let folder = folder();
    let script = "sleep 600 & echo started; wait";
    let server = Server::start(&mut listen(&folder, "--store memory --timeout 1", script));
    assert_eq!(
        server.send("limbo webhook.test").run().line(1)["status"],
        500
    );
    server.signal(Signal::TERM);
    server.hears_the_end();
}

#[test]
fn a_signal_drains_and_new_events_are_told_to_come_back() {
    for signal in [Signal::TERM, Signal::INT] {
        let folder = folder();
        let server = Server::start(&mut listen(&folder, "--store memory", HELD));
        let mut first = server.send("limbo webhook.test").spawn().unwrap();
        server.hears("started");
        server.signal(signal);
        server.hears("draining");
        assert_eq!(
            server.send("limai DOCUMENT_REVIEWED").run().line(1)["status"],
            503
        );
        write(&folder, "go", "");
        assert!(first.wait().unwrap().success());
        let (status, lines) = server.end();
        assert_eq!(
            (status, lines.len(), &*read(&folder, "runs")),
            (Some(0), 1, "ran\n")
        );
    }
}

#[test]
fn a_second_signal_kills_the_programs() {
    let folder = folder();
    let script = "sleep 600 & echo started; wait";
    let server = Server::start(&mut listen(&folder, "--store memory", script));
    let mut first = server.send("limbo webhook.test").spawn().unwrap();
    server.hears("started");
    server.signal(Signal::INT);
    server.hears("draining");
    server.signal(Signal::INT);
    server.hears_the_end();
    assert!(!first.wait().unwrap().success());
    assert_eq!(server.end(), (Some(1), vec![]));
}

#[test]
fn an_event_that_cannot_be_printed_is_not_acknowledged() {
    let server = Server::start(cli("listen --addr 127.0.0.1:0").stdout(closed_pipe()));
    assert_eq!(
        server.send("limbo webhook.test").run().line(1)["status"],
        500
    );
    assert_eq!(server.end().0, Some(2));
}

#[test]
fn the_secret_file_is_followed_and_only_its_provider_is_served() {
    let folder = folder();
    write(&folder, "keys", "whsec_earlier\n");
    let mut command = cli("listen --addr 127.0.0.1:0 --secret-file limbo=keys");
    let server = Server::start(command.without_secrets().current_dir(&folder));
    assert_eq!(
        server.send("limai DOCUMENT_REVIEWED").run().line(1)["status"],
        404
    );
    assert_eq!(
        server.send("limbo webhook.test").run().line(1)["error"],
        "bad_signature"
    );
    write(&folder, "keys", LIMBO_SECRET);
    wait_until("the new key works", || {
        server.send("limbo webhook.test").run().status == Some(0)
    });
}

#[test]
fn a_set_up_that_would_lose_or_repeat_events_is_refused() {
    let folder = folder();
    for (words, cause) in [
        ("-- true", "--store"),
        ("--store sqlite:ids.db -- true", "--name"),
        ("--inbox", "sqlite"),
        ("--store memory --inbox -- true", "sqlite"),
        ("--store mysql:hunter2 --name t -- true", "sqlite:"),
        ("--store memory -- ./absent", "./absent"),
        ("--secret-file keys", "limbo=keys"),
    ] {
        let ran = cli(&format!("listen --addr 127.0.0.1:0 {words}"))
            .current_dir(&folder)
            .run();
        ran.assert_setup_error(cause);
        assert!(!ran.stderr.contains("hunter2"));
    }
}

#[test]
#[ignore = "needs a server: run scripts/test"]
fn replicas_that_share_a_server_run_the_program_once() {
    for (variable, flags) in [
        ("TEST_POSTGRES_URL", ""),
        ("TEST_POSTGRES_URL", "--inbox"),
        ("TEST_REDIS_URL", ""),
    ] {
        let (folder, url) = (folder(), std::env::var(variable).expect(variable));
        let flags = format!("{flags} --name cli-{}", fastrand::u64(..));
        let replicas = [(); 2].map(|()| {
            Server::start(
                listen(&folder, &flags, "echo ran >> runs").env("LIMBO_VERIFY_STORE", &url),
            )
        });
        for replica in &replicas {
            replica
                .send("limbo --body - --race")
                .feed(body("e1"))
                .lines(0);
        }
        wait_until("the program runs", || !read(&folder, "runs").is_empty());
        for replica in replicas {
            replica.signal(Signal::TERM);
            assert_eq!(replica.end().0, Some(0));
        }
        assert_eq!(read(&folder, "runs"), "ran\n");
    }
}
