//! What the inbox asks of a database. Spans are in milliseconds.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use limbo_verify::RawEvent;
use limbo_verify::receiver::{Put, async_trait};

use super::Filter;
use crate::driver::{Fault, Request};
use crate::sql::Digest;

#[async_trait]
pub(crate) trait InboxSession: Send {
    /// Gives the keys of the events that were new.
    async fn put(&mut self, batch: &[PutRequest]) -> Result<Vec<Vec<u8>>, Fault>;

    /// Applies a worker's updates, and then takes events for it.
    async fn exchange(&mut self, exchange: &Exchange) -> Result<Vec<TakenRow>, Fault>;

    async fn list(&mut self, listing: &Listing) -> Result<Vec<EntryRow>, Fault>;

    /// Gives provider, state and count.
    async fn counts(&mut self, endpoint: &str) -> Result<Vec<(String, String, i64)>, Fault>;

    async fn requeue(&mut self, event: &Numbered) -> Result<bool, Fault>;

    async fn discard(&mut self, event: &Numbered) -> Result<bool, Fault>;

    async fn sweep(&mut self) -> Result<bool, Fault>;
}

pub(crate) struct PutRequest {
    pub(crate) key: Digest,
    pub(crate) endpoint: Arc<str>,
    pub(crate) event: RawEvent,
    pub(crate) retention: i64,
}

impl Request for PutRequest {
    type Session = dyn InboxSession;
    type Reply = Put;

    fn bytes(&self) -> usize {
        self.event.body.len()
    }

    fn send<'a>(
        session: &'a mut Self::Session,
        batch: &'a [Self],
    ) -> BoxFuture<'a, Result<Vec<Put>, Fault>> {
        Box::pin(async {
            let mut new: HashSet<_> = session.put(batch).await?.into_iter().collect();
            // Of two copies in one batch, the first takes the key out.
            let put = |request: &Self| match new.remove(&request.key[..]) {
                true => Put::Stored,
                false => Put::Duplicate,
            };
            Ok(batch.iter().map(put).collect())
        })
    }

    fn sweep(session: &mut Self::Session) -> BoxFuture<'_, Result<bool, Fault>> {
        session.sweep()
    }
}

pub(crate) struct Exchange {
    pub(crate) endpoint: Arc<str>,
    pub(crate) provider: &'static str,
    pub(crate) updates: Vec<Update>,
    /// How many events to take, under which token, and for how long.
    pub(crate) wanted: i64,
    pub(crate) token: i64,
    pub(crate) lease: i64,
}

/// A worker's hold on one event.
#[derive(Clone, Copy)]
pub(crate) struct Hold {
    pub(crate) number: i64,
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub(crate) key: Digest,
    pub(crate) token: i64,
}

/// A change to an event. It needs the token, except that success counts even if the lease was lost.
#[derive(Clone)]
pub(crate) struct Update {
    pub(crate) hold: Hold,
    pub(crate) state: &'static str,
    pub(crate) due_in: i64,
    /// 1 to give back the attempt that taking the event spent.
    pub(crate) refund: i64,
    pub(crate) error: Option<String>,
}

/// Number, key, attempts, whether the last lease ran out, last error, tenant, id, kind, body.
///
/// Taking an event spends an attempt, unless its last lease ran out.
pub(crate) type TakenRow = (
    i64,
    Vec<u8>,
    i64,
    bool,
    Option<Text>,
    Option<Text>,
    Text,
    Text,
    Vec<u8>,
);

pub(crate) struct Listing {
    pub(crate) endpoint: Arc<str>,
    pub(crate) filter: Filter,
    /// The lowest and highest number.
    pub(crate) numbers: (i64, i64),
    pub(crate) limit: i64,
    pub(crate) bodies: bool,
}

/// Number, provider, tenant, id, kind, state, attempts, received, due, last error, body.
pub(crate) type EntryRow = (
    i64,
    String,
    Option<Text>,
    Text,
    Text,
    String,
    i64,
    i64,
    i64,
    Option<Text>,
    Option<Vec<u8>>,
);

pub(crate) struct Numbered {
    pub(crate) endpoint: Arc<str>,
    pub(crate) number: i64,
}

/// UTF-8, which is stored as bytes because it may hold NUL.
pub(crate) type Text = Vec<u8>;

pub(crate) fn text(bytes: Text) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}
