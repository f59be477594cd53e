//! The inbox's depth and parked events, reported by any process that receives or works.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, Once, PoisonError, Weak};
use std::time::Duration;

use super::{Shared, SqlInbox};

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Gauges {
    started: Once,
    /// Those seen so far, whose gauges must fall to zero when they have no rows left.
    providers: Mutex<BTreeSet<String>>,
}

impl Default for Gauges {
    fn default() -> Self {
        Self {
            started: Once::new(),
            providers: Mutex::default(),
        }
    }
}

pub(super) fn start(inbox: &SqlInbox, provider: Option<&str>) {
    let Gauges { started, providers } = &inbox.0.gauges;
    let mut providers = providers.lock().unwrap_or_else(PoisonError::into_inner);
    providers.extend(provider.map(str::to_owned));
    started.call_once(|| drop(tokio::spawn(follow(Arc::downgrade(&inbox.0)))));
}

async fn follow(shared: Weak<Shared>) {
    while let Some(shared) = shared.upgrade() {
        report(SqlInbox(shared)).await;
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn report(inbox: SqlInbox) {
    // Receivers and workers log an outage already. The gauges keep their last values.
    let Ok(counts) = inbox.counts().await else {
        return;
    };
    let providers = inbox.0.gauges.providers.lock();
    let mut providers = providers.unwrap_or_else(PoisonError::into_inner);
    providers.extend(counts.keys().cloned());
    for provider in providers.iter() {
        let counts = counts.get(provider).copied().unwrap_or_default();
        let labels = [
            ("endpoint", inbox.0.name.to_string()),
            ("provider", provider.clone()),
        ];
        metrics::gauge!("limbo_verify_inbox_depth", &labels)
            .set((counts.waiting + counts.running) as f64);
        metrics::gauge!("limbo_verify_inbox_parked", &labels).set(counts.parked as f64);
    }
}
