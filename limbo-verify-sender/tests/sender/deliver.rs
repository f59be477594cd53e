use std::io::ErrorKind;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use limbo_verify::{Labyrinthe, LimAi, Limbo, Verifier};
use limbo_verify_sender::{
    Attempt, DeliveryReport, Failure, HangUp, Sample, Sender, TestClock, Vendor,
};
use tokio::io::AsyncReadExt;
use tokio::sync::Barrier;

use crate::endpoint::{Endpoint, dead_port, listen, serve};
use crate::secret;

fn sender<P: Vendor>(url: &str) -> Sender<P> {
    Sender::new(url, secret()).unwrap().speed(u32::MAX)
}

fn sample<P: Vendor>() -> Sample<P> {
    Sample::new(P::EVENT_TYPES[0])
}

fn waits(delivery: &DeliveryReport) -> Vec<u64> {
    let retries = delivery.attempts[1..].iter();
    retries.map(|attempt| attempt.waited.as_secs()).collect()
}

#[tokio::test]
async fn each_vendor_retries_on_its_schedule() {
    let endpoint = Endpoint::answering(500).await;
    let delivery = sender::<Labyrinthe>(&endpoint.url).deliver(&sample()).await;
    assert_eq!(waits(&delivery), [30, 120, 300, 900]);
    assert!(!delivery.is_acknowledged());
    let mut shown = Vec::new();
    let show = |attempt: &Attempt| shown.push(attempt.waited.as_secs());
    let delivery = sender::<LimAi>(&endpoint.url)
        .deliver_with(&sample(), show)
        .await;
    assert_eq!(shown, [0, 10, 20, 40, 80]);
    assert_eq!(waits(&delivery), [10, 20, 40, 80]);
    let delivery = sender::<Limbo>(&endpoint.url).deliver(&sample()).await;
    assert_eq!((delivery.attempts.len(), endpoint.seen().len()), (10, 20));

    let days = Limbo::RETRY_WAITS.iter().sum::<Duration>().as_secs_f64() / 86_400.0;
    assert_eq!(format!("{days:.1}"), "3.9");
}

#[tokio::test]
async fn limbos_jitter_stays_within_a_fifth_and_follows_the_seed() {
    let (_port, url) = dead_port();
    let run = async |seed| {
        let sender = sender::<Limbo>(&url).seed(seed);
        let deliveries = sender.deliver_all((0..30).map(|_| sample())).await;
        let shares = deliveries.iter().flat_map(|delivery| {
            let retries = delivery.attempts[1..].iter().zip(Limbo::RETRY_WAITS);
            retries.map(|(attempt, nominal)| attempt.waited.div_duration_f64(*nominal))
        });
        shares.collect::<Vec<_>>()
    };
    let shares = run(1).await;
    assert!(shares.iter().all(|share| (0.8..=1.2).contains(share)));
    assert!(shares.iter().any(|&share| share < 0.85) && shares.iter().any(|&share| share > 1.15));
    assert_ne!(shares[..9], shares[9..18]);
    assert_eq!(shares, run(1).await);
    assert_ne!(shares, run(2).await);
}

#[tokio::test]
async fn limbo_honours_retry_after_on_429_and_503_up_to_a_day() {
    let endpoint = Endpoint::answering(500).await;
    let start = "2030-01-01T00:00:00Z".parse().unwrap();
    for (status, value, expected) in [
        (429, "600", 600..=600),
        (503, "Tue, 01 Jan 2030 02:00:00 GMT", 7_100..=7_200),
        (503, "99999999999999999999999", 86_400..=86_400),
        (503, "1", 48..=72),
        (503, "soon", 48..=72),
        (500, "600", 48..=72),
    ] {
        let status = StatusCode::from_u16(status).unwrap();
        endpoint.reply(move |_| (status, [("retry-after", value)]));
        let sender = sender::<Limbo>(&endpoint.url).clock(TestClock::starting_at(start));
        let waits = waits(&sender.deliver(&sample()).await);
        assert!(
            expected.contains(&waits[0]) && waits.len() == 9,
            "{value}: {waits:?}"
        );
    }
    endpoint.reply(|_| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "600")]));
    let delivery = sender::<Labyrinthe>(&endpoint.url).deliver(&sample()).await;
    assert_eq!(waits(&delivery)[0], 30);
}

