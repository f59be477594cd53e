//! The loop that takes events, keeps their leases and records their endings.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use limbo_verify::receiver::Token;
use tokio::sync::{oneshot, watch};
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};

use super::SqlInbox;
use super::attempt::{ABANDONED, Attempt, Ending, Handler};
use super::builder::Settings;
use super::session::{Exchange, InboxSession, Update};
use crate::Error;
use crate::driver::{Link, millis};

/// The most events taken in one statement.
const TAKE: usize = 256;
/// The longest pause after the database has failed.
const PAUSE: Duration = Duration::from_secs(1);
/// How long a draining worker tries to record its last endings.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// A running worker, made by [`SqlInbox::worker`]. It goes on if this handle is dropped.
#[derive(Clone, Debug)]
#[must_use = "keep it, to call `drain` at shutdown"]
pub struct Worker {
    draining: watch::Sender<bool>,
}

impl Worker {
    pub(super) async fn start(
        inbox: SqlInbox,
        settings: Settings,
        handler: Handler,
    ) -> Result<Self, Error> {
        let mut link = inbox.0.puts.link();
        link.connect().await?;
        #[cfg(feature = "metrics")]
        super::gauges::start(&inbox, Some(settings.provider));
        let (draining, signal) = watch::channel(false);
        let shift = Shift {
            inbox,
            link,
            settings,
            handler,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            endings: Vec::new(),
            renew_at: Instant::now(),
            suspects_cue: None,
        };
        tokio::spawn(shift.run(signal));
        Ok(Self { draining })
    }

    /// Stops taking events, and waits until those being handled are recorded.
    ///
    /// Handlers that outlast the [`drain_timeout`](super::WorkerBuilder::drain_timeout) are
    /// cancelled. Their events go back to the inbox with no attempt spent.
    pub async fn drain(&self) {
        self.draining.send_replace(true);
        self.draining.closed().await;
    }
}

struct Shift {
    inbox: SqlInbox,
    link: Link<dyn InboxSession>,
    settings: Settings,
    handler: Handler,
    tasks: JoinSet<Ending>,
    running: HashMap<Id, Attempt>,
    /// Not yet in the database.
    endings: Vec<Update>,
    renew_at: Instant,
    /// Lets a suspect begin, once its crash could cost no other event's ending.
    suspects_cue: Option<oneshot::Sender<()>>,
}

impl Shift {
    async fn run(mut self, mut draining: watch::Receiver<bool>) {
        let mut arrivals = self.inbox.0.arrivals.subscribe();
        while !*draining.borrow() {
            arrivals.mark_unchanged();
            // Taking more while a suspect waits for its cue could put that off for ever.
            let limit = if self.suspects_cue.is_some() { 0 } else { TAKE };
            let wanted = self.room().min(limit);
            if self.exchange(wanted).await == TAKE || !self.endings.is_empty() {
                continue;
            }
            let has_room = self.running.len() < self.settings.concurrency;
            let poll_interval = self.settings.poll_interval;
            tokio::select! {
                () = self.something_to_record(), if !self.running.is_empty() => {}
                _ = arrivals.changed(), if has_room => {}
                () = sleep(poll_interval), if has_room => {}
                Ok(()) = draining.changed() => {}
            }
        }
        self.drain().await;
    }

    async fn drain(&mut self) {
        let _ = tokio::time::timeout(self.settings.drain_timeout, self.finish()).await;
        self.tasks.abort_all();
        if tokio::time::timeout(LAST_WORDS, self.finish())
            .await
            .is_err()
        {
            tracing::error!(
                provider = self.settings.provider,
                events = self.endings.len() + self.running.len(),
                "the worker stopped with events unrecorded; they will be tried again"
            );
        }
    }

    async fn finish(&mut self) {
        while !(self.running.is_empty() && self.endings.is_empty()) {
            if self.endings.is_empty() {
                self.something_to_record().await;
            }
            self.exchange(0).await;
        }
    }

    fn room(&mut self) -> usize {
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            self.ended(joined);
        }
        self.settings.concurrency - self.running.len()
    }

    async fn something_to_record(&mut self) {
        tokio::select! {
            Some(joined) = self.tasks.join_next_with_id() => self.ended(joined),
            () = sleep_until(self.renew_at) => {}
        }
        // Handlers that are about to end can share this commit.
        loop {
            let room = self.room();
            tokio::task::yield_now().await;
            if self.room() == room {
                return;
            }
        }
    }

    fn ended(&mut self, joined: Result<(Id, Ending), JoinError>) {
        let (task, ending) = joined.unwrap_or_else(|error| match error.is_cancelled() {
            true => (error.id(), Ending::Interrupted),
            false => (error.id(), Ending::Failed("the handler panicked".into())),
        });
        if let Some(attempt) = self.running.remove(&task) {
            self.endings.push(attempt.end(ending, &self.settings));
        }
    }

    /// Records endings, renews leases if it is time, and starts up to `wanted` events. Gives the
    /// number taken.
    async fn exchange(&mut self, wanted: usize) -> usize {
        let Settings {
            provider, lease, ..
        } = self.settings;
        let began = Instant::now();
        let renewing = began >= self.renew_at;
        let mut updates = self.endings.clone();
        if renewing {
            updates.extend(self.running.values().map(|attempt| attempt.renewal(lease)));
        }
        let exchange = Exchange {
            endpoint: Arc::clone(&self.inbox.0.name),
            provider,
            updates,
            wanted: wanted as i64,
            token: Token::random().get().cast_signed(),
            lease: millis(lease),
        };
        let rows = match self.link.call(&exchange, |s, e| s.exchange(e)).await {
            Ok(rows) => rows,
            Err(fault) => {
                let error = Error::from(fault).to_string();
                tracing::warn!(provider, error, "the worker cannot use its inbox");
                sleep(PAUSE.min(lease / 4)).await;
                return 0;
            }
        };
        self.endings.clear();
        if renewing {
            self.renew_at = began + lease / 4;
        }
        let taken = rows.len();
        for row in rows {
            self.begin(Attempt::new(row, provider, exchange.token));
        }
        if let Some(cue) = self.suspects_cue.take_if(|_| self.endings.is_empty()) {
            let _ = cue.send(());
        }
        taken
    }

    /// Suspects run one at a time. Otherwise an event that kills its worker would be retried beside
    /// those that died with it, until they were all parked.
    fn begin(&mut self, mut attempt: Attempt) {
        let settings = &self.settings;
        let is_suspect = attempt.is_suspect(settings);
        if attempt.abandoned {
            let ending = Ending::Failed(ABANDONED.into());
            return self.endings.push(attempt.end(ending, settings));
        }
        if is_suspect
            && self
                .running
                .values()
                .any(|other| other.is_suspect(settings))
        {
            return self.endings.push(attempt.end(Ending::Deferred, settings));
        }
        let cue = is_suspect.then(|| {
            let (cue, cued) = oneshot::channel();
            self.suspects_cue = Some(cue);
            cued
        });
        let work = attempt.run(Arc::clone(&self.handler), settings.handler_timeout);
        let task = self.tasks.spawn(async move {
            if let Some(cue) = cue {
                let _ = cue.await;
            }
            work.await
        });
        self.running.insert(task.id(), attempt);
    }
}
