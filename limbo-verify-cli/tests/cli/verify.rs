use serde_json::{Value, json};

use crate::harness::{LIMBO_SECRET, Ran, Run, cli, closed_pipe};

const BODY: &str = r#"{"id":"e1","type":"a.b","created_at":"2030-01-01T00:00:00Z"}"#;

fn sign(words: &str, body: &str) -> String {
    let signed = cli(&format!("sign {words}")).feed(body);
    assert_eq!(signed.status, Some(0), "{signed:?}");
    signed.stdout.strip_suffix('\n').unwrap().to_owned()
}

fn verify(words: &str, signature: &str, body: impl AsRef<[u8]>) -> Ran {
    cli(&format!("verify {words}"))
        .args(["--signature", signature])
        .feed(body)
}

#[test]
fn every_vector_gives_its_verdict() {
    let vectors: Value =
        serde_json::from_str(include_str!("../../../fixtures/vectors.json")).unwrap();
    let cases = vectors["cases"].as_array().unwrap();
    assert!(cases.len() > 150);
    for case in cases {
        let text = |name: &str| case[name].as_str().unwrap();
        let variable = format!("{}_WEBHOOK_SECRET", text("provider").to_uppercase());
        let secret = |place: usize| case["secrets"][place].as_str().unwrap_or_default();
        let ran = cli(&format!(
            "verify {} --now {}",
            text("provider"),
            case["now"]
        ))
        .args(["--signature", text("signature")])
        .env(&variable, secret(0))
        .env(variable + "_PREVIOUS", secret(1))
        .feed(text("body"));

        let (status, expected) = match text("expect") {
            "ok" => {
                let event: Value = serde_json::from_str(text("body")).unwrap();
                let line = json!({"ok": true, "provider": case["provider"], "id": case["id"],
                    "type": case["type"], "known": case["known"], "event": event});
                (0, line)
            }
            "challenge" => (
                0,
                json!({"ok": true, "provider": "limai", "challenge": case["challenge"]}),
            ),
            error => (
                1,
                json!({"ok": false, "error": error, "hints": hints_of(text("name"))}),
            ),
        };
        assert_eq!(ran.line(status), expected, "{}", text("name"));
    }
}

fn hints_of(vector: &str) -> &[&str] {
    match vector.split_once(": ").unwrap().1 {
        "newline added" => &["trailing_newline"],
        "t in milliseconds" | "timestamp in milliseconds" => &["milliseconds"],
        "MAC of the body alone" => &["other_provider"],
        "key without whsec_" => &["secret_prefix"],
        "key decoded from hex" => &["secret_hex_decoded"],
        _ => &[],
    }
}

#[test]
fn the_body_is_printed_on_one_line_with_exact_numbers_at_any_depth() {
    let nest = "[".repeat(100_000) + &"]".repeat(100_000);
    let start = r#"{"id":"e\n1","type":"a.b","created_at":"2030-01-01T00:00:00Z","#;
    let body =
        format!("{start}\r\n\t\"n\" : [1.10, 1e400],\"s\":\"a \\\" \\\\\", \"d\":{nest}}}\n");
    let ran = verify("limbo", &sign("limbo", &body), &body);
    let facts = r#"{"ok":true,"provider":"limbo","id":"e\n1","type":"a.b","known":false"#;
    let event = format!(r#"{start}"n":[1.10,1e400],"s":"a \" \\","d":{nest}}}"#);
    assert!(
        ran.stdout == format!("{facts},\"event\":{event}}}\n"),
        "{:.300}",
        ran.stdout
    );
}

#[test]
fn text_that_steers_a_terminal_is_escaped_and_keeps_its_meaning() {
    let id = "a\u{9b}2J\u{2028}\u{202e}";
    let body = BODY.replace("e1", id);
    let ran = verify("limbo", &sign("limbo", &body), &body);
    assert!(ran.stdout.is_ascii(), "{ran:?}");
    assert_eq!(ran.line(0)["event"]["id"], id);
}

#[test]
fn the_window_follows_its_flags_and_the_mac_is_always_checked() {
    let signature = sign("limbo --now 1000", BODY);
    for (flags, error) in [
        ("--now 1000 --tolerance 0", None),
        ("--now 1001 --tolerance 0", Some("too_old")),
        ("--now 999 --tolerance 0", Some("too_new")),
        ("--now 2000 --tolerance 1000", None),
        ("--ignore-age", None),
    ] {
        let line = verify(&format!("limbo {flags}"), &signature, BODY).line(error.is_some().into());
        assert_eq!(line["error"].as_str(), error, "{flags}");
    }
    let stale = verify("limbo", &signature, BODY).stderr;
    assert!(
        stale.contains("matches key 0") && stale.contains("--ignore-age"),
        "{stale}"
    );
    let forged = verify("limbo --ignore-age", &signature, BODY.replace("e1", "e2"));
    assert_eq!(forged.line(1)["error"], "bad_signature");
}

#[test]
fn a_signature_that_looks_like_a_flag_is_refused_like_any_other() {
    for signature in ["--help", "-h", "--ignore-age"] {
        assert_eq!(
            verify("limbo", signature, BODY).line(1)["error"],
            "malformed_signature"
        );
    }
}

#[test]
fn another_providers_secret_is_named_with_any_second_cause() {
    let body = r#"{"id":"1","event":"test.ping","timestamp":1}"#;
    let signature = sign("labyrinthe", body);
    for provider in ["limbo", "limai"] {
        let ran = verify(provider, &signature, body);
        assert_eq!(ran.line(1)["hints"], json!(["other_provider"]));
        assert!(ran.stderr.contains("LABYRINTHE_WEBHOOK_SECRET"), "{ran:?}");
        let hints = &verify(provider, &signature, format!("{body}\n")).line(1)["hints"];
        assert_eq!(*hints, json!(["trailing_newline", "other_provider"]));
    }
}

#[test]
fn a_body_past_the_limit_is_refused() {
    let at_limit = BODY.to_owned() + &" ".repeat(2 * 1024 * 1024 - BODY.len());
    let signature = sign("limbo", &at_limit);
    assert_eq!(verify("limbo", &signature, &at_limit).line(0)["id"], "e1");
    let over = at_limit + " ";
    assert_eq!(
        verify("limbo", &signature, &over).line(1)["error"],
        "body_too_large"
    );
    cli("sign limbo")
        .feed(over)
        .assert_setup_error("over the limit");
}

#[test]
fn a_secret_file_works_as_people_save_it_or_names_the_cause() {
    let (signature, folder) = (sign("limbo", BODY), tempfile::tempdir().unwrap());
    let with = |content: &[u8]| {
        std::fs::write(folder.path().join("keys"), content).unwrap();
        cli("verify limbo --secret-file keys --signature")
            .arg(&signature)
            .without_secrets()
            .current_dir(&folder)
            .feed(BODY)
    };
    let saved = format!("\u{feff}whsec_newer\r\n\r\n  {LIMBO_SECRET} \r\n\r\n");
    assert_eq!(with(saved.as_bytes()).line(0)["id"], "e1");
    let utf16: Vec<u8> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
    with(&utf16).assert_setup_error("UTF-16");
    with(b"\n").assert_setup_error("is empty");
}

#[test]
fn a_closed_pipe_is_no_panic_and_no_success() {
    let signature = sign("limbo", BODY);
    for (body, status) in [(BODY, 2), ("forged", 1)] {
        let mut command = cli("verify limbo --signature");
        command
            .arg(&signature)
            .stdout(closed_pipe())
            .stderr(closed_pipe());
        assert_eq!(command.feed(body).status, Some(status));
    }
}
