//! The `inbox` command on a service's history, in both databases.

mod db;

use std::io::{BufRead, BufReader};
use std::time::Duration;

use futures_util::future::join_all;
use limbo_verify::receiver::{Inbox, Put};
use limbo_verify_sender::Sample;
use limbo_verify_store::{Action, Filter, SqlInbox};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use self::db::{Db, HOUR, PHONE, assert_says, column, event, message, put, work};
use crate::harness::{Run, closed_pipe};

macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn sqlite() {
                super::$test(super::Db::sqlite()).await;
            }

            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs a server: run scripts/test"]
            async fn postgres() {
                super::$test(super::Db::postgres().await).await;
            }
        }
    )+};
}

on_both!(
    each_filter_finds_its_events,
    an_unused_name_an_unknown_id_and_a_lost_body_are_told_apart,
    a_replay_runs_what_it_can_and_reports_the_rest,
    erasing_removes_the_text_and_keeps_the_id,
    text_is_found_however_json_spells_it,
    a_slip_gets_a_hint,
    a_dropped_body_stays_only_if_the_service_keeps_bodies,
    a_stopped_run_says_how_to_go_on,
    reading_older_tables_gives_the_same_and_does_not_migrate_them,
);
#[cfg(target_os = "linux")]
on_both!(
    a_terminal_gets_tables_and_no_stored_control_code,
    tables_fit_the_terminal
);

async fn each_filter_finds_its_events(db: Db) {
    db.with_history().await;
    let last = db.run("show 4").line(0)["received_at"].clone();
    let last = last.as_str().unwrap();
    for (filters, expected) in [
        ("", &[3, 4][..]),
        ("--state ALL", &[1, 2, 3, 4]),
        ("--state done", &[1, 2]),
        ("--state parked", &[3]),
        ("--state dropped", &[]),
        ("--id again", &[2]),
        ("--id waits", &[4]),
        ("--record message:m1", &[1, 2]),
        ("--type balance.low", &[4]),
        ("--tenant acme", &[4]),
        ("--provider Labyrinthe", &[3, 4]),
        ("--provider limbo", &[]),
        ("--state all --since 1h", &[1, 2, 3, 4]),
        (&format!("--state all --since {last}"), &[4]),
        (&format!("--state all --until {last}"), &[1, 2, 3]),
        (&format!("--state all --containing {PHONE}"), &[1, 3]),
        ("--state all --containing %_'", &[2]),
    ] {
        assert_eq!(
            db.numbers(&format!("list {filters}")),
            expected,
            "{filters}"
        );
    }
    db.run("list --provider limbi")
        .assert_setup_error("this inbox has labyrinthe");
    db.run("list --since 1h --until 2h")
        .assert_setup_error("must come before");

    let status = db.run("status").line(0);
    let counts = ["waiting", "running", "parked", "done"].map(|state| status[state].clone());
    assert_eq!(counts, [1, 0, 1, 2]);
    assert_eq!(status["last_received_at"], last);
    assert!(status["oldest_waiting_secs"].is_u64(), "{status}");
    assert_eq!(
        db.numbers("requeue --state parked --type message.status_changed"),
        [3]
    );
    assert_eq!(db.numbers("list --state waiting"), [3, 4]);
}

