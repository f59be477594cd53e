//! The second half of catch-up: spending each delivery's one further attempt with care.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use futures_util::TryStreamExt;
use limbo_verify::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{Gap, LogEntry, Missed, SkipReason};
use crate::Error;

/// Single deliveries offered as the trial. If LimAI takes none, it has few payloads left to spend.
const MAX_TRIALS: usize = 10;
const MIN_POLL: Duration = Duration::from_millis(50);

/// What a catch-up did.
#[derive(Debug, Default)]
#[must_use = "some events may be unfinished"]
#[non_exhaustive]
pub struct Report {
    /// Deliveries that the log now shows as acknowledged.
    pub delivered: usize,
    /// Those that were tried and are not known to be, oldest first.
    pub unfinished: Vec<Unfinished>,
    /// Those that were left, and so still have their further attempt.
    pub not_tried: usize,
    /// Why the run ended early.
    pub stopped: Option<Stop>,
    /// The parts of the window that the log does not cover.
    pub gaps: Vec<Gap>,
}

impl Report {
    /// Whether every delivery that was listed is now acknowledged. See also [`gaps`](Self::gaps).
    pub fn is_complete(&self) -> bool {
        self.unfinished.is_empty() && self.not_tried == 0
    }
}

/// Why a catch-up ended early.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Stop {
    /// Nothing in the trial or in a later round was acknowledged.
    #[error(
        "what was requeued did not get through, so the rest keep their further attempt; the \
         receiver must be up at the URL, and hold the secret, that each was first queued with"
    )]
    NotGettingThrough,
    /// A call to LimAI failed.
    #[error(transparent)]
    Api(Error),
}

/// A delivery that catch-up tried and that is not known to be acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unfinished {
    /// The event's id.
    #[serde(rename = "id")]
    pub event_id: String,
    /// Its type.
    #[serde(rename = "type")]
    pub kind: String,
    /// Its time in the log.
    pub timestamp: Timestamp,
    /// What became of it.
    #[serde(flatten)]
    pub fate: Fate,
}

/// What became of an unfinished delivery.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "code", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Fate {
    /// LimAI no longer has the payload, so no retry can ever send it.
    PayloadGone,
    /// It was sent again, and failed again.
    #[non_exhaustive]
    FailedAgain {
        /// The endpoint's status, if it answered.
        response_code: Option<u16>,
    },
    /// It may be on the queue, but the log shows no outcome yet.
    Unconfirmed,
    /// LimAI did not requeue it, and the log still shows it as failed.
    #[non_exhaustive]
    Skipped {
        /// LimAI's reason, if it gave one.
        reason: Option<String>,
    },
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PayloadGone => f.write_str("LimAI no longer has its payload"),
            Self::FailedAgain { response_code } => match response_code {
                Some(status) => write!(f, "it failed again, with status {status}"),
                None => f.write_str("it failed again, with no answer"),
            },
            Self::Unconfirmed => f.write_str("the log shows no outcome yet"),
            Self::Skipped { reason } => match reason {
                Some(reason) => write!(f, "LimAI did not requeue it: {reason:?}"),
                None => f.write_str("LimAI did not requeue it"),
            },
        }
    }
}

