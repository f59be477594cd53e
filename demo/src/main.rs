//! Starts an axum and an actix receiver on loopback, has the reference sender deliver to both,
//! and prints what each got. Then kills a service that holds an event. Exits 1 on any wrong answer.

mod receivers;
mod restart;

use std::process::ExitCode;
use std::time::Duration;

use limbo_verify::{Labyrinthe, LimAi, Limbo};
use limbo_verify_sender::{Sample, Sender, Vendor};

use crate::receivers::{Failure, Running};

/// Prints one provider's rows, and returns how many answers were wrong.
async fn deliver_all<P: Vendor>(servers: &[Running; 2]) -> Result<usize, Failure> {
    let events = Sample::<P>::all();
    let first = events[0].clone();
    let fresh = || Sample::<P>::new(first.kind());
    let mut rows: Vec<_> = events
        .iter()
        .map(|event| (event.kind(), event.clone(), "200 handled"))
        .collect();
    rows.extend([
        ("a duplicate", first.clone(), "200 not handled"),
        ("a forgery", fresh().tamper(), "400 bad_signature"),
        (
            "a stale delivery",
            fresh().backdate(P::MAX_AGE + Duration::from_secs(60)),
            "400 too_old",
        ),
    ]);
    rows.extend(
        Sample::challenge("demo").map(|challenge| ("the challenge", challenge, "200 echoed demo")),
    );

    let mut wrong = 0;
    for (name, sample, expected) in rows {
        let answers = [
            ask(&servers[0], &sample).await?,
            ask(&servers[1], &sample).await?,
        ];
        let misses = answers.iter().filter(|answer| *answer != expected).count();
        let verdict = if misses == 0 {
            "ok".into()
        } else {
            format!("WRONG: expected {expected}")
        };
        print_row([P::NAME, name, &answers[0], &answers[1], &verdict]);
        wrong += misses;
    }
    Ok(wrong)
}

/// Delivers once, and says what the answer was and whether the handler ran.
async fn ask<P: Vendor>(server: &Running, sample: &Sample<P>) -> Result<String, Failure> {
    let url = format!("http://{}/webhooks/{}", server.address, P::NAME);
    let attempt = Sender::new(&url, server.secret.clone())?.send(sample).await;
    let handled: Vec<String> = server.handled.try_iter().collect();
    let (code, answer) = (attempt.error_code(), attempt.answer?);
    let what = match (&handled[..], code) {
        ([], Some(code)) => code,
        ([], None) if answer.body.is_empty() => "not handled".into(),
        ([], None) => format!("echoed {}", String::from_utf8_lossy(&answer.body)),
        ([id], None) if id == sample.id() => "handled".into(),
        (ids, _) => format!("handled {ids:?}"),
    };
    Ok(format!("{} {what}", answer.status))
}

fn print_row([provider, delivery, axum, actix, verdict]: [&str; 5]) {
    let row = format!("{provider:<11} {delivery:<36} {axum:<18} {actix:<18} {verdict}");
    println!("{}", row.trim_end());
}

#[tokio::main]
async fn main() -> Result<ExitCode, Failure> {
    if let [url, seconds] = &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        restart::serve(url, seconds.parse()?).await?;
    }
    let servers = [receivers::axum().await?, receivers::actix().await?];
    print_row(["provider", "delivery", "axum", "actix", ""]);
    let wrong = deliver_all::<Limbo>(&servers).await?
        + deliver_all::<Labyrinthe>(&servers).await?
        + deliver_all::<LimAi>(&servers).await?;
    println!();
    let wrong = wrong + restart::show().await?;
    println!("\n{wrong} wrong answers");
    Ok(ExitCode::from(u8::from(wrong > 0)))
}
