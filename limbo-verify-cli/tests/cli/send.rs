use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::post;
use serde_json::json;

use crate::harness::{Run, Server, cli, dead_port, serve};

fn watcher() -> Server {
    Server::start(&mut cli("listen --addr 127.0.0.1:0"))
}

#[test]
fn a_wrong_or_missing_type_lists_the_right_ones() {
    let (_port, url) = dead_port();
    for kind in ["balance.lo", ""] {
        let ran = cli(&format!("send labyrinthe {kind} --to {url}")).run();
        ran.assert_setup_error("campaign.completed, balance.low");
    }
}

#[test]
fn a_changed_sample_arrives_and_its_copies_do_not() {
    let server = watcher();
    for (flags, copies) in [("--duplicate", 2), ("--race 20", 20), ("", 1)] {
        let words = format!("labyrinthe BALANCE.LOW --set data.balance=-3 {flags}");
        let attempts = server.send(&words).run().lines(0);
        assert_eq!(attempts.len(), copies);
        let handled = server.next_line();
        assert_eq!(handled["id"], attempts[0]["id"]);
        assert_eq!(handled["event"]["data"]["balance"], -3);
    }
}

#[test]
fn a_refused_or_failed_delivery_is_status_1() {
    let server = watcher();
    for (flags, error) in [("--tamper", "bad_signature"), ("--backdate 600", "too_old")] {
        let attempt = server
            .send(&format!("limbo webhook.test {flags}"))
            .run()
            .line(1);
        assert_eq!(
            [&attempt["status"], &attempt["error"]],
            [&json!(400), &json!(error)]
        );
    }
    let (_port, url) = dead_port();
    let attempt = cli(&format!("send limbo webhook.test --to {url}"))
        .run()
        .line(1);
    assert!(attempt["error"].as_str().unwrap().contains("connection"));
}

#[test]
fn a_challenge_must_be_echoed() {
    assert_eq!(
        watcher().send("limai VERIFICATION").run().line(0)["status"],
        200
    );
    let url = serve(Router::new().route("/", post("thanks")));
    let ran = cli(&format!("send limai VERIFICATION --to {url}")).run();
    assert_eq!(ran.line(1)["answer"], "thanks");
}

#[test]
fn each_retry_is_shown_with_its_wait() {
    let calls = Arc::new(AtomicUsize::new(0));
    let flaky = move || async move {
        match calls.fetch_add(1, Ordering::SeqCst) {
            0 | 1 => StatusCode::BAD_GATEWAY,
            _ => StatusCode::OK,
        }
    };
    let url = serve(Router::new().route("/", post(flaky)));
    let ran = cli(&format!(
        "send labyrinthe test.ping --retry --speed 9000 --to {url}"
    ))
    .run();
    let seen = |line: serde_json::Value| json!([line["status"], line["waited_secs"]]);
    let seen: Vec<_> = ran.lines(0).into_iter().map(seen).collect();
    assert_eq!(json!(seen), json!([[502, 0], [502, 30], [200, 120]]));
}

#[test]
fn a_saved_body_is_delivered_or_its_fault_is_named() {
    let server = watcher();
    let saved = "\r\n{\r\n \"id\": \"7\", \"event\": \"test.ping\", \"timestamp\": 1\r\n} \r\n\r\n";
    let send = |flags: &str, body: &[u8]| {
        server
            .send(&format!("labyrinthe --body - {flags}"))
            .feed(body)
    };
    assert_eq!(send("", saved.as_bytes()).line(0)["id"], "7");
    assert_eq!(
        send("--verbatim", saved.as_bytes()).line(1)["error"],
        "too_old"
    );

    let marked = format!("\u{feff}{saved}");
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (body, cause) in [
        (marked.clone().into_bytes(), "byte-order mark"),
        (utf16(&marked), "UTF-16"),
        (utf16(saved), "UTF-16"),
        (b"{\"id\":\"caf\xe9\"}".to_vec(), "not UTF-8"),
        (b"{\"id\":\"7\",}".to_vec(), "not an event"),
    ] {
        let ran = send("", &body);
        assert_eq!(ran.line(1)["error"], "bad_payload");
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn a_mistyped_field_is_named_and_sent_only_by_add() {
    let server = watcher();
    let send = |flag: &str| {
        server
            .send(&format!("labyrinthe balance.low {flag} data.balanse=1"))
            .run()
    };
    send("--set").assert_setup_error(r#"did you mean "data.balance"?"#);
    send("--add").line(0);
    assert_eq!(server.next_line()["event"]["data"]["balanse"], 1);
}
