//! Looking into the inbox, and putting it right.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use limbo_verify::{Bytes, Timestamp};

use super::SqlInbox;
use super::session::{EntryRow, Listing, Numbered, text};
use crate::Error;

/// Where an unfinished event stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It waits for a worker, or for the time of its next attempt.
    Waiting,
    /// A worker has taken it.
    Running,
    /// It stays until someone requeues or drops it.
    Parked,
}

impl State {
    /// `waiting`, `running` or `parked`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Parked => "parked",
        }
    }

    fn from_column(state: &str) -> Self {
        let known = [Self::Waiting, Self::Running];
        let found = known.into_iter().find(|known| known.as_str() == state);
        found.unwrap_or(Self::Parked)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// An unfinished event, without its body.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// What the inbox calls it. Numbers rise with arrival and are never used again.
    pub number: u64,
    /// The provider's name.
    pub provider: String,
    /// Whose event it is, if the receiver had tenants.
    pub tenant: Option<String>,
    /// The signed id.
    pub id: String,
    /// The type, as the vendor names it.
    pub kind: String,
    /// Where it stands.
    pub state: State,
    /// The attempts begun since it was stored or requeued.
    pub attempts: u32,
    /// When it was stored.
    pub received_at: Timestamp,
    /// When a waiting event may next be tried.
    pub next_attempt_at: Option<Timestamp>,
    /// Why the last attempt failed.
    pub last_error: Option<String>,
}

/// Which events to [list](SqlInbox::list). The default is all of them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Filter {
    /// Only those in this state.
    pub state: Option<State>,
    /// Only this provider's.
    pub provider: Option<String>,
    /// Only those with this signed id, of which each provider and tenant can have one.
    pub id: Option<String>,
}

impl From<State> for Filter {
    fn from(state: State) -> Self {
        Self {
            state: Some(state),
            ..Self::default()
        }
    }
}

/// How many of one provider's events are in each [`State`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Waiting for a worker or a retry.
    pub waiting: u64,
    /// Taken by a worker.
    pub running: u64,
    /// Parked.
    pub parked: u64,
}

impl SqlInbox {
    /// Up to `limit` unfinished events with numbers above `after`, oldest first. Begin with 0, and
    /// go on from the last number of each page.
    ///
    /// ```no_run
    /// # use limbo_verify_store::{Error, SqlInbox, State};
    /// # async fn requeue_all(inbox: SqlInbox) -> Result<(), Error> {
    /// for entry in inbox.list(&State::Parked.into(), 0, 100).await? {
    ///     inbox.requeue(entry.number).await?;
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn list(&self, filter: &Filter, after: u64, limit: u32) -> Result<Vec<Entry>, Error> {
        let listing = Listing {
            endpoint: Arc::clone(&self.0.name),
            filter: filter.clone(),
            numbers: (signed(after).saturating_add(1), i64::MAX),
            limit: limit.into(),
            bodies: false,
        };
        let entries = self.entries(listing).await?;
        Ok(entries.map(|(entry, _)| entry).collect())
    }

    /// One unfinished event, and the bytes that were signed.
    pub async fn show(&self, number: u64) -> Result<Option<(Entry, Bytes)>, Error> {
        let listing = Listing {
            endpoint: Arc::clone(&self.0.name),
            filter: Filter::default(),
            numbers: (signed(number), signed(number)),
            limit: 1,
            bodies: true,
        };
        Ok(self.entries(listing).await?.next())
    }

    /// Makes a parked or waiting event due now, with all its attempts before it. `false` means
    /// that there is no such event, or that a worker holds it.
    pub async fn requeue(&self, number: u64) -> Result<bool, Error> {
        let mut link = self.0.admin.lock().await;
        let event = self.numbered(number);
        let requeued = link.call(&event, |s, event| s.requeue(event)).await?;
        self.0.arrivals.send_replace(());
        Ok(requeued)
    }

    /// Drops a parked or waiting event unhandled. Its body goes and its id stays, so another
    /// delivery of it is a duplicate. `false` is as for [`requeue`](Self::requeue).
    pub async fn drop_event(&self, number: u64) -> Result<bool, Error> {
        let mut link = self.0.admin.lock().await;
        let event = self.numbered(number);
        Ok(link.call(&event, |s, event| s.discard(event)).await?)
    }

    /// The counts of each provider that has unfinished events, by its name.
    pub async fn counts(&self) -> Result<BTreeMap<String, Counts>, Error> {
        let mut link = self.0.admin.lock().await;
        let mut providers = BTreeMap::<_, Counts>::new();
        for (provider, state, count) in link.call(&*self.0.name, |s, name| s.counts(name)).await? {
            let counts = providers.entry(provider).or_default();
            *match State::from_column(&state) {
                State::Waiting => &mut counts.waiting,
                State::Running => &mut counts.running,
                State::Parked => &mut counts.parked,
            } += count.unsigned_abs();
        }
        Ok(providers)
    }

    async fn entries(
        &self,
        listing: Listing,
    ) -> Result<impl Iterator<Item = (Entry, Bytes)>, Error> {
        let mut link = self.0.admin.lock().await;
        let rows = link.call(&listing, |s, listing| s.list(listing)).await?;
        Ok(rows.into_iter().map(entry))
    }

    fn numbered(&self, number: u64) -> Numbered {
        Numbered {
            endpoint: Arc::clone(&self.0.name),
            number: signed(number),
        }
    }
}

fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn entry(row: EntryRow) -> (Entry, Bytes) {
    let (number, provider, tenant, id, kind, state, attempts, received, due, error, body) = row;
    let time = |millis| Timestamp::from_millisecond(millis).unwrap_or(Timestamp::MAX);
    let state = State::from_column(&state);
    let entry = Entry {
        number: number.unsigned_abs(),
        provider,
        tenant: tenant.map(text),
        id: text(id),
        kind: text(kind),
        state,
        attempts: attempts.try_into().unwrap_or(u32::MAX),
        received_at: time(received),
        next_attempt_at: (state == State::Waiting).then(|| time(due)),
        last_error: error.map(text),
    };
    (entry, body.unwrap_or_default().into())
}
