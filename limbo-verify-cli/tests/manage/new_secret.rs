//! A secret that is shown once is never lost.

use std::sync::{Arc, Mutex};

use axum::routing::{get, post};
use limbo_verify_sender::sandbox::Fault;
use tempfile::TempDir;

use crate::harness::{Run, closed_pipe, serve};
use crate::stage::{Stage, manage};

#[test]
fn nothing_is_rotated_unless_the_secret_has_somewhere_to_go() {
    let stage = Stage::new();
    let id = stage.set_up("limai");
    let rotate = |flags: &str| stage.cli(&format!("endpoints limai rotate {id} {flags}"));
    std::fs::write(stage.folder.path().join("other"), "not-the-receivers\n").unwrap();
    for (ran, status, words) in [
        (rotate("").run(), 2, "--key-file"),
        (rotate("--key-file absent").run(), 2, "\"absent\""),
        (
            rotate("--key-file keys --replica nowhere").run(),
            2,
            "the receiver's URL",
        ),
        (
            rotate("--print-secret").stdout(closed_pipe()).run(),
            2,
            "stdout is closed",
        ),
        (
            rotate("--print-secret")
                .stdout(std::process::Stdio::null())
                .run(),
            2,
            "goes nowhere",
        ),
        (rotate("--key-file other").run(), 1, "nothing was rotated"),
    ] {
        assert!(
            ran.status == Some(status) && ran.stderr.contains(words),
            "{ran:?}"
        );
    }
    let webhook = stage
        .cli(&format!("endpoints limai get {id}"))
        .run()
        .line(0);
    assert_eq!(webhook["isVerified"], true);
}

#[test]
fn nothing_is_rotated_through_a_key_file_whose_changes_the_receiver_does_not_see() {
    for provider in ["limbo", "limai"] {
        let stage = Stage::new();
        let id = stage.set_up(provider);
        // The receiver is left with the inode, as by a mount of the file alone.
        let path = |name| stage.folder.path().join(name);
        std::fs::hard_link(path("keys"), path("on-the-host")).unwrap();
        let calls = stage.sandbox.calls();
        let rotate = format!("endpoints {provider} rotate {id} --key-file on-the-host --wait 2");
        let ran = stage.cli(&rotate).run();
        for words in ["nothing was rotated", "mount its folder"] {
            assert!(
                ran.lines(1).is_empty() && ran.stderr.contains(words),
                "{ran:?}"
            );
        }
        assert_eq!(stage.read("on-the-host"), stage.read("keys"));
        let reads = if provider == "limbo" { 1 } else { 2 };
        assert_eq!(stage.sandbox.calls(), calls + reads);
    }
}

#[test]
fn a_rotation_to_a_key_file_ends_even_if_stdout_is_closed() {
    let stage = Stage::new();
    let id = stage.set_up("limai");
    let mut rotate = stage.cli(&format!(
        "endpoints limai rotate {id} --key-file keys --probes 1"
    ));
    assert!(
        rotate
            .stdout(closed_pipe())
            .run()
            .stderr
            .contains("Verified.")
    );
    assert_eq!(stage.read("keys").lines().count(), 3);
}

#[test]
fn an_answer_that_is_lost_says_to_rotate_again() {
    let stage = Stage::new();
    let id = stage.create("limbo", "keys");
    stage.sandbox.inject(Fault::cut_off().after(1));
    let ran = stage
        .cli(&format!("endpoints limbo rotate {id} --print-secret"))
        .run();
    assert!(
        ran.status == Some(1) && ran.stderr.contains("rotate again"),
        "{ran:?}"
    );
}

/// A LimAI that runs `meanwhile` as it rotates, and answers with a secret and little else.
fn limai(meanwhile: impl Fn() + Clone + Send + Sync + 'static) -> String {
    let webhook = async || r#"{"id":"w","isActive":true,"isVerified":false}"#;
    let rotate = move || {
        meanwhile();
        std::future::ready(r#"{"secretKey":"5ec2e7"}"#)
    };
    let routes = axum::Router::new()
        .route("/projects/{project}/webhooks/w", get(webhook))
        .route("/projects/{project}/webhooks/w/rotate-secret", post(rotate));
    serve(routes)
}

#[track_caller]
fn assert_rescued(ran: &crate::harness::Ran, folder: &TempDir) {
    let file = std::fs::read_dir(folder).unwrap().next().unwrap().unwrap();
    assert_eq!(std::fs::read_to_string(file.path()).unwrap(), "5ec2e7\n");
    let named = ran.stderr.contains(file.file_name().to_str().unwrap());
    assert!(
        ran.status == Some(1) && named && !ran.stderr.contains("5ec2e7"),
        "{ran:?}"
    );
}

#[test]
fn a_secret_is_printed_when_the_rest_of_its_answer_cannot_be_read() {
    let (url, folder) = (limai(|| ()), tempfile::tempdir().unwrap());
    let ran = manage(
        "endpoints limai rotate w --print-secret",
        &url,
        "t",
        &folder,
    )
    .run();
    assert_eq!(ran.line(0)["secret"], "5ec2e7");
}

#[test]
fn a_secret_is_rescued_when_the_key_file_goes_after_the_check() {
    let folder = tempfile::tempdir().unwrap();
    let mount = folder.path().join("mount");
    std::fs::create_dir(&mount).unwrap();
    std::fs::write(mount.join("keys"), "old\n").unwrap();
    let url = limai(move || std::fs::remove_dir_all(&mount).unwrap());
    let words = "endpoints limai rotate w --key-file mount/keys --no-wait";
    assert_rescued(&manage(words, &url, "t", &folder).run(), &folder);
}

#[test]
fn a_secret_is_rescued_when_the_pipe_closes_after_the_check() {
    let (folder, (reader, writer)) = (tempfile::tempdir().unwrap(), std::io::pipe().unwrap());
    let reader = Arc::new(Mutex::new(Some(reader)));
    let url = limai(move || drop(reader.lock().unwrap().take()));
    let mut rotate = manage(
        "endpoints limai rotate w --print-secret",
        &url,
        "t",
        &folder,
    );
    assert_rescued(&rotate.stdout(writer).run(), &folder);
}