async fn an_unused_name_an_unknown_id_and_a_lost_body_are_told_apart(db: Db) {
    // Had one of these made the file or tables, the next would complain of the name.
    for words in [
        "status",
        "list",
        "show 1",
        "replay --id x --dry-run",
        "list",
    ] {
        let ran = db.run(words);
        assert_says(&ran, 2, "cannot use the store");
    }
    assert_eq!(db.folder.path().read_dir().unwrap().count(), 0);

    let inbox = db.inbox().await.keep_bodies(Duration::ZERO);
    db.run("list").assert_setup_error("never been used");
    put(&inbox, message("sent", "m1", PHONE)).await;
    work(&inbox).await;
    assert_says(&db.run("show --id other"), 1, "never arrived");
    assert_says(&db.run("list --id other"), 0, "never arrived");
    assert_says(&db.run("replay --id other"), 1, "never arrived");
    assert_says(
        &db.run("list --id sent --state parked"),
        0,
        "event 1 is done",
    );
    assert_says(&db.run("show 2"), 1, "no event has the number 2");
    assert_says(&db.run("show 1 --raw"), 1, "not kept");
    let shown = db.run("show --id sent");
    assert_says(&shown, 0, "not kept");
    assert_eq!(shown.line(0)["event"], Value::Null);
    assert!(
        db.run("replay 1").line(1)["reason"]
            .as_str()
            .unwrap()
            .contains("not kept")
    );
}

async fn a_replay_runs_what_it_can_and_reports_the_rest(db: Db) {
    let inbox = db.with_history().await;
    for action in ["replay", "erase", "drop", "requeue"] {
        for rest in ["", "--dry-run", "--state all", "--after 1"] {
            db.run(&format!("{action} {rest}"))
                .assert_setup_error("say which events");
        }
        assert_says(
            &db.run(&format!("{action} --containing=")),
            2,
            "--containing",
        );
    }
    let replay = "replay --type message.status_changed";
    let dry = db.run(&format!("{replay} --dry-run")).lines(1);
    assert_eq!(column(&dry, "ok"), [true, true, false]);
    assert_eq!(db.numbers("list --state done"), [1, 2]);

    let ran = db.run(replay);
    assert_says(&ran, 1, "2 replayed, and 1 could not be");
    assert_eq!(
        ran.lines(1)[2]["reason"],
        "it is parked: `requeue` runs it again"
    );
    let expected = [("again".into(), 1), ("sent".into(), 1), ("waits".into(), 0)];
    assert_eq!(work(&inbox).await, expected);
    assert_eq!(db.numbers("replay 4 2 1 2 4 --after 4"), [2, 1]);
}

async fn erasing_removes_the_text_and_keeps_the_id(db: Db) {
    let inbox = db.with_history().await;
    let erase = format!("erase --containing {PHONE}");
    assert_eq!(column(&db.run(&erase).lines(1), "ok"), [true, false]);
    assert_says(&db.run("show 1"), 0, "erased");
    assert_eq!(db.numbers(&format!("drop --containing {PHONE}")), [3]);
    assert_eq!(db.numbers(&erase), [3]);
    assert_eq!(db.run("show 3").line(0)["last_error"], Value::Null);
    assert!(
        db.numbers(&format!("list --state all --containing {PHONE}"))
            .is_empty()
    );
    assert_eq!(db.run("show 2").line(0)["event"]["id"], "again");
    assert_eq!(
        put(&inbox, message("sent", "m1", PHONE)).await,
        Put::Duplicate
    );
}

