use limbo_verify::{LimAi, Limbo};
use limbo_verify_sender::sandbox::{Fault, Sandbox};
use serde_json::{Value, json};

use crate::harness::{Run, cli, dead_port};
use crate::stage::{LIMAI_KIND, LIMBO_KIND, Stage, manage};

#[test]
fn a_limbo_endpoint_goes_through_its_whole_life() {
    let stage = Stage::new();
    let id = stage.set_up("limbo");
    let command = |words: &str| stage.cli(&format!("endpoints limbo {}", words.replace("ID", &id)));
    let line = |words: &str| command(words).run().line(0);

    assert_eq!(
        line("update ID --description Tills")["description"],
        "Tills"
    );
    let events = ["--events", "delivery.created, album.status_changed"];
    let updated = command("update ID").args(events).run().line(0);
    assert_eq!(
        updated["events"],
        json!([LIMBO_KIND, "album.status_changed"])
    );
    assert_eq!(updated["description"], "Tills");
    assert_eq!(line("update ID --description=")["description"], Value::Null);
    assert_eq!(line("disable ID")["is-active"], false);
    let refused = command("test ID").run();
    assert!(
        refused.lines(1).is_empty() && refused.stderr.contains("409"),
        "{refused:?}"
    );
    assert_eq!(line("enable ID"), line("list"));

    let test = line("test ID");
    assert_eq!(stage.listener.next_line()["id"], test["id"]);
    let before = stage.read("keys");
    assert_eq!(line("rotate ID --key-file keys --probes 2"), line("get ID"));
    assert_eq!(stage.read("keys").split_once('\n').unwrap().1, before);
    let sent = stage.emit::<Limbo>(LIMBO_KIND, 1, 0);
    assert_eq!(stage.handled(1), sent);

    let listed = line("events --since 2h --type delivery.created");
    assert_eq!(listed["deliveries"][0]["status"], "succeeded");
    assert_eq!(line(&format!("event {}", sent[0])), listed);
    assert_eq!(line("delete ID")["deleted"], true);
    assert!(command("list").run().lines(0).is_empty());
}