/// Deliveries whose outcome is still to be read from the log: each one's row as it was listed, and
/// its fate if the log says nothing more.
type Open<'a> = HashMap<&'a str, (&'a LogEntry, Fate)>;

impl Missed {
    /// Has LimAI send the deliveries again, and reads from its log how each fared.
    ///
    /// One goes first, alone. The rest follow in paced batches, oldest first, in rounds that
    /// double in size. The run stops at a round in which nothing gets through, so a receiver that
    /// is still down costs one attempt. Deliveries that earlier runs tried go last, so an event
    /// that always fails does not block the others for ever.
    ///
    /// It keeps no state: after an interruption, list and requeue again.
    pub async fn requeue(mut self) -> Report {
        let mut queue = std::mem::take(&mut self.deliveries);
        queue.sort_by_key(|row| row.retry_count);
        // The newest make the best trials, being the likeliest to have their payload.
        let fresh = queue.partition_point(|row| row.retry_count == queue[0].retry_count);
        let trials = fresh.min(MAX_TRIALS);
        queue[..fresh].rotate_right(trials);
        queue[..trials].reverse();

        let mut report = Report {
            not_tried: queue.len(),
            gaps: std::mem::take(&mut self.gaps),
            ..Report::default()
        };
        let mut size = self.batch;
        while report.not_tried > 0 && report.stopped.is_none() {
            let tried = queue.len() - report.not_tried;
            let is_trial = report.delivered == 0 && tried < MAX_TRIALS;
            let round = &queue[tried..][..report.not_tried.min(if is_trial { 1 } else { size })];
            let before = report.delivered;
            report.stopped = self.round(round, tried, &mut report).await.err();
            if !is_trial && report.delivered > before {
                size = size.saturating_mul(2);
            }
        }
        report.unfinished.sort_by_key(|event| event.timestamp);
        report
    }

    async fn round(
        &mut self,
        rows: &[LogEntry],
        tried: usize,
        report: &mut Report,
    ) -> Result<(), Stop> {
        let (delivered, unfinished) = (report.delivered, report.unfinished.len());
        let mut open = Open::new();
        let result = async {
            let mut tried = tried;
            for batch in rows.chunks(self.batch) {
                let any_queued = match self.offer(batch, &mut open, report).await {
                    Err(error) if !error.may_have_taken_effect() => {
                        // The round's earlier batches were queued, and have outcomes to report.
                        self.confirm(&mut open, report).await?;
                        return Err(error);
                    }
                    offered => offered?,
                };
                tried += batch.len();
                (self.progress)(tried);
                if any_queued {
                    sleep(self.pause).await;
                }
            }
            self.confirm(&mut open, report).await
        };
        let result = result.await;
        for (row, fate) in open.into_values() {
            report.leave(row, fate);
        }
        result.map_err(Stop::Api)?;

        let spent =
            |event: &Unfinished| matches!(event.fate, Fate::FailedAgain { .. } | Fate::Unconfirmed);
        let wasted =
            report.delivered == delivered && report.unfinished[unfinished..].iter().any(spent);
        if wasted && report.not_tried > 0 {
            return Err(Stop::NotGettingThrough);
        }
        Ok(())
    }

    /// Asks LimAI to requeue one batch, and says whether it took any.
    async fn offer<'a>(
        &self,
        batch: &'a [LogEntry],
        open: &mut Open<'a>,
        report: &mut Report,
    ) -> Result<bool, Error> {
        let ids: Vec<&str> = batch.iter().map(|row| &*row.event_id).collect();
        let retry = || self.client.retry(&self.webhook.id, &ids);
        let limited = |error: &Error| error.status() == Some(429);
        let answer = match self.client.api.repeat(retry, limited).await {
            Err(error) if !error.may_have_taken_effect() => return Err(error),
            answer => answer,
        };
        report.not_tried -= batch.len();
        let unconfirmed = |row: &'a LogEntry| (&*row.event_id, (row, Fate::Unconfirmed));
        open.extend(batch.iter().map(unconfirmed));

        let answer = answer?;
        let retried: HashSet<_> = answer.retried.iter().map(|r| &r.event_id).collect();
        let skipped = answer.skipped.iter().map(|s| (&s.event_id, &s.reason));
        let skipped: HashMap<_, _> = skipped.collect();
        for row in batch.iter().filter(|row| !retried.contains(&row.event_id)) {
            let reason = match skipped.get(&row.event_id) {
                Some(Some(SkipReason::PayloadUnavailable)) => {
                    open.remove(&*row.event_id);
                    report.leave(row, Fate::PayloadGone);
                    continue;
                }
                Some(Some(SkipReason::Other(reason))) => Some(reason.clone()),
                _ => None,
            };
            open.insert(&row.event_id, (row, Fate::Skipped { reason }));
        }
        Ok(!retried.is_empty())
    }

    /// Polls the log until no open delivery is under way, or it has been still for too long.
    async fn confirm(&self, open: &mut Open<'_>, report: &mut Report) -> Result<(), Error> {
        let mut last_outcome = Instant::now();
        while !open.is_empty() {
            let before = open.len();
            self.read_outcomes(open, report).await?;
            if open.len() < before {
                last_outcome = Instant::now();
            }
            let under_way = open.values().any(|(_, fate)| *fate == Fate::Unconfirmed);
            if !under_way || last_outcome.elapsed() >= self.patience {
                break;
            }
            sleep(self.pause.max(MIN_POLL)).await;
        }
        Ok(())
    }

    /// Reads the log as far back as the oldest open delivery. It is read unfiltered, since LimAI
    /// does not document its word for success.
    async fn read_outcomes(&self, open: &mut Open<'_>, report: &mut Report) -> Result<(), Error> {
        let mut unseen: HashSet<&str> = open.keys().copied().collect();
        let mut log = self.client.deliveries(&self.webhook.id, None);
        while !unseen.is_empty()
            && let Some(now) = log.try_next().await?
        {
            let Some(id) = unseen.take(&*now.event_id) else {
                continue;
            };
            let listed = open[id].0;
            // Until the queue gets to it, the row can still show the failure that was listed.
            let attempt = |row: &LogEntry| (row.retry_count, row.timestamp, row.duration_ms);
            if now.is_delivered() {
                open.remove(id);
                report.delivered += 1;
            } else if !now.is_failed() {
                open.insert(id, (listed, Fate::Unconfirmed));
            } else if attempt(&now) != attempt(listed) {
                open.remove(id);
                let response_code = now.response_code;
                report.leave(listed, Fate::FailedAgain { response_code });
            }
        }
        Ok(())
    }
}

impl Report {
    fn leave(&mut self, row: &LogEntry, fate: Fate) {
        self.unfinished.push(Unfinished {
            event_id: row.event_id.clone(),
            kind: row.kind.clone(),
            timestamp: row.timestamp,
            fate,
        });
    }
}
