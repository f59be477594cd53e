//! One worker's connection, and the order of the statements in an exchange.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use limbo_verify::backend::{Consumer, Ending, Exchange, Reply, Subscription};
use limbo_verify::receiver::{StoreError, Token, async_trait};
use tokio::sync::watch;

use super::SqlInbox;
use super::endpoint::Endpoint;
use super::filing::{self, Unfiled};
use super::leases::{self, Write};
use super::recording::Recording;
use super::take::{self, Look};
use crate::Error;
use crate::sql::{Fault, Link, SILENCE};

/// How long a plain look stands in for others.
const PLAIN: Duration = Duration::from_millis(150);

/// Whose worker it is.
pub(super) struct Place {
    pub(super) endpoint: Arc<Endpoint>,
    pub(super) worker: Subscription,
    pub(super) queue: i64,
    /// Names its lease.
    pub(super) token: i64,
}

pub(super) struct SqlConsumer {
    place: Place,
    link: Link,
    /// Grows when the link proves slow, so that a large event is never cut off for good.
    patience: Duration,
    /// The last of the lanes of each kind that were looked at.
    lanes: [i64; 2],
    /// The parked events that are yet to be filed, until there are none.
    parked: Option<Unfiled>,
    has_filed: bool,
    /// The last exchange met a locked row.
    met_a_lock: bool,
    /// Until when the last look stands in for others, if it was a plain one.
    plain_until: Option<Instant>,
    /// The last take found events.
    took: bool,
    /// They were all that was wanted.
    has_backlog: bool,
    recording: Option<Recording>,
    arrivals: watch::Receiver<()>,
    inbox: SqlInbox,
    _listener: Arc<super::Task>,
}

impl SqlConsumer {
    pub(super) fn new(inbox: &SqlInbox, worker: Subscription) -> Self {
        let endpoint = Arc::clone(inbox.endpoint());
        let queue = endpoint.queue(worker.provider);
        let arrivals = endpoint.arrivals(queue);
        let token = i64::from(endpoint.database.owner()) << 32
            | (Token::random().get() >> 32).cast_signed();
        Self {
            link: Link::new(&endpoint.database),
            place: Place {
                queue,
                endpoint,
                worker,
                token,
            },
            patience: SILENCE,
            lanes: take::SHARED,
            parked: Some(Unfiled::Parked(0)),
            has_filed: false,
            met_a_lock: false,
            plain_until: None,
            took: false,
            has_backlog: false,
            recording: None,
            arrivals,
            inbox: inbox.clone(),
            _listener: inbox.listener(),
        }
    }

    async fn exchange_or_renew(&mut self, exchange: &Exchange) -> Result<Reply, Fault> {
        match self.exchange_all(exchange).await {
            // A lock on the inbox must not cost the running events their lease.
            Err(Fault::Locked(error)) if exchange.must_write => {
                let (provider, error) = (self.place.worker.provider, error.to_string());
                tracing::warn!(provider, error, "the inbox is locked");
                let numbers = exchange.endings.iter().map(|ending| ending.ticket.number);
                self.renew(exchange, numbers.collect()).await
            }
            result => result,
        }
    }

    async fn exchange_all(&mut self, exchange: &Exchange) -> Result<Reply, Fault> {
        // Where events are all but sure to be there, a look would only cost a round trip.
        let has_news = self.arrivals.has_changed().unwrap_or(false);
        let is_likely = has_news || (self.took && exchange.must_write);
        let is_assumed = is_likely && self.plain_until.is_some_and(|end| Instant::now() < end);
        if exchange.wanted > 0 {
            self.arrivals.mark_unchanged();
        }
        let look = match exchange.wanted {
            0 => Look::default(),
            _ if is_assumed => Look::assumed(self.has_backlog),
            _ => {
                let look = self.look(exchange).await?;
                self.plain_until = look.is_plain().then(|| Instant::now() + PLAIN);
                look
            }
        };
        let mut reply = match exchange.must_write || !look.lanes.is_empty() {
            true => self.record_and_take(exchange, &look).await?,
            false => Reply::default(),
        };
        (reply.can_reap, reply.more) = (look.can_reap && !exchange.reap, look.more);
        if exchange.wanted > 0 {
            let is_full = reply.taken.len() == exchange.wanted;
            let may_have_missed =
                is_assumed && !is_full && (look.goes_on || reply.taken.is_empty());
            if may_have_missed || reply.bytes() > exchange.bytes / 2 {
                self.plain_until = None;
            }
            reply.more |= may_have_missed;
            self.took = !reply.taken.is_empty();
            self.has_backlog = is_full;
        }
        Ok(reply)
    }

