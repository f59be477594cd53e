use crate::harness::{Run, cli, closed_pipe, dead_port};

#[test]
fn a_missing_secret_or_file_is_one_line_and_status_2() {
    let (_port, url) = dead_port();
    let send = format!("send limbo webhook.test --to {url}");
    let check = format!("check limbo --to {url}");
    let listen = "listen --addr 127.0.0.1:0";
    for words in [
        "verify limbo --signature x",
        "sign limbo",
        listen,
        &send,
        &check,
    ] {
        let ran = cli(words).without_secrets().run();
        ran.assert_setup_error("LIMBO_WEBHOOK_SECRET");
        let ran = cli(words).env("LIMBO_WEBHOOK_SECRET", "").run();
        ran.assert_setup_error("LIMBO_WEBHOOK_SECRET is empty");
        let ran = cli(words)
            .without_secrets()
            .args(["--secret-file", "absent"])
            .run();
        ran.assert_setup_error("\"absent\"");
    }
    let send = format!("send limbo --to {url} --body");
    for words in ["verify limbo --signature x", "sign limbo", &send] {
        cli(words)
            .arg("absent")
            .run()
            .assert_setup_error("\"absent\"");
    }
}

#[test]
fn a_port_that_is_taken_or_not_given_is_one_line_and_status_2() {
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for command in ["listen", "sandbox"] {
        for address in [&*taken.local_addr().unwrap().to_string(), "127.0.0.1"] {
            let ran = cli(&format!("{command} --addr {address}")).run();
            ran.assert_setup_error("cannot listen on");
        }
    }
}

#[test]
fn each_commands_help_has_an_example() {
    for command in [
        "verify",
        "sign",
        "send",
        "listen",
        "check",
        "inbox",
        "sandbox",
        "completions",
    ] {
        let help = cli(&format!("{command} --help")).run().stdout;
        let (_, examples) = help.split_once("\nExample").expect(command);
        assert!(
            examples.contains(&format!("limbo-verify {command}")),
            "{help}"
        );
    }
}

#[test]
fn completions_know_the_flags_and_survive_a_closed_pipe() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = cli(&format!("completions {shell}")).run().stdout;
        assert!(script.contains("ignore-age"), "{shell}");
    }
    let ran = cli("completions bash").stdout(closed_pipe()).run();
    assert_eq!((ran.status, &*ran.stderr), (Some(2), ""));
}