/// Fails every attempt: with 500 if it verified, else with 400.
async fn failing<P: Vendor>(verifier: Verifier<P>) -> Endpoint {
    let endpoint = Endpoint::answering(500).await;
    endpoint.reply(move |seen| match seen.check(&verifier) {
        Ok(()) => StatusCode::INTERNAL_SERVER_ERROR,
        Err(_) => StatusCode::BAD_REQUEST,
    });
    endpoint
}

#[tokio::test]
async fn retries_more_than_six_minutes_later_are_stamped_and_signed_afresh() {
    async fn signatures<P: Vendor>() -> usize {
        let clock = TestClock::new();
        let endpoint = failing(Verifier::<P>::new(secret()).clock(clock.clone().into())).await;
        let sender = sender::<P>(&endpoint.url).clock(clock);
        let deliveries = sender.deliver_all((0..20).map(|_| sample())).await;
        for pair in deliveries.iter().flat_map(|one| one.attempts.windows(2)) {
            assert_eq!(pair[1].status(), Some(500));
            let gap = pair[1].sent_at.duration_since(pair[0].sent_at);
            assert!(gap.unsigned_abs() >= pair[1].waited);
        }
        let mut attempts = deliveries[0].attempts.clone();
        attempts.dedup_by_key(|attempt| attempt.request.signature().to_owned());
        attempts.len()
    }
    assert_eq!(signatures::<Limbo>().await, 10);
    assert_eq!(signatures::<Labyrinthe>().await, 5);
    assert_eq!(signatures::<LimAi>().await, 1);
}

#[tokio::test]
async fn sped_up_attempts_verify_on_the_real_clock() {
    async fn check<P: Vendor>() {
        let endpoint = failing(Verifier::<P>::new(secret())).await;
        let delivery = sender::<P>(&endpoint.url).deliver(&sample()).await;
        assert!(
            delivery
                .attempts
                .iter()
                .all(|one| one.status() == Some(500))
        );
    }
    check::<Limbo>().await;
    check::<Labyrinthe>().await;
    check::<LimAi>().await;
}

#[tokio::test]
async fn a_redirect_is_a_failed_attempt_and_is_not_followed() {
    let endpoint = Endpoint::answering(200).await;
    endpoint.reply(|_| {
        (
            StatusCode::TEMPORARY_REDIRECT,
            [("location", "/other")],
            "moved",
        )
    });
    let attempt = sender::<Limbo>(&endpoint.url).send(&sample()).await;
    assert!(!attempt.is_acknowledged());
    let answer = attempt.answer.unwrap();
    assert_eq!(
        (answer.status, answer.header("Location")),
        (307, Some("/other"))
    );
    assert_eq!(answer.body, "moved");
    let paths: Vec<_> = endpoint.seen().into_iter().map(|seen| seen.path).collect();
    assert_eq!(paths, ["/hook"]);
}

#[tokio::test]
async fn an_answer_is_cut_at_64_kib() {
    let endpoint = Endpoint::answering(200).await;
    endpoint.reply(|_| vec![b'x'; 1 << 20]);
    let attempt = sender::<Limbo>(&endpoint.url).send(&sample()).await;
    assert_eq!(attempt.answer.unwrap().body.len(), 65_536);
}

#[tokio::test]
async fn silence_and_a_dead_port_are_failures() {
    let (_silent, url) = listen().await;
    let limit = Duration::from_millis(50);
    let attempt = sender::<Limbo>(&url).deadline(limit).send(&sample()).await;
    assert_eq!(attempt.answer, Err(Failure::Timeout));
    assert!(attempt.elapsed >= limit);

    let (_port, url) = dead_port();
    let failure = sender::<Limbo>(&url)
        .send(&sample())
        .await
        .answer
        .unwrap_err();
    assert!(failure.to_string().contains("refused"), "{failure}");
    let mut causes =
        std::iter::successors(Some(&failure as &dyn std::error::Error), |e| e.source());
    assert!(causes.any(|cause| cause.is::<std::io::Error>()));
}

