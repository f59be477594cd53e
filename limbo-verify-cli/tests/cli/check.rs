use std::process::Command;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use limbo_verify::{Labyrinthe, LimAi, Limbo, Provider, Secret, Timestamp, Verifier};
use serde_json::{Value, json};

use crate::harness::{PROVIDERS, Run, Server, cli, dead_port, serve, with_secrets};

const SECRET: &str = "shared-for-tests";

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    SkipsMac,
    SkipsMacIfAbsent,
    ComparesPrefixes,
    SkipsClock,
    RefusesUnknown,
    EchoesAnyChallenge,
    IgnoresChallenge,
    Reformats,
    Stalls,
    /// No fault by LimAI's documentation, which is all that it takes.
    Strict,
}

async fn receive<P: Provider>(
    fault: Fault,
    headers: HeaderMap,
    mut body: Bytes,
) -> Result<String, StatusCode> {
    let secret = Secret::new(SECRET).unwrap();
    let mut verifier = Verifier::<P>::new(secret.clone());
    let mut signature = P::find_signature(&headers);
    let json: Value = serde_json::from_slice(&body).unwrap();
    let resign = |time| limbo_verify::sign::<P>(&body, &secret, time);
    let now = Timestamp::now().as_second();
    match (fault, json["challenge"].as_str()) {
        (Fault::SkipsMac, _) => {
            let claimed = signature
                .strip_prefix("t=")
                .and_then(|rest| rest.split(',').next());
            signature = resign(claimed.map_or(now, |time| time.parse().unwrap()));
        }
        (Fault::SkipsMacIfAbsent, _) if signature.is_empty() => signature = resign(now),
        (Fault::ComparesPrefixes, _) if !signature.is_empty() => {
            let mut whole = (now - 60..=now).map(resign);
            signature = whole
                .find(|whole| whole.starts_with(&signature))
                .unwrap_or(signature);
        }
        (Fault::SkipsClock, _) => verifier = verifier.max_age(Duration::MAX),
        (Fault::EchoesAnyChallenge, Some(value)) => return Ok(value.to_owned()),
        (Fault::Reformats, _) => {
            body = body.iter().copied().filter(|&byte| byte != b'\n').collect()
        }
        (Fault::Strict, None) if !is_as_limai_documents(&json) => {
            return Err(StatusCode::UNPROCESSABLE_ENTITY);
        }
        (Fault::Strict, _) => verifier = verifier.max_age(Duration::MAX),
        (Fault::Stalls, _) => std::future::pending().await,
        _ => {}
    }
    let verified = verifier.verify(&body, &signature);
    let verified = verified.map_err(|_| StatusCode::UNAUTHORIZED)?;
    match verified.challenge() {
        Some(value) if fault != Fault::IgnoresChallenge => Ok(value.to_owned()),
        _ if fault == Fault::RefusesUnknown && !verified.clone().event().unwrap().is_known() => {
            Err(StatusCode::BAD_REQUEST)
        }
        _ => Ok(String::new()),
    }
}

fn is_as_limai_documents(event: &Value) -> bool {
    let (data, null) = (&event["data"], Some(&Value::Null));
    let fits = match event["eventType"].as_str() {
        Some("DOCUMENT_EXTRACTED") => *data == json!({ "status": "success", "errorMessage": null }),
        Some("DOCUMENT_REVIEWED") => {
            event.get("jobId") == null && data["acceptedRowsCount"] == data["totalRowsCount"]
        }
        _ => false,
    };
    fits && event.as_object().unwrap().len() == 9
}

