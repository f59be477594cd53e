use serde_json::json;

use crate::harness::{Run, Server};
use crate::site::{INBOX, STORE, Site, deliver, event, post};

#[test]
fn a_program_is_told_the_current_status_whatever_the_order() {
    let site = Site::new();
    let script = r#"echo "$WEBHOOK_RECORD $WEBHOOK_CURRENT_STATUS $WEBHOOK_REPLAY" >> runs"#;
    let server = Server::start(&mut site.script(INBOX, script));
    for status in ["delivered", "sent"] {
        let data = json!({"message_id": "$(touch x)", "recipient": "1", "status": status});
        let event = event("labyrinthe", status, "message.status_changed", data);
        assert_eq!(post(&server.address, "labyrinthe", &event), 200);
        site.wait_until_all_are_done();
    }
    site.replay("sent");
    site.wait_until_all_are_done();
    let runs = [0, 0, 1].map(|replay| format!("message:$(touch x) delivered {replay}\n"));
    assert_eq!(site.read("runs"), runs.concat());
}

#[test]
fn bodies_are_kept_for_as_long_as_asked() {
    for (flag, kept) in [
        ("", true),
        ("--keep-bodies 36h", true),
        ("--keep-bodies 0", false),
    ] {
        let site = Site::new();
        let server = Server::start(&mut site.script(&format!("{INBOX} {flag}"), "true"));
        assert_eq!(deliver(&server.address, "limbo", "e1"), 200);
        site.wait_until_all_are_done();
        let shown = site.with_inbox(async |inbox| inbox.show(1).await);
        assert_eq!(!shown.unwrap().unwrap().1.is_empty(), kept, "{flag}");
    }
    for (store, time) in [(INBOX, "7"), (INBOX, "-1d"), (INBOX, "soon"), (STORE, "1d")] {
        let site = Site::new();
        let ran = site
            .script(&format!("{store} --keep-bodies={time}"), "true")
            .run();
        assert!(
            ran.status == Some(2) && ran.stderr.contains("--keep-bodies"),
            "{ran:?}"
        );
    }
}