#[tokio::test]
async fn until_acknowledged_outlasts_the_schedule_and_takes_replicas_in_turn() {
    let (_port, dead) = dead_port();
    let endpoint = Endpoint::answering(500).await;
    let calls = AtomicUsize::new(0);
    endpoint.reply(move |_| match calls.fetch_add(1, SeqCst) {
        0..3 => StatusCode::BAD_GATEWAY,
        _ => StatusCode::OK,
    });
    let sender = sender::<LimAi>(&dead).replica(&endpoint.url).unwrap();
    let spawned = tokio::spawn(async move { sender.until_acknowledged().deliver(&sample()).await });
    let delivery = tokio::time::timeout(Duration::from_mins(2), spawned).await;
    let delivery = delivery.unwrap().unwrap();
    assert!(delivery.is_acknowledged());
    assert_eq!(waits(&delivery), [10, 20, 40, 80, 10, 20, 40]);
    let targets: Vec<_> = delivery.attempts.iter().map(|one| one.target).collect();
    assert_eq!(targets, [0, 1, 0, 1, 0, 1, 0, 1]);
}

#[tokio::test]
async fn events_arrive_in_order_or_as_the_seed_shuffles_them() {
    let samples: Vec<Sample<Limbo>> = (0..300).map(|_| sample()).collect();
    let ids: Vec<_> = samples.iter().map(|one| one.id().to_owned()).collect();
    let arrivals = async |seed: Option<u64>| {
        let endpoint = Endpoint::answering(200).await;
        let (sender, samples) = (sender(&endpoint.url).concurrency(1), samples.clone());
        let run = tokio::spawn(async move {
            match seed {
                Some(seed) => sender.seed(seed).deliver_shuffled(samples).await,
                None => sender.deliver_all(samples).await,
            }
        });
        let ids: Vec<_> = run.await.unwrap().into_iter().map(|one| one.id).collect();
        let arrived: Vec<_> = endpoint
            .seen()
            .iter()
            .map(|seen| seen.json()["id"].clone())
            .collect();
        assert_eq!(arrived, ids);
        ids
    };
    assert_eq!(arrivals(None).await, ids);
    assert_ne!(arrivals(Some(4)).await, ids);
    assert_eq!(arrivals(Some(4)).await, arrivals(Some(4)).await);
}

#[tokio::test]
async fn concurrency_is_bounded_but_a_race_is_not() {
    async fn most_at_once(group: usize, run: impl AsyncFnOnce(Sender<Limbo>)) -> usize {
        let shared = Arc::new((
            Barrier::new(group),
            AtomicUsize::new(0),
            AtomicUsize::new(0),
        ));
        let kept = shared.clone();
        let handler = async move || {
            let (barrier, now, most) = &*shared;
            most.fetch_max(now.fetch_add(1, SeqCst) + 1, SeqCst);
            barrier.wait().await;
            now.fetch_sub(1, SeqCst);
        };
        run(sender(&serve(Router::new().fallback(handler)).await).concurrency(4)).await;
        kept.2.load(SeqCst)
    }
    let many = async |sender: Sender<_>| drop(sender.deliver_all(vec![sample(); 40]).await);
    assert_eq!(most_at_once(4, many).await, 4);
    let race = async |sender: Sender<_>| drop(sender.race(&sample(), 64).await);
    assert_eq!(most_at_once(64, race).await, 64);
}

#[tokio::test]
async fn duplicates_are_sent_even_after_a_2xx() {
    let endpoint = Endpoint::answering(200).await;
    let sample = sample::<Limbo>();
    sender(&endpoint.url).duplicate(&sample, 3).await;
    let bodies: Vec<_> = endpoint.seen().into_iter().map(|seen| seen.body).collect();
    assert_eq!(bodies, vec![sample.body(); 3]);
}

