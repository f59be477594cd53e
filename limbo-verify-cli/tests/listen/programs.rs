use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{PROVIDERS, Server, wait_until};
use crate::site::{FORWARD_SECRET, INBOX, STORE, Site, deliver, event, post};

/// The state and parent of a process that exists.
fn process(pid: &str) -> Option<(String, String)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').map(str::to_owned);
    fields.next().zip(fields.next())
}

fn children(parent: &str) -> Vec<String> {
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let names = entries.map(|entry| entry.file_name().into_string().unwrap());
    let is_child = |pid: &String| process(pid).is_some_and(|found| found.1 == parent);
    names.filter(is_child).collect()
}

#[test]
#[ignore = "needs unshare and user namespaces: run scripts/test"]
fn as_pid_1_it_leaves_no_zombie_and_mistakes_no_status() {
    let site = Site::new();
    let script = r#"echo $PPID > parent; (sleep 0.05 &); (true &); [ "${WEBHOOK_EVENT_ID#bad}" = "$WEBHOOK_EVENT_ID" ]"#;
    let unshare = ["unshare", "--map-root-user", "--pid", "--kill-child"];
    let server = Server::start(&mut site.under(&unshare, &site.script("--store memory", script)));
    std::thread::scope(|scope| {
        for (name, status) in [("good", 200), ("fine", 200), ("bad", 500)] {
            let address = &server.address;
            scope.spawn(move || {
                for n in 0..20 {
                    assert_eq!(deliver(address, "limbo", &format!("{name}{n}")), status);
                }
            });
        }
    });
    assert_eq!(site.read("parent"), "1\n");
    let listen = children(&server.child.id().to_string()).remove(0);
    wait_until("it has no children", || children(&listen).is_empty());
    kill_process(
        Pid::from_raw(listen.parse().unwrap()).unwrap(),
        Signal::TERM,
    )
    .unwrap();
    assert_eq!(server.end().0, Some(0));
}

#[test]
fn a_failed_programs_children_are_killed_and_a_finished_ones_are_not() {
    // The last two leave the program's process group.
    for start in ["exec >/dev/null 2>&1;", "timeout 90", "setsid"] {
        let site = Site::new();
        let script = format!(
            "{start} sh -c 'echo $$ > $WEBHOOK_EVENT_ID; exec sleep 90' & \
             until [ -s $WEBHOOK_EVENT_ID ]; do sleep 0.02; done; [ $WEBHOOK_EVENT_ID = good ]"
        );
        let server = Server::start(&mut site.script("--store memory", &script));
        assert_eq!(deliver(&server.address, "limbo", "good"), 200);
        assert_eq!(deliver(&server.address, "limbo", "bad"), 500);
        let lives = |id| process(site.read(id).trim()).is_some_and(|found| found.0 != "Z");
        wait_until("the child is gone", || !lives("bad"));
        assert!(lives("good"));
        let spared = Pid::from_raw(site.read("good").trim().parse().unwrap());
        kill_process(spared.unwrap(), Signal::KILL).unwrap();
    }
}

#[test]
fn one_providers_busy_jobs_hold_up_neither_another_nor_a_duplicate() {
    for store in ["--store memory", STORE] {
        let site = Site::new();
        let script = "case $WEBHOOK_EVENT_ID in slow*) echo started; \
                      timeout 120 sh -c 'until [ -e go ]; do sleep 0.2; done';; esac";
        let server = Server::start(&mut site.script(store, script));
        let address = &server.address;
        assert_eq!(deliver(address, "limbo", "done"), 200);
        std::thread::scope(|scope| {
            for n in 0..16 {
                scope
                    .spawn(move || assert_eq!(deliver(address, "limbo", &format!("slow{n}")), 200));
                server.hears("started");
            }
            let new = scope.spawn(|| deliver(address, "limbo", "new"));
            let answers = [
                deliver(address, "labyrinthe", "other"),
                deliver(address, "limbo", "done"),
                new.join().unwrap(),
            ];
            site.write("go", "");
            assert_eq!(answers, [200, 200, 503]);
        });
        assert_eq!(deliver(address, "limbo", "new"), 200);
    }
}

