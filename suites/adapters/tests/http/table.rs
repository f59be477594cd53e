//! The rows of the pipeline's table, but for those on bodies.

use limbo_verify::receiver::{Claim, EventKey, Store, StoreError, Token, async_trait};
use limbo_verify::{Labyrinthe, LimAi};
use limbo_verify_sender::HangUp;
use tokio::sync::Semaphore;

use crate::raw::{Raw, refusal, signing};
use crate::*;

on_both!(["/once", "/layer", "/both"]:
    every_type_known_or_not_is_handled_once,
    a_failed_handler_is_500_and_the_retry_is_handled,
    a_panic_is_500_and_the_retry_is_handled,
    a_handler_out_of_time_is_cancelled_and_the_retry_is_handled,
    a_genuine_challenge_is_echoed_every_time_and_a_forged_one_never,
    a_copy_in_flight_gets_503_so_the_event_survives_the_first_failing,
    sixty_four_copies_at_once_are_one_run_and_no_500,
    a_store_that_is_down_or_silent_is_503,
    a_draining_receiver_is_503,
    what_is_not_genuine_fresh_and_an_event_is_400,
    data_that_does_not_fit_is_500_with_its_path_in_the_log,
    a_handler_finishes_when_its_client_closes_or_resets,
    duplicates_go_by_the_signed_id_alone,
);

on_both!(["/raw", "/bytes"]: data_that_does_not_fit_reaches_a_handler_of_bytes);

async fn every_type_known_or_not_is_handled_once(target: Target) {
    async fn all<P: Vendor>(target: Target) {
        let rig = target.plain::<P>().await;
        for (before, sample) in Sample::all()
            .into_iter()
            .chain([Sample::new("new.type")])
            .enumerate()
        {
            assert_eq!(
                [rig.send(&sample).await, rig.send(&sample).await],
                ["200"; 2]
            );
            assert_eq!(rig.runs(), before + 1, "{}", sample.kind());
        }
    }
    tokio::join!(
        all::<Limbo>(target),
        all::<Labyrinthe>(target),
        all::<LimAi>(target)
    );
}

/// The first run ends as `rig` arranges, the second succeeds, and there is no third.
async fn fails_once(rig: Rig<Limbo>, first: &str) {
    let sample = sample();
    let verdicts = [
        rig.send(&sample).await,
        rig.send(&sample).await,
        rig.send(&sample).await,
    ];
    assert_eq!(
        (verdicts, rig.runs()),
        ([first, "200", "200"].map(String::from), 2)
    );
}

/// What a handler's `Err` becomes: behind the layer the answer is the handler's own.
fn failure(target: Target) -> &'static str {
    if target.route == "/layer" {
        "500"
    } else {
        "500 handler_failed"
    }
}

async fn a_failed_handler_is_500_and_the_retry_is_handled(target: Target) {
    let handler = async |_, run| {
        if run == 0 {
            Err("db down".into())
        } else {
            Ok(())
        }
    };
    fails_once(target.with(builder(), handler).await, failure(target)).await;
}

async fn a_panic_is_500_and_the_retry_is_handled(target: Target) {
    let handler = async |_, run| {
        if run == 0 {
            panic!("on purpose")
        } else {
            Ok(())
        }
    };
    fails_once(target.with(builder(), handler).await, "500 handler_failed").await;
}

async fn a_handler_out_of_time_is_cancelled_and_the_retry_is_handled(target: Target) {
    let token = Arc::new(());
    let weak = Arc::downgrade(&token);
    let handler = move |_, run| {
        let held = weak.upgrade();
        async move {
            if run == 0 {
                std::future::pending::<()>().await;
            }
            drop(held);
            Ok(())
        }
    };
    let builder = builder().handler_timeout(Duration::from_millis(200));
    fails_once(target.with(builder, handler).await, "500 handler_failed").await;
    assert_eq!(Arc::strong_count(&token), 1);
}

async fn a_genuine_challenge_is_echoed_every_time_and_a_forged_one_never(target: Target) {
    let rig = target.plain::<LimAi>().await;
    let challenge = Sample::challenge("<script>").unwrap();
    for attempt in rig.sender.duplicate(&challenge, 2).await {
        let answer = attempt.answer.unwrap();
        assert_eq!((answer.status, &answer.body[..]), (200, &b"<script>"[..]));
        assert_eq!(
            answer.header("content-type"),
            Some("text/plain; charset=utf-8")
        );
        assert_eq!(answer.header("x-content-type-options"), Some("nosniff"));
    }
    assert_eq!(rig.send(&challenge.tamper()).await, "400 bad_signature");
    assert_eq!(rig.runs(), 0);
}

/// A rig whose handlers wait for a permit, after which the first `failures` of them fail.
async fn gated(target: Target, failures: usize) -> (Rig<Limbo>, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let waiting = Arc::clone(&gate);
    let handler = move |_, run| {
        let gate = Arc::clone(&waiting);
        async move {
            drop(gate.acquire().await);
            if run < failures {
                Err("db down".into())
            } else {
                Ok(())
            }
        }
    };
    (target.with(builder(), handler).await, gate)
}

async fn a_copy_in_flight_gets_503_so_the_event_survives_the_first_failing(target: Target) {
    let ((rig, gate), sample) = (gated(target, 1).await, sample());
    let second = async {
        until(|| rig.runs() == 1).await;
        assert_eq!(rig.send(&sample).await, "503 in_flight");
        gate.add_permits(1);
    };
    assert_eq!(tokio::join!(rig.send(&sample), second).0, failure(target));
    assert_eq!((&*rig.send(&sample).await, rig.runs()), ("200", 2));
}