#[test]
fn a_limai_webhook_goes_through_its_whole_life() {
    let stage = Stage::new();
    let id = stage.set_up("limai");
    let command = |words: &str| stage.cli(&format!("endpoints limai {}", words.replace("ID", &id)));
    let line = |words: &str| command(words).run().line(0);

    assert_eq!(line("pause ID")["isActive"], false);
    assert!(command("get ID").run().stderr.contains("paused"));
    assert_eq!(line("resume ID"), line("list"));
    assert_eq!(
        line("update ID --agents=")["deployments"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(command("update ID --deployments=").run().status, Some(1));
    assert_eq!(command("update ID").run().status, Some(2));

    let rotated = command("rotate ID --key-file keys --probes 2").run();
    assert!(rotated.lines(0)[1]["unverified_seconds"].as_f64().unwrap() > 0.0);
    let secret = stage.read("keys").lines().next().unwrap().to_owned();
    assert!(!format!("{rotated:?}").contains(&secret));
    assert_eq!(line("verify ID")["verified"], true);

    let sent = stage.emit::<LimAi>(LIMAI_KIND, 1, 0);
    assert_eq!(stage.handled(1), sent);
    assert_eq!(line("deliveries ID")["eventId"], sent[0]);
    assert!(
        command("deliveries ID --status failed")
            .run()
            .lines(0)
            .is_empty()
    );
    assert_eq!(
        line("metrics ID --window 7d --bucket day")["successfulEvents"],
        1
    );
    assert_eq!(
        command(&format!("retry ID {}", sent[0])).run().line(1)["retriedCount"],
        0
    );
    assert_eq!(line("delete ID")["deleted"], true);
}

#[test]
fn a_limai_rotation_that_stops_midway_says_so_and_is_resumed() {
    let stage = Stage::new();
    let id = stage.set_up("limai");
    let is_verified = || {
        stage
            .cli(&format!("endpoints limai get {id}"))
            .run()
            .line(0)["isVerified"]
            == true
    };

    // It reads the webhook, rotates and reads it again before it verifies.
    stage.sandbox.inject(Fault::status(403).after(3));
    let ran = stage
        .cli(&format!(
            "endpoints limai rotate {id} --key-file keys --probes 1"
        ))
        .run();
    assert_eq!(
        (ran.status, stage.read("keys").lines().count()),
        (Some(1), 3)
    );
    assert!(
        ran.stderr
            .contains("until it is verified, so run `finish-rotation`"),
        "{ran:?}"
    );
    assert!(!is_verified());
    stage.finish_rotation("limai", &id);
    assert!(is_verified());

    let ran = stage
        .cli(&format!("endpoints limai rotate {id} --print-secret"))
        .run();
    assert!(ran.stderr.contains("delivers nothing"), "{ran:?}");
    let refused = stage.cli(&format!("endpoints limai verify {id}")).run();
    assert!(
        refused.stderr.contains("your endpoint failed"),
        "{refused:?}"
    );
    stage.replace_keys(ran.line(0)["secret"].as_str().unwrap());
    stage.finish_rotation("limai", &id);
    assert!(is_verified());
}

#[test]
fn wrong_set_up_is_one_line_and_status_2() {
    let ((_port, url), folder) = (dead_port(), tempfile::tempdir().unwrap());
    let command = |words: &str| manage(words, &url, "token", &folder);
    for (provider, variable) in [("limbo", "LIMBO_API_TOKEN"), ("limai", "LIMAI_API_TOKEN")] {
        let ran = command(&format!("endpoints {provider} list"))
            .env_remove(variable)
            .run();
        ran.assert_setup_error(&format!("{variable} is not set"));
    }
    command("endpoints limbo get ..")
        .run()
        .assert_setup_error("cannot be an id");
    cli("endpoints limbo list")
        .run()
        .assert_setup_error("--base-url");
    cli(&format!("endpoints limai list --base-url {url}"))
        .run()
        .assert_setup_error("--project");
    for words in [
        "endpoints labyrinthe list",
        "catch-up labyrinthe --since 3d",
    ] {
        cli(words).run().assert_setup_error("no management API");
    }
}

#[test]
fn a_proxy_in_the_environment_never_gets_a_token_meant_for_loopback() {
    let (stage, (_port, proxy)) = (Stage::new(), dead_port());
    let mut list = stage.cli("endpoints limbo list");
    list.envs([("HTTP_PROXY", &proxy), ("ALL_PROXY", &proxy)])
        .run()
        .lines(0);
}

#[test]
fn help_has_examples() {
    for command in ["endpoints", "catch-up"] {
        for provider in ["", "limbo", "limai"] {
            let help = cli(&format!("{command} {provider} --help")).run().stdout;
            let (_, examples) = help.split_once("\nExample").expect(command);
            assert!(
                examples.contains(&format!("limbo-verify {command} {provider}")),
                "{help}"
            );
        }
    }
}

#[test]
fn limbo_is_logged_in_to_again_after_a_401() {
    let stage = Stage::new();
    let list = |password: &str| {
        let mut list = stage.cli("endpoints limbo list");
        list.env("LIMBO_API_TOKEN", "expired")
            .envs([
                ("LIMBO_API_EMAIL", Sandbox::EMAIL),
                ("LIMBO_API_PASSWORD", password),
            ])
            .run()
    };
    stage.sandbox.inject(Fault::status(401));
    list(stage.sandbox.token()).lines(0);
    assert_eq!(stage.sandbox.calls(), 2);
    let refused = list("not-this-one");
    assert!(refused.lines(1).is_empty() && refused.stderr.contains("and the password"));
    list("").assert_setup_error("set both");
}
