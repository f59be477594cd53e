//! One worker's connection, and the order of the statements in an exchange.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join;
use limbo_verify::backend::{Consumer, Ending, Exchange, Next, Reply, Subscription};
use limbo_verify::receiver::{StoreError, Token, async_trait};
use tokio::sync::watch;

use super::SqlInbox;
use super::endpoint::Endpoint;
use super::filing::{self, Unfiled};
use super::leases::{self, Write};
use super::take::{self, Look};
use crate::Error;
use crate::sql::{Fault, Link, SILENCE};

/// How long a plain look stands in for others.
const PLAIN: Duration = Duration::from_millis(150);
/// So many successes are worth a commit of their own.
const MANY: usize = 256;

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
                let write = Write {
                    exchange,
                    unrecorded: exchange.endings.iter().collect(),
                    look: &Look::default(),
                    reap: false,
                };
                self.write(write).await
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
            _ if is_assumed => Look::assumed(),
            _ => {
                let look = self.look(exchange).await?;
                self.plain_until = look.is_plain().then(|| Instant::now() + PLAIN);
                look
            }
        };
        let mut reply = Reply::default();
        if exchange.must_write || !look.lanes.is_empty() {
            let write = |unrecorded| Write {
                exchange,
                unrecorded,
                look: &look,
                reap: exchange.reap,
            };
            // Finding out which rows are locked costs a lock on each, so it waits for a reason.
            let hopeful = match self.met_a_lock {
                true => None,
                false => Some(self.write_in_two(write(Vec::new())).await),
            };
            reply = match hopeful {
                None | Some(Err(Fault::Locked(_))) => {
                    let locked = self.locked(&exchange.endings).await?;
                    self.write(write(locked)).await?
                }
                Some(result) => result?,
            };
            self.met_a_lock = !reply.unrecorded.is_empty();
        }
        (reply.can_reap, reply.more) = (look.can_reap && !exchange.reap, look.more);
        if exchange.wanted > 0 {
            self.took = !reply.taken.is_empty();
            if is_assumed && !self.took {
                (self.plain_until, reply.more) = (None, true);
            }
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

    /// Records many successes over another connection, while this one takes and reads more. They
    /// stay in the lease until the next write, so nothing can take them in between.
    async fn write_in_two(&mut self, mut write: Write<'_>) -> Result<Reply, Fault> {
        let endings = write.exchange.endings.iter();
        let done: Vec<_> = endings.filter(|ending| ending.next == Next::Done).collect();
        let is_worth_it = done.len() >= MANY && !write.look.lanes.is_empty();
        let upkeep = is_worth_it.then(|| Arc::clone(&self.inbox.0.upkeep).try_lock_owned());
        let Some(Ok(mut upkeep)) = upkeep else {
            return self.write(write).await;
        };
        let script = leases::endings(&self.place, done.iter().copied());
        let (exchange, unrecorded) = (
            write.exchange,
            std::mem::replace(&mut write.unrecorded, done),
        );
        let record = upkeep.call(&script, |c, script| c.commit(script.clone()).boxed());
        let (reply, recorded) = join(self.write(write), record).await;
        recorded?;
        let mut reply = reply?;
        reply.unrecorded.clear();
        if reply.taken.is_empty() {
            // No handler's beginning will bring that next write soon.
            let (look, reap) = (&Look::default(), false);
            self.write(Write {
                exchange,
                unrecorded,
                look,
                reap,
            })
            .await?;
        }
        Ok(reply)
    }

    async fn locked<'a>(&mut self, endings: &'a [Ending]) -> Result<Vec<&'a Ending>, Fault> {
        let argument = (&self.place, endings);
        let locked = self
            .link
            .call(&argument, |c, a| leases::locked(c, a.0, a.1).boxed());
        let locked = locked.await?;
        Ok(endings
            .iter()
            .filter(|ending| locked.contains(&ending.ticket.number))
            .collect())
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