async fn sixty_four_copies_at_once_are_one_run_and_no_500(target: Target) {
    let handler = async |_, _| {
        tokio::time::sleep(Duration::from_millis(20)).await;
        Ok(())
    };
    let rig = target.with(builder(), handler).await;
    let verdicts: Vec<_> = rig
        .sender
        .race(&sample(), 64)
        .await
        .iter()
        .map(verdict)
        .collect();
    assert!(
        verdicts
            .iter()
            .all(|found| found == "200" || found == "503 in_flight"),
        "{verdicts:?}"
    );
    assert!(verdicts.contains(&"200".into()));
    assert_eq!(rig.runs(), 1);
}

struct Broken;

#[async_trait]
impl Store for Broken {
    async fn claim(&self, key: EventKey<'_>, _: Token, _: Duration) -> Result<Claim, StoreError> {
        match key.id {
            "silent" => std::future::pending().await,
            _ => Err("down".into()),
        }
    }

    async fn renew(&self, _: EventKey<'_>, _: Token, _: Duration) -> Result<bool, StoreError> {
        Err("down".into())
    }

    async fn complete(&self, _: EventKey<'_>, _: Duration) -> Result<(), StoreError> {
        Err("down".into())
    }

    async fn release(&self, _: EventKey<'_>, _: Token) -> Result<(), StoreError> {
        Err("down".into())
    }
}

async fn a_store_that_is_down_or_silent_is_503(target: Target) {
    let receiver = builder()
        .store_timeout(Duration::from_millis(100))
        .start(Broken);
    let rig = target.serve(receiver.await.unwrap(), async |_, _| Ok(()));
    for id in ["down", "silent"] {
        assert_eq!(
            rig.send(&sample().with_id(id).unwrap()).await,
            "503 unavailable"
        );
    }
    assert_eq!(rig.runs(), 0);
}

async fn a_draining_receiver_is_503(target: Target) {
    let rig = target.plain().await;
    rig.receiver.drain().await;
    assert_eq!(
        (&*rig.send(&sample()).await, rig.runs()),
        ("503 unavailable", 0)
    );
}

async fn what_is_not_genuine_fresh_and_an_event_is_400(target: Target) {
    let rig = target.plain().await;
    let ten_minutes = Duration::from_secs(600);
    for (sample, expected) in [
        (sample().tamper(), "400 bad_signature"),
        (sample().backdate(ten_minutes).tamper(), "400 bad_signature"),
        (sample().backdate(ten_minutes), "400 too_old"),
        (sample().postdate(ten_minutes), "400 too_new"),
        (
            Sample::from_body(r#"{"type":"webhook.test"}"#),
            "400 bad_payload",
        ),
    ] {
        assert_eq!(rig.send(&sample).await, expected);
    }
    let body = sample().body();
    for (header, code) in [
        ("", "missing_signature"),
        ("limbo-signature: \r\n", "missing_signature"),
        ("limbo-signature: t=é\r\n", "malformed_signature"),
    ] {
        assert_eq!(
            Raw::post(rig.server.address, target.route, header, &body).await,
            refusal(400, code)
        );
    }
    assert_eq!(rig.runs(), 0);
}

fn misfit() -> Sample<Labyrinthe> {
    Sample::new("balance.low")
        .set("data.balance", "lots")
        .unwrap()
}

async fn data_that_does_not_fit_is_500_with_its_path_in_the_log(target: Target) {
    let (rig, sample) = (target.plain().await, misfit());
    assert_eq!(
        [rig.send(&sample).await, rig.send(&sample).await],
        ["500 bad_event_data"; 2]
    );
    assert_eq!(rig.runs(), 0);
    let log = log();
    let lines: Vec<_> = log
        .lines()
        .filter(|line| line.contains(sample.id()))
        .collect();
    assert_eq!(lines.len(), 2);
    assert!(
        lines[0].contains("`data.balance`") && !lines[0].contains("lots"),
        "{lines:?}"
    );
}

async fn data_that_does_not_fit_reaches_a_handler_of_bytes(target: Target) {
    assert_eq!(target.plain().await.send(&misfit()).await, "200");
}

async fn a_handler_finishes_when_its_client_closes_or_resets(target: Target) {
    for how in [HangUp::Close, HangUp::Reset] {
        let ((rig, gate), sample) = (gated(target, 0).await, sample());
        // On a busy machine the client may be gone before the server has read its request.
        while rig.runs() == 0 {
            rig.sender
                .hang_up(&sample, Duration::from_millis(100), how)
                .await;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        assert_eq!(rig.send(&sample).await, "503 in_flight");
        gate.add_permits(1);
        assert!(
            rig.sender
                .speed(1000)
                .deliver(&sample)
                .await
                .is_acknowledged()
        );
        assert_eq!(rig.runs.load(SeqCst), 1);
    }
}

async fn duplicates_go_by_the_signed_id_alone(target: Target) {
    let (rig, body) = (target.plain::<Limbo>().await, sample().body());
    for id in ["one", "another"] {
        let headers = format!("{}limbo-event-id: {id}\r\n", signing(&body));
        assert_eq!(
            Raw::post(rig.server.address, target.route, &headers, &body).await,
            "200"
        );
    }
    assert_eq!(rig.runs(), 1);

    let (rig, first) = (target.plain::<Labyrinthe>().await, Sample::new("test.ping"));
    let redated = first.clone().backdate(Duration::from_secs(30));
    assert_eq!(
        [rig.send(&first).await, rig.send(&redated).await],
        ["200"; 2]
    );
    assert_eq!(rig.runs(), 1);
}
