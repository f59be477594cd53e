//! The first half of catch-up: listing the failures before any of them is touched.

use std::collections::HashSet;
use std::fmt;
use std::time::Duration;

use futures_util::TryStreamExt;
use limbo_verify::Timestamp;

use super::gap::{self, Gap};
use super::{Client, DeliveryStatus, LogEntry, Webhook};
use crate::Error;

/// A webhook's failed and dead-lettered deliveries, ready to [`requeue`](Self::requeue).
///
/// ```
/// use limbo_verify_client::{Error, limai};
///
/// async fn catch_up(client: &limai::Client) -> Result<(), Error> {
///     let report = client.missed("whk_ledger", None).await?.requeue().await;
///     for event in &report.unfinished {
///         eprintln!("{}: {}", event.event_id, event.fate);
///     }
///     Ok(())
/// }
/// ```
#[must_use = "nothing is sent again until `requeue` is called"]
pub struct Missed {
    pub(super) client: Client,
    pub(super) webhook: Webhook,
    pub(super) gaps: Vec<Gap>,
    pub(super) deliveries: Vec<LogEntry>,
    pub(super) batch: usize,
    pub(super) pause: Duration,
    pub(super) patience: Duration,
    pub(super) progress: Box<dyn FnMut(usize) + Send + Sync>,
}

impl Client {
    /// Lists the webhook's failed and dead-lettered deliveries: all, or those since a time.
    pub async fn missed(&self, id: &str, since: Option<Timestamp>) -> Result<Missed, Error> {
        let webhook = self.webhook(id).await?;
        let (mut deliveries, mut seen) = (Vec::new(), HashSet::new());
        // In this order, since a delivery moves from the first list to the second.
        for status in [DeliveryStatus::Failed, DeliveryStatus::DeadLettered] {
            let mut rows = self.deliveries(id, Some(status));
            while let Some(mut row) = rows.try_next().await? {
                let wanted = row.is_failed() && since.is_none_or(|since| row.timestamp >= since);
                if wanted && seen.insert(row.event_id.clone()) {
                    row.response_body = None;
                    deliveries.push(row);
                }
            }
        }
        deliveries.reverse();
        deliveries.sort_by_key(|row| row.timestamp);
        Ok(Missed {
            client: self.clone(),
            gaps: gap::find(&webhook, since),
            webhook,
            deliveries,
            batch: 50,
            pause: Duration::from_secs(1),
            patience: Duration::from_secs(60),
            progress: Box::new(|_| {}),
        })
    }
}

impl Missed {
    /// The webhook, as it was when the listing began.
    pub fn webhook(&self) -> &Webhook {
        &self.webhook
    }

    /// The parts of the window that the log does not cover. With no start to the window, only a
    /// gap that is still open is reported.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// The deliveries, one for each event, oldest first. Their `response_body` is left out, to
    /// bound the memory that a long list takes.
    pub fn deliveries(&self) -> &[LogEntry] {
        &self.deliveries
    }

    /// How many deliveries are requeued at a time, and how long the pause after them is. The
    /// default is 50 and a second. The log is polled at the same interval.
    pub fn pace(mut self, batch: usize, pause: Duration) -> Self {
        self.batch = batch.max(1);
        self.pause = pause;
        self
    }

    /// How long the log may show no new outcome before the rest count as unconfirmed. The default
    /// is a minute.
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = limit;
        self
    }

    /// Calls `progress` after each batch, with the number of deliveries tried so far.
    pub fn on_progress(mut self, progress: impl FnMut(usize) + Send + Sync + 'static) -> Self {
        self.progress = Box::new(progress);
        self
    }
}

impl fmt::Debug for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Missed")
            .field("webhook", &self.webhook.id)
            .field("deliveries", &self.deliveries.len())
            .finish_non_exhaustive()
    }
}
