//! LimAI's catch-up, against a log that behaves in each of the ways its documentation allows.

use std::time::Duration;

use limbo_verify_client::limai::{Fate, Report, Stop};
use serde_json::{Value, json};

use crate::mock::{Mock, log_page, log_row, reply, time, webhook};

#[derive(Clone, Copy)]
enum Retry {
    Succeeds,
    Fails,
    NeverRuns,
    Gone,
    Refused(u16),
}

/// A LimAI with `count` failures. A requeued row changes only after the log has been read once.
async fn limai(count: u64, retry: fn(usize) -> Retry) -> Mock {
    let mut rows: Vec<Value> = (0..count).rev().map(log_row).collect();
    for row in rows.iter_mut().step_by(2) {
        row["status"] = "dead_lettered".into();
    }
    let mut queue: Vec<usize> = Vec::new();
    Mock::new(move |asked| {
        if asked.route.ends_with("deliveries") {
            let page = log_page(asked, &rows);
            for n in queue.drain(..) {
                let row = &mut rows[count as usize - 1 - n];
                match retry(n) {
                    Retry::Succeeds => {
                        row["status"] = "a_word_of_its_own".into();
                        row["responseCode"] = 200.into();
                    }
                    Retry::Fails => {
                        row["retryCount"] = (row["retryCount"].as_u64().unwrap() + 1).into()
                    }
                    _ => {}
                }
            }
            return reply(200, page);
        }
        if asked.route.starts_with("GET") {
            return reply(200, webhook());
        }
        let (mut retried, mut skipped) = (vec![], vec![]);
        for id in asked.json()["eventIds"].as_array().unwrap() {
            let n = id.as_str().unwrap()[4..].parse().unwrap();
            match retry(n) {
                Retry::Refused(status) => return reply(status, r#"{"error":"no queue"}"#),
                Retry::Gone => {
                    skipped.push(json!({ "eventId": id, "reason": "payload_unavailable" }))
                }
                _ => {
                    queue.push(n);
                    retried.push(json!({ "eventId": id }));
                }
            }
        }
        reply(
            200,
            json!({ "retriedCount": retried.len(), "retried": retried, "skipped": skipped }),
        )
    })
    .await
}

async fn run(mock: &Mock, patience: Duration) -> Report {
    let missed = mock.limai().missed("whk_ledger", None).await.unwrap();
    assert!(missed.deliveries().is_sorted_by_key(|row| row.timestamp));
    let missed = missed.pace(10, Duration::ZERO).patience(patience);
    tokio::spawn(missed.requeue()).await.unwrap()
}

fn batches(mock: &Mock) -> Vec<usize> {
    let posts = mock
        .asked()
        .into_iter()
        .filter(|asked| asked.route.starts_with("POST"));
    posts
        .map(|asked| asked.json()["eventIds"].as_array().unwrap().len())
        .collect()
}

const PATIENT: Duration = Duration::from_secs(60);

#[tokio::test]
async fn one_goes_first_and_the_rest_follow_in_batches() {
    let mock = limai(35, |_| Retry::Succeeds).await;
    let report = run(&mock, PATIENT).await;
    assert!(report.is_complete() && report.delivered == 35, "{report:?}");
    assert_eq!(batches(&mock), [1, 10, 10, 10, 4]);
    assert_eq!(run(&mock, PATIENT).await.delivered, 0);
    assert_eq!(batches(&mock).len(), 5);
}

#[tokio::test]
async fn a_receiver_that_is_still_down_costs_one_attempt() {
    let mock = limai(35, |_| Retry::Fails).await;
    let report = run(&mock, PATIENT).await;
    assert!(matches!(report.stopped, Some(Stop::NotGettingThrough)));
    assert!(matches!(
        report.unfinished[0].fate,
        Fate::FailedAgain { .. }
    ));
    assert_eq!((report.not_tried, batches(&mock)), (34, vec![1]));
}

#[tokio::test]
async fn a_requeue_that_the_log_never_confirms_is_not_called_delivered() {
    let mock = limai(5, |_| Retry::NeverRuns).await;
    let report = run(&mock, Duration::from_millis(100)).await;
    assert_eq!(report.unfinished[0].fate, Fate::Unconfirmed);
    assert_eq!((report.delivered, report.not_tried), (0, 4));
}

#[tokio::test]
async fn an_event_that_always_fails_does_not_block_the_next_run() {
    let mock = limai(20, |n| {
        if n == 19 {
            Retry::Fails
        } else {
            Retry::Succeeds
        }
    })
    .await;
    assert_eq!(run(&mock, PATIENT).await.delivered, 0);
    let report = run(&mock, PATIENT).await;
    assert_eq!((report.delivered, report.not_tried), (19, 0));
    assert_eq!(report.unfinished[0].event_id, "evt_19");
}

#[tokio::test]
async fn payloads_that_are_gone_are_reported_and_stop_nothing() {
    let mock = limai(60, |n| {
        if n < 30 || n == 59 {
            Retry::Gone
        } else {
            Retry::Succeeds
        }
    })
    .await;
    let report = run(&mock, PATIENT).await;
    assert_eq!((report.delivered, report.unfinished.len()), (29, 31));
    assert!(
        report
            .unfinished
            .iter()
            .all(|event| event.fate == Fate::PayloadGone)
    );
    assert_eq!(batches(&mock)[..3], [1, 1, 10]);
}

#[tokio::test]
async fn a_500_queued_nothing_so_its_deliveries_are_not_tried() {
    let mock = limai(3, |_| Retry::Refused(500)).await;
    let report = run(&mock, PATIENT).await;
    assert_eq!((report.not_tried, report.unfinished.len()), (3, 0));
    let error = mock
        .limai()
        .retry("whk_ledger", &["evt_0"])
        .await
        .unwrap_err();
    assert!(error.status() == Some(500) && !error.may_have_taken_effect());
    assert!(
        error.to_string().contains("nothing was requeued"),
        "{error}"
    );
}

#[tokio::test]
async fn a_500_midway_leaves_its_batch_and_confirms_the_one_before() {
    // The trial, a round of ten, and a round whose second batch starts at 11.
    let retry = |n| {
        if n == 11 {
            Retry::Refused(500)
        } else {
            Retry::Succeeds
        }
    };
    let report = run(&limai(40, retry).await, PATIENT).await;
    assert!(matches!(&report.stopped, Some(Stop::Api(error)) if error.status() == Some(500)));
    assert_eq!(
        (report.delivered, report.unfinished.len(), report.not_tried),
        (21, 0, 19)
    );
}

#[tokio::test]
async fn a_gateways_failure_may_have_queued_them() {
    let report = run(&limai(3, |_| Retry::Refused(504)).await, PATIENT).await;
    assert_eq!(
        (&report.unfinished[0].fate, report.not_tried),
        (&Fate::Unconfirmed, 2)
    );
}

#[tokio::test]
async fn a_time_in_which_the_webhook_may_have_got_nothing_is_a_gap() {
    let not_registered = json!({ "gap": "not_registered", "before": webhook()["createdAt"] });
    let changed = json!({ "gap": "changed", "at": webhook()["updatedAt"] });
    for (since, verified, gaps) in [
        (
            Some("2031-01-01T00:00:00Z"),
            true,
            json!([not_registered, changed]),
        ),
        (Some("2031-02-01T00:00:00Z"), true, json!([changed])),
        (Some("2031-03-01T00:00:00Z"), true, json!([])),
        (None, false, json!([{ "gap": "not_receiving" }])),
    ] {
        let mut webhook = webhook();
        webhook["isVerified"] = verified.into();
        let mock = Mock::new(move |asked| match asked.query.is_empty() {
            true => reply(200, &webhook),
            false => reply(200, log_page(asked, &[])),
        })
        .await;
        let missed = mock.limai().missed("whk_ledger", since.map(time)).await;
        assert_eq!(json!(missed.unwrap().requeue().await.gaps), gaps);
    }
}