    async fn look(&mut self, exchange: &Exchange) -> Result<Look, Fault> {
        // A worker files what it finds at its start before it takes anything, so that the first
        // event of a record knows of the others. If that is slow, the two take turns.
        let filing_ends = Instant::now() + Duration::from_secs(u64::from(!self.has_filed));
        self.has_filed = true;
        loop {
            let (mut filed, argument) = (false, (&self.place, exchange, self.lanes));
            let look = self
                .link
                .call(&argument, |c, a| take::look(c, a.0, a.1, a.2).boxed());
            let mut look = look.await?;
            let waiting = look.has_unfiled.then_some(Unfiled::Waiting);
            for which in [self.parked, waiting].into_iter().flatten() {
                let argument = (&self.place, which);
                let highest = self
                    .link
                    .call(&argument, |c, a| filing::file(c, a.0, a.1).boxed());
                let highest = highest.await?;
                filed |= highest.is_some();
                if let Unfiled::Parked(_) = which {
                    self.parked = highest.map(Unfiled::Parked);
                }
            }
            if !filed || Instant::now() >= filing_ends {
                look.more |= filed;
                self.lanes = look.last_lanes;
                return Ok(look);
            }
        }
    }

    async fn write(&mut self, write: Write<'_>) -> Result<Reply, Fault> {
        let argument = (&self.place, write);
        self.link
            .call(&argument, |c, a| leases::write(c, a.0, &a.1).boxed())
            .await
    }

    /// Writes only the lease, with `unrecorded` in it.
    async fn renew(
        &mut self,
        exchange: &Exchange,
        unrecorded: HashSet<u64>,
    ) -> Result<Reply, Fault> {
        let write = Write {
            exchange,
            endings: &[],
            unrecorded,
            look: &Look::default(),
            reap: false,
        };
        self.write(write).await
    }

    async fn record_and_take(&mut self, exchange: &Exchange, look: &Look) -> Result<Reply, Fault> {
        // After a failure they are written over this connection, which reports its own.
        let recorded = match self.recording.take() {
            Some(recording) => recording.end().await,
            None => Some(HashSet::new()),
        };
        let is_recorded = |ending: &Ending| {
            (recorded.as_ref()).is_some_and(|numbers| numbers.contains(&ending.ticket.number))
        };
        let endings = Vec::from_iter(exchange.endings.iter().filter(|e| !is_recorded(e)));
        let write = |unrecorded| Write {
            exchange,
            endings: &endings,
            unrecorded,
            look,
            reap: exchange.reap,
        };

        // Finding out which rows are locked costs a lock on each, so it waits for a reason.
        if !self.met_a_lock {
            let recording = (recorded.is_some() && !look.lanes.is_empty())
                .then(|| Recording::start(&self.place, &self.inbox.0.upkeep, &endings))
                .flatten();
            let apart = recording.as_ref().map(|apart| apart.numbers.clone());
            match self.write(write(apart.unwrap_or_default())).await {
                Err(Fault::Locked(_)) => {}
                reply => {
                    let mut reply = reply?;
                    self.recording = recording;
                    // With nothing taken, no handler's beginning will bring the next exchange soon.
                    if let Some(last) = self.recording.take_if(|_| reply.taken.is_empty())
                        && last.end().await.is_some()
                    {
                        reply.unrecorded.clear();
                        reply.lost |= self.renew(exchange, HashSet::new()).await?.lost;
                    }
                    return Ok(reply);
                }
            }
        }
        let argument = (&self.place, &endings);
        let locked = self
            .link
            .call(&argument, |c, a| leases::locked(c, a.0, a.1).boxed());
        let locked = locked.await?;
        self.met_a_lock = !locked.is_empty();
        self.write(write(locked)).await
    }
}

#[async_trait]
impl Consumer for SqlConsumer {
    async fn exchange(&mut self, exchange: &Exchange) -> Result<Reply, StoreError> {
        let (began, patience) = (Instant::now(), self.patience);
        let result = tokio::time::timeout(patience, self.exchange_or_renew(exchange)).await;
        let needed = (2 * began.elapsed()).max(patience.mul_f32(0.9));
        self.patience = needed.clamp(SILENCE, 16 * SILENCE);
        Ok(result
            .map_err(|_| Link::silent(patience))?
            .map_err(Error::from)?)
    }

    fn arrivals(&self) -> watch::Receiver<()> {
        self.arrivals.clone()
    }
}
