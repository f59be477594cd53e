use rustix::process::Signal;

use crate::harness::{Run, Server};
use crate::site::{INBOX, STORE, Site, deliver};

#[test]
fn with_no_program_an_inbox_is_filled_and_never_emptied() {
    let site = Site::new();
    for ids in [["e1", "e2", "e1"], ["e3", "e1", "e4"]] {
        let server = Server::start(&mut site.listen(INBOX));
        for id in ids {
            assert_eq!(deliver(&server.address, "limbo", id), 200);
        }
        server.signal(Signal::TERM);
        let (status, printed) = server.end();
        assert_eq!((status, printed.len()), (Some(0), 2));
    }
    let events = site.inbox("list");
    assert_eq!(events.len(), 4);
    assert!(
        events
            .iter()
            .all(|event| event["state"] == "waiting" && event["attempts"] == 0)
    );

    let _working = Server::start(&mut site.script(INBOX, "echo ran >> runs"));
    site.wait_until_all_are_done();
    assert_eq!(site.read("runs"), "ran\n".repeat(4));
}

#[test]
fn with_no_program_a_durable_store_is_refused_untouched() {
    let site = Site::new();
    site.listen(STORE)
        .run()
        .assert_setup_error("--store memory");
    let mut from_variable = site.listen("--name t");
    from_variable.env("LIMBO_VERIFY_STORE", "sqlite:events.db");
    from_variable.run().assert_setup_error("--inbox");
    assert!(!site.path("events.db").exists());
}