#[tokio::test]
async fn a_hang_up_closes_or_resets_after_the_whole_request() {
    for (how, expected) in [
        (HangUp::Close, None),
        (HangUp::Reset, Some(ErrorKind::ConnectionReset)),
    ] {
        let (listener, url) = listen().await;
        let sample = sample::<Limbo>();
        let body = sample.body();
        let after = Duration::from_millis(200);
        let sent = tokio::spawn(async move { sender(&url).hang_up(&sample, after, how).await });
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut request = Vec::new();
        let end = socket.read_to_end(&mut request).await;
        assert_eq!(end.err().map(|error| error.kind()), expected);
        assert!(request.starts_with(b"POST /hook HTTP/1.1\r\n") && request.ends_with(&body));
        assert_eq!(sent.await.unwrap().answer, Err(Failure::HungUp));
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_hang_up_is_returned() {
    let endpoint = Endpoint::answering(204).await;
    let (sender, after) = (sender::<Limbo>(&endpoint.url), Duration::from_mins(1));
    let attempt = sender.hang_up(&sample(), after, HangUp::Reset).await;
    assert_eq!(attempt.status(), Some(204));
    assert!(endpoint.seen()[0].is_signed::<Limbo>(&secret()));
}

#[tokio::test]
async fn a_challenge_passes_only_when_its_value_comes_back() {
    let endpoint = Endpoint::answering(200).await;
    for (status, form, echoed) in [
        (200, "VALUE\n", true),
        (200, r#"{"challenge":"VALUE"}"#, true),
        (200, "ok", false),
        (500, "VALUE", false),
    ] {
        endpoint.reply(move |seen| {
            let body = form.replace("VALUE", seen.json()["challenge"].as_str().unwrap());
            (StatusCode::from_u16(status).unwrap(), body)
        });
        let challenge = sender::<LimAi>(&endpoint.url).challenge().await.unwrap();
        assert_eq!(challenge.is_echoed(), echoed, "{status} {form}");
    }
}

#[tokio::test]
async fn a_loopback_target_is_reached_directly_whatever_the_proxy() {
    if std::env::var_os("BEHIND_A_DEAD_PROXY").is_some() {
        let endpoint = Endpoint::answering(200).await;
        for url in [
            &endpoint.url,
            &endpoint.url.replace("127.0.0.1", "LocalHost"),
        ] {
            assert_eq!(
                sender::<Limbo>(url).send(&sample()).await.status(),
                Some(200)
            );
        }
        return;
    }
    // The environment can be set safely only for a new process.
    let (_port, proxy) = dead_port();
    let output = Command::new(std::env::current_exe().unwrap())
        .arg("a_loopback_target_is_reached_directly")
        .envs(["BEHIND_A_DEAD_PROXY", "HTTP_PROXY", "http_proxy"].map(|name| (name, &proxy)))
        .env_remove("NO_PROXY")
        .env_remove("no_proxy")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[tokio::test]
async fn nothing_prints_a_secret_or_a_signature() {
    let (_port, url) = dead_port();
    let sender = sender::<LimAi>(&url.replace("//", "//user:hunter2@"));
    let attempt = sender.send(&sample()).await;
    let refused = Sender::<LimAi>::new("ftp://user:hunter2@127.0.0.1/", secret()).unwrap_err();
    let text = format!("{sender:?} {attempt:?} {refused:?}");
    for hidden in [
        "hunter2",
        secret().expose(),
        &attempt.request.signature()[7..],
    ] {
        assert!(!text.contains(hidden), "{text}");
    }
}

#[tokio::test]
async fn a_clock_that_was_advanced_dates_later_attempts() {
    let (clock, endpoint) = (TestClock::new(), Endpoint::answering(500).await);
    let sender = sender::<Limbo>(&endpoint.url).clock(clock.clone());
    let first = sender.send(&sample()).await;
    clock.advance(Duration::from_hours(1)).await;
    endpoint.answer(200);
    let second = sender.send(&sample()).await;
    assert!(second.is_acknowledged());
    assert!(second.sent_at >= first.sent_at + Duration::from_hours(1));
    let verifier = Verifier::<Limbo>::new(secret()).clock(clock.into());
    let verdicts: Vec<_> = endpoint
        .seen()
        .iter()
        .map(|seen| seen.check(&verifier).is_ok())
        .collect();
    assert_eq!(verdicts, [false, true]);
}
