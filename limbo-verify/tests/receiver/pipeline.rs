use limbo_verify::receiver::ChallengeReply;
use limbo_verify::{Event, Labyrinthe, LimAi, MemoryStore, Outcome, Refusal, sign};
use tokio::time::Instant;

use crate::faulty::Faulty;
use crate::*;

/// A receiver on each of the pipeline's two paths to a store.
async fn both() -> [Receiver<Limbo>; 2] {
    [
        receiver().await,
        builder().start(Faulty::default()).await.unwrap(),
    ]
}

#[tokio::test(start_paused = true)]
async fn an_id_is_done_only_after_a_handler_succeeds() {
    for receiver in both().await {
        let failed = deliver_to(&receiver, "a", async |_| Err("db down".into())).await;
        assert_eq!(
            failed,
            Refusal::HandlerFailed("failed: db down".into()).into()
        );
        assert!(!failed.is_acknowledged());
        let panicked = deliver_to(&receiver, "a", async |_| panic!("on purpose")).await;
        assert_eq!(panicked, Refusal::HandlerFailed("panicked".into()).into());
        let eager = |_| -> std::future::Ready<_> { panic!("before any future") };
        assert_eq!(deliver_to(&receiver, "a", eager).await, panicked);

        assert_eq!(deliver(&receiver, "a").await, "handled");
        let duplicate = deliver_to(&receiver, "a", async |_| unreachable!()).await;
        assert!(duplicate == Outcome::Duplicate && duplicate.is_acknowledged());
        assert_eq!(deliver(&receiver, "b").await, "handled");
    }
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_not_acknowledged_while_the_first_may_still_fail() {
    let receiver = receiver().await;
    let first = begin(&receiver, "a", 299, Err("late")).await;
    for _ in 0..29 {
        sleep(10).await;
        assert_eq!(deliver(&receiver, "a").await, "in_flight");
    }
    assert_eq!(first.await.unwrap(), "handler_failed");
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn a_handler_is_cancelled_after_five_minutes_and_its_id_freed() {
    let receiver = receiver().await;
    log::take();
    let start = Instant::now();
    assert_eq!(
        begin(&receiver, "a", 301, Ok(())).await.await.unwrap(),
        "handler_failed"
    );
    assert_eq!(start.elapsed().as_secs(), 300);
    assert!(
        log::take().contains("within 300s and was cancelled; work this slow belongs in the inbox")
    );
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn a_consumer_that_drops_the_future_frees_the_id() {
    let receiver = receiver().await;
    begin(&receiver, "a", 60, Ok(())).await.abort();
    sleep(1).await;
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test(start_paused = true)]
async fn drain_refuses_new_events_and_waits_for_every_running_one() {
    let receiver = receiver().await;
    let start = Instant::now();
    let running = [
        begin(&receiver, "a", 2, Ok(())).await,
        begin(&receiver, "b", 200, Ok(())).await,
    ];
    let ((), late) = tokio::join!(receiver.drain(), deliver(&receiver, "c"));
    assert_eq!((late, start.elapsed().as_secs()), ("unavailable", 200));
    for task in running {
        assert_eq!(task.await.unwrap(), "handled");
    }
    receiver.drain().await;
    assert_eq!(start.elapsed().as_secs(), 200);
}

#[tokio::test]
async fn nothing_unsigned_or_stale_reaches_the_store() {
    let store = Faulty::default();
    let receiver = builder().start(store.clone()).await.unwrap();
    let far = r#"{"id":"a","type":"x"}"#;
    for (body, header, code) in [
        (body("a"), String::new(), "missing_signature"),
        (body("a"), "t=1".into(), "malformed_signature"),
        (body("a"), signature(&body("b")), "bad_signature"),
        (
            body("a"),
            sign::<Limbo>(body("a").as_bytes(), &secret(), 5),
            "too_old",
        ),
        (far.into(), signature(far), "bad_payload"),
        (
            " ".repeat(2 * 1024 * 1024 + 1),
            signature(far),
            "body_too_large",
        ),
    ] {
        assert_eq!(receiver.receive(body, &header, succeed).await.code(), code);
    }
    assert_eq!(store.calls(), 0);
}

#[tokio::test]
async fn data_that_does_not_fit_is_refused_and_its_id_stays_free() {
    let receiver = receiver().await;
    let outcome = receiver
        .receive(misfit("a"), &signature(&misfit("a")), succeed)
        .await;
    assert_eq!((outcome.status(), outcome.code()), (500, "bad_event_data"));
    assert_eq!(deliver(&receiver, "a").await, "handled");
}

#[tokio::test]
async fn a_trusted_event_shares_its_id_with_live_deliveries() {
    let receiver = receiver().await;
    let trusted = |id| Event::<Limbo>::from_trusted(body(id)).unwrap();
    assert_eq!(deliver(&receiver, "a").await, "handled");
    assert_eq!(
        receiver.once(trusted("a"), succeed).await,
        Outcome::Duplicate
    );
    assert_eq!(receiver.once(trusted("b"), succeed).await, Outcome::Handled);
    assert_eq!(deliver(&receiver, "b").await, "duplicate");
}

#[tokio::test]
async fn the_key_is_the_signed_id_within_its_provider() {
    let store = MemoryStore::new();
    let limbo = builder().start(store.clone()).await.unwrap();
    let labyrinthe = Receiver::builder(verifier::<Labyrinthe>()).max_ahead(Duration::MAX);
    let labyrinthe = labyrinthe.start(store).await.unwrap();
    assert_eq!(deliver(&limbo, "a").await, "handled");
    for (time, code) in [
        (NOW, "handled"),
        (NOW - 30, "duplicate"),
        (i64::MAX, "bad_payload"),
    ] {
        let body = format!(r#"{{"id":"a","event":"test.ping","timestamp":{time}}}"#);
        let header = sign::<Labyrinthe>(body.as_bytes(), &secret(), 0);
        assert_eq!(
            labyrinthe.receive(body, &header, succeed).await.code(),
            code
        );
    }
}

#[tokio::test]
async fn a_challenge_is_echoed_every_time_as_inert_text_or_json() {
    let body = r#"{"eventId":"a","eventType":"VERIFICATION","challenge":"<b>\"x"}"#;
    let header = sign::<LimAi>(body.as_bytes(), &secret(), 0);
    for (form, kind, expected) in [
        (
            ChallengeReply::Text,
            "text/plain; charset=utf-8",
            r#"<b>"x"#,
        ),
        (
            ChallengeReply::Json,
            "application/json",
            r#"{"challenge":"<b>\"x"}"#,
        ),
    ] {
        let receiver = Receiver::builder(verifier::<LimAi>()).challenge_reply(form);
        let receiver = receiver.start(MemoryStore::new()).await.unwrap();
        for _ in 0..2 {
            let outcome = receiver
                .receive(body, &header, async |_| Err("not an event"))
                .await;
            assert_eq!((outcome.status(), outcome.code()), (200, "challenge"));
            assert_eq!(outcome.body(), expected);
            assert_eq!(
                outcome.headers(),
                [
                    ("content-type", kind),
                    ("x-content-type-options", "nosniff")
                ]
            );
        }
    }
}

#[test]
fn an_answer_holds_the_code_and_no_more() {
    let json = ("content-type", "application/json");
    let busy = Outcome::from(Refusal::Unavailable("the password is wrong".into()));
    assert_eq!(
        (busy.status(), busy.headers()),
        (503, &[json, ("retry-after", "10")][..])
    );
    assert_eq!(busy.body(), r#"{"error":"unavailable"}"#);
    assert_eq!(Outcome::from(Refusal::BadSignature).headers(), [json]);
    assert!(Outcome::Handled.body().is_empty() && Outcome::Handled.headers().is_empty());
}

#[tokio::test]
async fn each_delivery_is_one_log_line_with_no_payload_or_secret() {
    let receiver = receiver().await;
    log::take();
    deliver(&receiver, "a\nforged line").await;
    assert_eq!(
        log::take(),
        " INFO limbo_verify: delivery provider=\"limbo\" id=\"a\\nforged line\" \
         type=\"webhook.test\" outcome=\"handled\" key=0 age=0\n"
    );

    let _ = receiver.receive(body("b"), &signature(""), succeed).await;
    let _ = receiver
        .receive(misfit("b"), &signature(&misfit("b")), succeed)
        .await;
    let log = log::take();
    let lines: Vec<_> = log.lines().collect();
    assert!(
        lines[0].starts_with(" WARN") && lines[0].contains("outcome=\"bad_signature\""),
        "{log}"
    );
    assert!(
        lines[1].starts_with("ERROR") && lines[1].contains("`data.webhook_endpoint`"),
        "{log}"
    );
    assert_eq!(lines.len(), 2);

    let printed = format!("{log} {receiver:?} {:?}", builder());
    assert!(printed.contains("Receiver { provider: \"limbo\""));
    for private in ["private", "only_for_tests", &signature(&body("b"))[20..40]] {
        assert!(!printed.contains(private), "{printed}");
    }
}

#[tokio::test]
async fn a_handler_with_a_borrowed_error_can_be_spawned() {
    async fn fail(_: Event<Limbo>) -> Result<(), &'static str> {
        Err("db down")
    }
    let (receiver, event) = (receiver().await, Event::from_trusted(body("a")).unwrap());
    let task = tokio::spawn(async move { receiver.once(event, fail).await });
    assert_eq!(task.await.unwrap().code(), "handler_failed");
}