#[test]
fn one_providers_busy_jobs_hold_up_no_others_in_an_inbox() {
    let site = Site::new();
    let script = "[ $WEBHOOK_PROVIDER != limbo ] || { echo started; \
                  timeout 120 sh -c 'until [ -e go ]; do sleep 0.2; done'; }";
    let server = Server::start(&mut site.script(&format!("{INBOX} --jobs 1"), script));
    assert_eq!(deliver(&server.address, "limbo", "slow"), 200);
    server.hears("started");
    assert_eq!(deliver(&server.address, "labyrinthe", "other"), 200);
    assert_eq!(server.next_line()["id"], "other");
    site.write("go", "");
    assert_eq!(server.next_line()["id"], "slow");
}

#[test]
fn a_stop_that_signals_every_process_spends_no_attempt() {
    for (trap, programs_first) in [("", false), ("", true), ("trap 'exit 1' TERM;", false)] {
        let site = Site::new();
        let script = format!("{trap} echo started $$; sleep 90 & wait");
        let server = Server::start(&mut site.script(INBOX, &script));
        assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
        let program = server.hears("started")["started ".len()..].parse().unwrap();
        let mut all = [
            Pid::from_child(&server.child),
            Pid::from_raw(program).unwrap(),
        ];
        if programs_first {
            all.reverse();
        }
        for pid in all {
            kill_process(pid, Signal::TERM).unwrap();
        }
        assert_eq!(server.end().0, Some(0));
        let event = site.inbox("list").remove(0);
        assert_eq!(
            (&event["state"], &event["attempts"]),
            (&json!("waiting"), &json!(0))
        );
    }
}

#[test]
fn a_failure_is_stored_with_the_end_of_stderr() {
    for (flags, ending, cause) in [
        ("", "exit 3", "exit status: 3"),
        ("--timeout 5", "sleep 90", "--timeout"),
    ] {
        let site = Site::new();
        let script = format!(
            "yes ééé | head -n 5000 >&2; printf 'no such \\377\\0album' >&2; echo chatter; {ending}"
        );
        let server = Server::start(&mut site.script(&format!("{INBOX} {flags}"), &script));
        assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
        let event = site.failed_event();
        let error = event["last_error"].as_str().unwrap();
        assert!(error.contains(cause), "{error}");
        assert!(error.ends_with("ééé\nno such \u{fffd}\0album"), "{error}");
        assert_ne!(event["attempts"], 0);
    }
}

#[test]
fn data_that_does_not_fit_reaches_the_program() {
    let kinds = ["delivery.created", "balance.low", "DOCUMENT_REVIEWED"];
    for flags in [STORE, INBOX] {
        let site = Site::new();
        let server = Server::start(&mut site.script(flags, "cat > body"));
        for (provider, kind) in PROVIDERS.into_iter().zip(kinds) {
            let event = event(provider, "e1", kind, json!("odd"));
            assert_eq!(post(&server.address, provider, &event), 200);
            assert_eq!(server.next_line()["known"], false);
            assert_eq!(site.read("body"), event.to_string());
        }
    }
}

#[test]
fn a_program_inherits_neither_the_forward_secret_nor_stale_facts() {
    let site = Site::new();
    let mut listen = site.script("--store memory", "env > env");
    listen.env("LIMBO_VERIFY_FORWARD_SECRET", FORWARD_SECRET);
    listen
        .env("WEBHOOK_RECORD", "stale")
        .env("WEBHOOK_CURRENT_STATUS", "stale");
    let server = Server::start(&mut listen);
    assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
    let env = site.read("env");
    assert!(!env.contains("whsec_") && !env.contains("stale"), "{env}");
    assert!(
        env.contains("WEBHOOK_ATTEMPT=1\n") && env.contains("WEBHOOK_REPLAY=0\n"),
        "{env}"
    );
}
