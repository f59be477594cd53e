use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::harness::{Run, Server, closed_pipe, wait_until};
use crate::site::{INBOX, Killed, STORE, Site, deliver, event, get, post};

#[test]
fn a_stderr_that_nobody_reads_stops_no_delivery_no_program_and_no_signal() {
    let site = Site::new();
    // Together, more than the pipe and our own backlog hold.
    let script = "head -c 1000000 /dev/zero >&2; head -c 1000000 /dev/zero; echo ran >> runs";
    let mut listen = site.script("--store memory", script);
    let mut listen = Killed(listen.stdout(Stdio::null()).spawn().unwrap());
    let mut stderr = BufReader::new(listen.0.stderr.take().unwrap()).lines();
    let line = stderr.next().unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap();
    for id in 0..12 {
        assert_eq!(deliver(address, "limbo", &id.to_string()), 200);
    }
    assert_eq!(site.read("runs"), "ran\n".repeat(12));
    kill_process(Pid::from_child(&listen.0), Signal::TERM).unwrap();
    wait_until("it ends", || listen.0.try_wait().unwrap().is_some());
    assert!(listen.0.wait().unwrap().success());
}

#[test]
fn a_full_stdout_undoes_no_success() {
    let (_unread, pipe) = std::io::pipe().unwrap();
    let full_disk = File::create("/dev/full").unwrap();
    for flags in [STORE, INBOX] {
        let pipe = Stdio::from(pipe.try_clone().unwrap());
        for stdout in [pipe, full_disk.try_clone().unwrap().into()] {
            let site = Site::new();
            let mut listen = site.script(flags, "echo ran >> runs");
            let server = Server::start(listen.stdout(stdout));
            for id in ["e1", "e2", "e3", "e1"] {
                let event = event("limbo", id, "a.b", json!("x".repeat(100_000)));
                assert_eq!(post(&server.address, "limbo", &event), 200);
            }
            if flags == INBOX {
                site.wait_until_all_are_done();
            }
            server.signal(Signal::TERM);
            assert_eq!(server.end().0, Some(0));
            assert_eq!(site.read("runs"), "ran\n".repeat(3));
        }
    }
}

#[test]
fn a_closed_stdout_ends_it_but_undoes_no_success() {
    let site = Site::new();
    let server = Server::start(site.script(STORE, "true").stdout(closed_pipe()));
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    assert_eq!(server.end().0, Some(2));
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let site = Site::new();
    let script = r#"printf 'not "json"\033[2J\377' >&2"#;
    let mut listen = site.script(&format!("{INBOX} --log json"), script);
    listen.stderr(File::create(site.path("log")).unwrap());
    let mut listen = Killed(listen.spawn().unwrap());
    let log = || -> Vec<Value> {
        let log = site.read("log");
        let lines = log
            .split_inclusive('\n')
            .filter(|line| line.ends_with('\n'));
        lines
            .map(|line| serde_json::from_str(line).expect(line))
            .collect()
    };
    wait_until("it listens", || !log().is_empty());
    let first = log().remove(0);
    let address = first["message"]
        .as_str()
        .unwrap()
        .strip_prefix("listening on ");
    let id = "a\n{\"level\":\"ERROR\"}\u{2028}";
    assert_eq!(deliver(address.unwrap(), "limbo", id), 200);
    site.wait_until_all_are_done();
    kill_process(Pid::from_child(&listen.0), Signal::TERM).unwrap();
    wait_until("it ends", || listen.0.try_wait().unwrap().is_some());

    let find = |message| {
        log()
            .into_iter()
            .find(|line| line["message"] == message)
            .unwrap()
    };
    let delivery = find("delivery");
    assert_eq!(
        [&delivery["level"], &delivery["outcome"], &delivery["id"]],
        ["INFO", "stored", id]
    );
    assert_eq!(
        find("program output")["line"],
        "not \"json\"\u{1b}[2J\u{fffd}"
    );
    assert_eq!(find("inbox attempt")["outcome"], "handled");
    assert!(!site.read("log").contains("for-tests"));

    let refused = site.listen("--log json --inbox").run();
    assert_eq!(
        serde_json::from_str::<Value>(&refused.stderr).unwrap()["level"],
        "ERROR"
    );
}

#[test]
fn metrics_are_served_on_their_own_port_alone() {
    let site = Site::new();
    let flags = format!("{INBOX} --metrics-addr 127.0.0.1:0");
    let server = Server::start(&mut site.script(&flags, "false"));
    let line = server.hears("metrics at");
    let metrics = line.split('/').nth(2).unwrap();
    for id in ["e1", "e2", "e1"] {
        assert_eq!(deliver(&server.address, "limai", id), 200);
    }
    wait_until("the metrics tell of the events", || {
        let text = get(metrics, "/metrics").1;
        let has = |parts: [&str; 3]| {
            let mut limai = text.lines().filter(|line| line.contains("\"limai\""));
            limai.any(|line| {
                line.starts_with(parts[0]) && line.contains(parts[1]) && line.ends_with(parts[2])
            })
        };
        has(["limbo_verify_deliveries_total", "stored", " 2"])
            && has(["limbo_verify_deliveries_total", "duplicate", " 1"])
            && has(["limbo_verify_delivery_age_seconds_bucket", "+Inf", " 3"])
            && has(["limbo_verify_inbox_depth", "", " 2"])
    });
    assert_eq!(get(&server.address, "/metrics").0, 404);
    assert_eq!(deliver(metrics, "limai", "e3"), 404);
}
