use metrics_util::debugging::{DebugValue, DebuggingRecorder};

use crate::*;

#[tokio::test(start_paused = true)]
async fn metrics_count_outcomes_keys_and_times_with_no_label_from_a_request() {
    let recorder = DebuggingRecorder::new();
    let _local = ::metrics::set_default_local_recorder(&recorder);
    let receiver = receiver().await;
    begin(&receiver, "a", 2, Ok(())).await.await.unwrap();
    let aged = limbo_verify::sign::<Limbo>(body("a").as_bytes(), &secret(), NOW - 7);
    let _ = receiver.receive(body("a"), &aged, succeed).await;
    let _ = receiver.receive(body("b"), &aged, succeed).await;

    let mut found = Vec::new();
    for (key, _, _, value) in recorder.snapshotter().snapshot().into_vec() {
        let labels: Vec<_> = key
            .key()
            .labels()
            .map(|l| format!("{}={}", l.key(), l.value()))
            .collect();
        let value = match value {
            DebugValue::Counter(count) => count.to_string(),
            DebugValue::Histogram(values) => format!("{values:?}"),
            DebugValue::Gauge(value) => value.to_string(),
        };
        found.push(format!("{} {} {value}", key.key().name(), labels.join(",")));
    }
    found.sort();
    assert_eq!(
        found,
        [
            "limbo_verify_deliveries_total provider=limbo,outcome=bad_signature 1",
            "limbo_verify_deliveries_total provider=limbo,outcome=duplicate 1",
            "limbo_verify_deliveries_total provider=limbo,outcome=handled 1",
            "limbo_verify_delivery_age_seconds provider=limbo [0.0, 7.0]",
            "limbo_verify_handler_seconds provider=limbo [2.0]",
            "limbo_verify_key_matches_total provider=limbo,key=0 2",
        ]
    );
}
