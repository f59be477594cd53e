//! The inbox's gauges, reported by any process that receives or works.

use std::sync::Weak;
use std::time::Duration;

use futures_util::FutureExt;

use super::{ADMIN, Shared, SqlInbox, status};

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn keep_reporting(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        report(SqlInbox(shared)).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn report(inbox: SqlInbox) {
    let all = inbox.ask(ADMIN, (), |c, (endpoint, ())| {
        status::unfinished(c, endpoint).boxed()
    });
    // Receivers and workers log an outage already. The gauges keep their last values.
    for status in all.await.unwrap_or_default() {
        let labels = [
            ("endpoint", inbox.endpoint().name.clone()),
            ("provider", status.provider),
        ];
        let set = |name: &'static str, value: u64| metrics::gauge!(name, &labels).set(value as f64);
        set(
            "limbo_verify_inbox_depth",
            status.counts.waiting + status.counts.running,
        );
        set("limbo_verify_inbox_parked", status.counts.parked);
        set(
            "limbo_verify_inbox_oldest_waiting_seconds",
            status.oldest_waiting_secs.unwrap_or(0),
        );
        let last = status
            .last_received_at
            .map_or(0, |time| time.as_second().unsigned_abs());
        set("limbo_verify_inbox_last_received_timestamp_seconds", last);
    }
}