async fn text_is_found_however_json_spells_it(db: Db) {
    let inbox = db.inbox().await;
    let cases = [
        ("Señor", &["Señor", r"Se\u00f1or", r"Se\u00F1or"][..]),
        ("a/ñ", &["a/ñ", r"a\/ñ", r"a\/\u00f1"]),
        ("\"Al\"", &[r#"\"Al\""#, r"\u0022Al\u0022"]),
        ("+223", &["+223", r"\u002B223", r"\u002b223"]),
        ("O'N&é", &[r"O'N\u0026é", r"O\u0027N\u0026\u00E9"]),
        ("🎵\\\n", &[r"\ud83c\udfb5\\\n"]),
    ];
    for spelling in cases.iter().flat_map(|(_, spellings)| *spellings) {
        let mut event = message(spelling, "m1", "");
        event.body = format!(r#"{{"name":"{spelling}"}}"#).into();
        put(&inbox, event).await;
    }
    db.numbers("drop --since 1h");
    for (text, spellings) in cases {
        let erased = db.command("erase --containing").arg(text).run();
        assert_eq!(column(&erased.lines(0), "id"), spellings);
    }
    for action in ["erase", "replay"] {
        let blank = db.command(action).args(["--containing", " "]).run();
        assert_says(&blank, 2, "blank");
    }
    let mut blank = Filter::all();
    blank.containing = Some(" ".into());
    assert!(inbox.apply(Action::Erase, &blank).is_err());
}

async fn a_slip_gets_a_hint(db: Db) {
    db.with_history().await;
    for (words, status, hint) in [
        ("erase --containing nobody", 0, "is literal"),
        ("erase --containing +1555", 0, "without the +"),
        ("list --id msg_1", 0, "webhook-event-id"),
        ("list --record 48213", 0, "album:123"),
        ("list --record Album:7", 0, "album:123"),
        ("show abc", 2, "with --id"),
    ] {
        assert_says(&db.run(words), status, hint);
    }
    assert!(!db.run("--help").stdout.contains("redis"));
}

async fn a_dropped_body_stays_only_if_the_service_keeps_bodies(db: Db) {
    for (id, kept, expected) in [
        ("park-1", Some(Duration::ZERO), "not_kept"),
        ("park-2", None, "kept"),
        ("park-3", Some(HOUR), "kept"),
    ] {
        let inbox = kept
            .into_iter()
            .fold(db.inbox().await, SqlInbox::keep_bodies);
        put(&inbox, message(id, id, PHONE)).await;
        work(&inbox).await;
        // A receiver in another process, with no setting of its own, changes nothing.
        db.inbox().await.expect("labyrinthe").await.unwrap();
        db.run(&format!("drop --id {id}")).line(0);
        let shown = db.run(&format!("show --id {id}")).line(0);
        assert_eq!(
            [&shown["state"], &shown["body_state"]],
            ["dropped", expected]
        );
        assert_eq!(shown["last_error"].is_null(), expected == "not_kept");
    }
}

async fn a_stopped_run_says_how_to_go_on(db: Db) {
    // With ids this long a page overfills a pipe, so the command waits for its reader.
    let (inbox, sample) = (db.inbox().await, Sample::new("balance.low"));
    join_all((0..1600).map(|n| put(&inbox, event(sample.clone(), &format!("{n:0300}"))))).await;
    assert_eq!(db.numbers("drop --since 1h").len(), 1600);
    let go_on = |words: &str| {
        let (_, after) = words.split_once("--after ").expect(words);
        format!(
            "replay --since 1h --after {}",
            after.lines().next().unwrap()
        )
    };

    let mut child = db.command("replay --since 1h").spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut stderr = BufReader::new(child.stderr.take().unwrap()).lines();
    stdout.next().unwrap().unwrap();
    kill_process(Pid::from_child(&child), Signal::INT).unwrap();
    assert!(stderr.next().unwrap().unwrap().contains("stopping"));
    assert_eq!(
        (1 + stdout.count(), child.wait().unwrap().code()),
        (500, Some(1))
    );
    assert_eq!(db.numbers("list").len(), 500);

    let rest = go_on(&stderr.next().unwrap().unwrap());
    let unread = db.command(&rest).stdout(closed_pipe()).run();
    assert_eq!(db.numbers(&go_on(&unread.stderr)).len(), 600);
    assert_eq!(
        column(&db.run("list").lines(0), "replays"),
        vec![json!(1); 1600]
    );
}

async fn reading_older_tables_gives_the_same_and_does_not_migrate_them(db: Db) {
    let dumps = concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/format-1");
    for part in ["", "-now"] {
        let sql = std::fs::read_to_string(format!("{dumps}/{}{part}.sql", db.kind()));
        db.execute(&sql.unwrap()).await.unwrap();
    }
    let read = || {
        let commands = [
            "status",
            "list",
            "list --state parked",
            "list --state running",
            "list --state all --since 1d --containing album",
            "show --id limai-parked",
            "show 1",
            "erase --provider limbo --state done --dry-run",
        ];
        let mut lines = commands.map(|words| db.run(words).lines(0));
        lines[0]
            .iter_mut()
            .for_each(|status| status["oldest_waiting_secs"] = Value::Null);
        lines
    };
    let before = read();
    assert_eq!(before.each_ref().map(Vec::len)[..4], [3, 19, 3, 3]);
    let reader = SqlInbox::open_read_only(&db.url, "label").await.unwrap();
    assert!(
        reader
            .requeue(3)
            .await
            .unwrap_err()
            .to_string()
            .contains("only to be read")
    );
    for (words, status) in [
        ("drop --type none", 0),
        ("requeue --id none", 1),
        ("drop 9999", 1),
        ("replay 3", 1),
        ("erase --containing nobody", 0),
    ] {
        assert_eq!(db.run(words).status, Some(status), "{words}");
        assert!(reader.needs_migration().await.unwrap(), "{words}");
    }
    let mistyped = crate::harness::cli("inbox drop 3 --name lable --store")
        .arg(&db.url)
        .run();
    mistyped.assert_setup_error("never been used");
    assert!(reader.needs_migration().await.unwrap());

    let erased = db.run("erase 1");
    assert_says(&erased, 0, "migrated the tables");
    assert!(!reader.needs_migration().await.unwrap());
    assert_eq!(read()[..5], before[..5]);
    assert!(!db.run("erase 1").stderr.contains("migrated"));
    // The version that wrote them kept no bodies.
    assert_eq!(db.numbers("drop 3"), [3]);
    assert_eq!(db.run("show 3").line(0)["body_state"], "not_kept");
}

#[cfg(target_os = "linux")]
async fn a_terminal_gets_tables_and_no_stored_control_code(db: Db) {
    const STEERING: &str = "\u{1b}\u{7}\u{7f}\u{9b}\u{61c}\u{200f}\u{202e}\u{2066}";
    let (inbox, id) = (db.inbox().await, format!("park{STEERING}"));
    put(&inbox, message(&id, STEERING, STEERING)).await;
    work(&inbox).await;
    assert_eq!(db.run("show 1").line(0)["event"]["id"], id);

    for (words, expected) in [
        (
            "status",
            "PROVIDER    WAITING  RUNNING  PARKED  DONE  DROPPED  LAST RECEIVED\r\n",
        ),
        ("list", "\n1       parked  20"),
        ("show 1", r"\u009b\u061c"),
        ("show 1 --raw", r"\u009b\u061c"),
        ("requeue 1", r"\u009b\u061c"),
    ] {
        let shown = on_terminal(&db, 80, words);
        assert!(shown.stdout.contains(expected), "{shown:?}");
        assert!(
            !shown.stdout.contains(|c| STEERING.contains(c)),
            "{shown:?}"
        );
    }
}

#[cfg(target_os = "linux")]
async fn tables_fit_the_terminal(db: Db) {
    let inbox = db.with_history().await;
    put(&inbox, message(&"long".repeat(20), "m1", PHONE)).await;
    for width in [80, 100] {
        for (words, heading) in [
            ("status", "OLDEST WAIT"),
            ("list --state all", "LAST ERROR"),
            ("list --record message:m1", "STATUS"),
        ] {
            let shown = on_terminal(&db, width, words).stdout;
            let fits = shown.lines().all(|line| line.chars().count() <= width);
            assert!(fits && shown.contains(heading), "{shown}");
        }
    }
}

#[cfg(target_os = "linux")]
fn on_terminal(db: &Db, width: usize, words: &str) -> crate::harness::Ran {
    // The spinner has control codes of its own, so stderr is left out.
    let line = format!("stty rows 24 cols {width}; \"$CLI\" inbox --name label {words} 2>&-");
    crate::harness::with_secrets("script")
        .args(["-qec", &line, "/dev/null"])
        .env("CLI", env!("CARGO_BIN_EXE_limbo-verify"))
        .env("LIMBO_VERIFY_STORE", &db.url)
        .run()
}