/// The rules that are not kept, with `?` after those that are advice.
fn broken_rules<P: Provider>(fault: Fault) -> Vec<String> {
    let route = post(move |headers, body| receive::<P>(fault, headers, body));
    let url = serve(Router::new().route("/", route));
    let ran = cli(&format!("check {} --to {url}", P::NAME))
        .env(format!("{}_WEBHOOK_SECRET", P::NAME.to_uppercase()), SECRET)
        .run();
    assert!(ran.stderr.starts_with("This delivers real test events"));
    let lines = ran.lines(ran.stdout.contains(r#""ok":false"#).into());
    let name = |line: &Value| {
        let rule = line["rule"].as_str().unwrap();
        let broken = (line["ok"] == false).then(|| rule.to_owned());
        broken.or(line.get("advice").map(|_| format!("{rule}?")))
    };
    lines.iter().filter_map(name).collect()
}

#[test]
fn what_a_vendor_does_not_ask_for_is_advice() {
    assert_eq!(broken_rules::<Limbo>(Fault::SkipsClock), ["refuses_stale"]);
    assert_eq!(
        broken_rules::<Labyrinthe>(Fault::SkipsClock),
        ["refuses_stale"]
    );
    assert_eq!(
        broken_rules::<Limbo>(Fault::RefusesUnknown),
        ["accepts_unknown_type?"]
    );
    assert_eq!(
        broken_rules::<Labyrinthe>(Fault::RefusesUnknown),
        ["accepts_unknown_type"]
    );
    assert_eq!(
        broken_rules::<LimAi>(Fault::Strict),
        [
            "accepts_genuine?",
            "accepts_unknown_type?",
            "accepts_new_fields?",
            "refuses_stale?"
        ]
    );
}

#[test]
fn each_faulty_receiver_breaks_its_own_rules_and_no_others() {
    let forged = ["refuses_unsigned_challenge", "refuses_forged_challenge"];
    let mac = [
        "refuses_unsigned",
        "refuses_partial_mac",
        "refuses_wrong_secret",
        "refuses_tampered",
    ];
    for (fault, rules, for_limai) in [
        (Fault::None, &[][..], &[][..]),
        (Fault::SkipsMac, &mac, &forged),
        (Fault::SkipsMacIfAbsent, &mac[..1], &forged[..1]),
        (Fault::ComparesPrefixes, &mac[1..2], &[]),
        (Fault::Reformats, &["checks_raw_bytes"], &[]),
    ] {
        assert_eq!(broken_rules::<Limbo>(fault), rules);
        assert_eq!(broken_rules::<Labyrinthe>(fault), rules);
        assert_eq!(broken_rules::<LimAi>(fault), [rules, for_limai].concat());
    }
    assert_eq!(broken_rules::<LimAi>(Fault::EchoesAnyChallenge), forged);
    assert_eq!(
        broken_rules::<LimAi>(Fault::IgnoresChallenge),
        ["echoes_challenge"]
    );
}

#[test]
fn a_receiver_that_stalls_keeps_no_rule() {
    let broken = broken_rules::<Limbo>(Fault::Stalls);
    assert_eq!((broken.len(), &*broken[10]), (11, "answers_in_time"));
}

#[test]
fn no_receiver_is_a_fault_of_set_up() {
    let (_port, url) = dead_port();
    let ran = cli(&format!("check limbo --to {url}")).run();
    assert!(ran.lines(2).is_empty() && ran.stderr.contains("no receiver answers"));
}

fn assert_passes(server: &Server) {
    for (provider, rules) in PROVIDERS.into_iter().zip([11, 11, 14]) {
        let lines = cli(&format!("check {provider} --to {}", server.url(provider)))
            .run()
            .lines(0);
        assert_eq!(
            lines
                .iter()
                .filter(|line| line["ok"] == true && line["advice"].is_null())
                .count(),
            rules
        );
    }
}

#[test]
fn listen_passes() {
    assert_passes(&Server::start(&mut cli("listen --addr 127.0.0.1:0")));
}

#[test]
fn both_example_servers_pass() {
    for framework in ["axum", "actix"] {
        let built = Command::new(env!("CARGO"))
            .args([
                "build",
                "--quiet",
                "--message-format=json-render-diagnostics",
            ])
            .args([
                format!("--package=limbo-verify-{framework}"),
                format!("--example={framework}_server"),
            ])
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::piped())
            .run()
            .lines(0);
        let example = built
            .iter()
            .find_map(|line| line["executable"].as_str())
            .unwrap();
        assert_passes(&Server::start(
            with_secrets(example).env("ADDR", "127.0.0.1:0"),
        ));
    }
}
