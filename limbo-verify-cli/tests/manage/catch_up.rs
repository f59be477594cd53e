use limbo_verify::{LimAi, Limbo};
use limbo_verify_sender::sandbox::Fault;
use serde_json::json;

use crate::harness::Run;
use crate::stage::{LIMAI_KIND, LIMBO_KIND, Stage};

#[test]
fn limbos_missed_events_are_listed_then_delivered_oldest_first_and_once() {
    let stage = Stage::new();
    let id = stage.create("limbo", "undeployed");
    let sent = stage.emit::<Limbo>(LIMBO_KIND, 12, 6 * 24);
    let catch_up = |flags: &str| {
        stage
            .cli(&format!("catch-up limbo --endpoint {id} {flags}"))
            .run()
    };
    let to = format!(
        "--to {} --secret-file undeployed",
        stage.listener.url("limbo")
    );

    let dry = catch_up("--since 2020-01-01 --dry-run --re-enable");
    let mut lines = dry.lines(0);
    let summary = lines.pop().unwrap();
    assert!(
        lines
            .iter()
            .map(|line| line["id"].as_str().unwrap())
            .eq(&sent)
    );
    assert_eq!(
        [0, 1, 2].map(|n| &summary["gaps"][n]["gap"]),
        ["expired", "not_registered", "disabled"]
    );
    for words in [
        "30 days",
        "in no history",
        "still disabled: add --re-enable",
    ] {
        assert!(dry.stderr.contains(words), "{dry:?}");
    }

    let refused = catch_up(&format!("--since 1h {to}")).lines(1);
    assert_eq!(
        (&refused[0]["code"], &refused[5]["not_tried"]),
        (&json!("bad_signature"), &json!(7))
    );

    stage.replace_keys(&stage.read("undeployed"));
    assert_eq!(
        catch_up(&format!("--since 1h {to} --re-enable")).line(0)["acknowledged"],
        12
    );
    assert_eq!(stage.handled(12), sent);
    let second = catch_up(&format!("--since 1h {to}")).line(0);
    assert_eq!(second["ok"], true);
    assert_eq!(second["gaps"][1]["gap"], "probably_disabled");
    let live = stage.emit::<Limbo>(LIMBO_KIND, 1, 0);
    assert_eq!(stage.handled(1), live);
}

#[test]
fn limais_failures_are_tried_with_one_then_requeued_and_the_gone_ones_named() {
    let stage = Stage::new();
    let id = stage.set_up("limai");
    let keys = stage.read("keys");
    stage.replace_keys("not_the_endpoints_secret\n");
    let gone = stage.emit::<LimAi>(LIMAI_KIND, 1, 8 * 24);
    let mut sent = stage.emit::<LimAi>(LIMAI_KIND, 4, 1);
    let catch_up = |flags: &str| {
        stage
            .cli(&format!("catch-up limai --endpoint {id} {flags}"))
            .run()
    };

    assert_eq!(
        catch_up("--dry-run").lines(0)[5],
        json!({ "dry_run": true, "missed": 5, "delivering": true, "gaps": [] })
    );
    // It reads the webhook and two lists before it asks for a retry.
    stage.sandbox.inject(Fault::status(500).after(3));
    let no_queue = catch_up("--since 4d").line(1);
    assert_eq!([&no_queue["not_tried"], &no_queue["unfinished"]], [5, 0]);
    assert_eq!(no_queue["gaps"][0]["gap"], "not_registered");
    let early = catch_up("").lines(1);
    assert_eq!(
        (&early[0]["code"], &early[1]["not_tried"]),
        (&json!("failed_again"), &json!(4))
    );

    stage.replace_keys(&keys);
    let lines = catch_up("").lines(1);
    assert_eq!(
        (&lines[0]["id"], &lines[0]["code"]),
        (&json!(gone[0]), &json!("payload_gone"))
    );
    assert_eq!(lines[1]["acknowledged"], 4);
    let mut handled = stage.handled(4);
    handled.sort();
    sent.sort();
    assert_eq!(handled, sent);
}

#[test]
fn since_takes_a_time_a_date_or_an_age_and_names_what_it_cannot_read() {
    let stage = Stage::new();
    let id = stage.create("limbo", "undeployed");
    stage.emit::<Limbo>(LIMBO_KIND, 1, 0);
    let dry_run = |since: &str| {
        let mut command = stage.cli(&format!("catch-up limbo --endpoint {id} --dry-run"));
        command.args(["--since", since]).run()
    };
    for since in [
        "2020-01-01T00:00:00Z",
        "2020-01-01 01:00:00+01:00",
        " 2020-01-01 ",
        "3d",
        "2 weeks",
        "90m",
    ] {
        assert_eq!(dry_run(since).lines(0)[1]["missed"], 1, "{since}");
    }
    for since in ["2020-01-01T00:00:00", "1900000000", "last week"] {
        let ran = dry_run(since);
        assert!(
            ran.status == Some(2) && ran.stderr.contains("with its offset"),
            "{ran:?}"
        );
    }
    dry_run("9000-01-01").assert_setup_error("in the future");
}
