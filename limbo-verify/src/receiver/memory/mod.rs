mod done;
mod shard;

use std::fmt;
use std::hash::Hasher;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use siphasher::sip128::{Hasher128, SipHasher13};
use tokio::time::Instant;

use self::shard::Shard;
use super::store::{Claim, EventKey, Store, StoreError, Token};

/// Small enough to index again in about a millisecond, and large enough that the few places where
/// each shard is written stay in the cache.
const IDS_PER_SHARD: usize = 32_768;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A keyed 128-bit hash that stands for an [`EventKey`], so that every id takes the same room.
pub(super) type Digest = [u64; 2];

/// Nanoseconds since the store was made.
pub(super) type Moment = u64;

/// Ids in this process's memory: for tests, and for one process that may repeat an event after a
/// restart. Clones share the ids.
///
/// It grows as needed up to its capacity. When full it forgets done ids, oldest first, and says
/// so in the log; it never forgets a live claim. Above 32,768 ids it is split into shards, and the
/// id forgotten is the oldest of its shard.
#[derive(Clone)]
pub struct MemoryStore(Arc<Shared>);

struct Shared {
    shards: Box<[Padded<Mutex<Shard>>]>,
    hasher: SipHasher13,
    epoch: Instant,
    capacity: usize,
    /// Done ids in all shards. A full store only reads it, so threads do not fight over it.
    held: Padded<AtomicUsize>,
    next_warning: AtomicU64,
}

/// Keeps neighbours off each other's cache line.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

impl MemoryStore {
    /// A store for up to a million done ids.
    pub fn new() -> Self {
        Self::with_capacity(1_000_000)
    }

    /// A store for up to `ids` done ids. A receiver refuses to start on one with room for none.
    pub fn with_capacity(ids: usize) -> Self {
        let shards = ids.div_ceil(IDS_PER_SHARD).min(16_384).next_power_of_two();
        Self(Arc::new(Shared {
            shards: (0..shards).map(|_| Padded::default()).collect(),
            hasher: SipHasher13::new_with_keys(Token::random().get(), Token::random().get()),
            epoch: Instant::now(),
            capacity: ids,
            held: Padded::default(),
            next_warning: AtomicU64::new(0),
        }))
    }

    #[inline]
    pub(super) fn digest(&self, key: EventKey<'_>) -> Digest {
        // 0xFF and 0xFE are in no UTF-8 text, so two different keys never give the same bytes.
        let mut hasher = self.0.hasher;
        hasher.write(key.id.as_bytes());
        hasher.write_u8(0xFF);
        hasher.write(key.provider.as_bytes());
        if let Some(tenant) = key.tenant {
            hasher.write_u8(0xFE);
            hasher.write(tenant.as_bytes());
        }
        hasher.finish128().as_u64().into()
    }

    #[inline]
    pub(super) fn claim_digest(
        &self,
        digest: Digest,
        token: Token,
        now: Moment,
        lease: Duration,
    ) -> Claim {
        self.shard(digest)
            .claim(digest, token, now, after(now, lease))
    }

    #[inline]
    pub(super) fn complete_digest(&self, digest: Digest, now: Moment, retention: Duration) {
        let held = &self.0.held.0;
        let mut shard = self.shard(digest);
        shard.end_lease(digest, None);
        if let Some(end) = shard.done.end_of(digest, now) {
            *end = after(now, retention).max(*end);
            return;
        }
        // Two out for one in clears a backlog of expired ids without a pause or a task.
        let expired = (0..2).filter(|_| shard.done.forget_expired(now)).count();
        let mut forgot = false;
        if expired == 2 {
            held.fetch_sub(1, Relaxed);
        } else if expired == 0 {
            forgot = held.load(Relaxed) >= self.0.capacity && shard.done.forget_oldest();
            if !forgot {
                held.fetch_add(1, Relaxed);
            }
        }
        shard.done.push(digest, after(now, retention));
        drop(shard);

        if forgot && now >= self.0.next_warning.load(Relaxed) {
            let next = after(now, WARNING_INTERVAL);
            self.0.next_warning.store(next, Relaxed);
            tracing::warn!(
                capacity = self.0.capacity,
                "the memory store is full and is forgetting its oldest ids, so their duplicates \
                 would be handled again; use a durable store or a larger capacity"
            );
        }
    }

    #[inline]
    pub(super) fn release_digest(&self, digest: Digest, token: Token) {
        self.shard(digest).end_lease(digest, Some(token));
    }

    #[inline]
    pub(super) fn now(&self) -> Moment {
        after(0, self.0.epoch.elapsed())
    }

    #[inline]
    fn shard(&self, digest: Digest) -> MutexGuard<'_, Shard> {
        let shard = &self.0.shards[digest[1] as usize & (self.0.shards.len() - 1)];
        shard.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[inline]
fn after(moment: Moment, span: Duration) -> Moment {
    moment.saturating_add(span.as_nanos().try_into().unwrap_or(Moment::MAX))
}

#[async_trait]
impl Store for MemoryStore {
    async fn prepare(&self) -> Result<(), StoreError> {
        match self.0.capacity {
            0 => Err("a memory store needs room for at least one id".into()),
            _ => Ok(()),
        }
    }

    async fn claim(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<Claim, StoreError> {
        Ok(self.claim_digest(self.digest(key), token, self.now(), lease))
    }

    async fn renew(
        &self,
        key: EventKey<'_>,
        token: Token,
        lease: Duration,
    ) -> Result<bool, StoreError> {
        let (digest, now) = (self.digest(key), self.now());
        Ok(self.shard(digest).renew(digest, token, after(now, lease)))
    }

    async fn complete(&self, key: EventKey<'_>, retention: Duration) -> Result<(), StoreError> {
        self.complete_digest(self.digest(key), self.now(), retention);
        Ok(())
    }

    async fn release(&self, key: EventKey<'_>, token: Token) -> Result<(), StoreError> {
        self.release_digest(self.digest(key), token);
        Ok(())
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore")
            .field("held", &self.0.held.0.load(Relaxed))
            .field("capacity", &self.0.capacity)
            .finish()
    }
}
