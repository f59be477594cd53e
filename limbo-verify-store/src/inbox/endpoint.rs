//! What every statement about one endpoint needs to know.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use limbo_verify::receiver::{EventKey, Token};
use tokio::sync::watch;

use crate::driver::StoredKey;
use crate::sql::{Database, Dialect, Digest};

/// PostgreSQL commits announcements one at a time, so they are spaced out. A worker that has heard
/// one looks again after this long.
const ANNOUNCEMENTS: Duration = Duration::from_millis(5);
/// How far the stored time of a provider's last arrival may lag.
const ARRIVAL_LAG: Duration = Duration::from_secs(1);
/// How long bodies are kept unless a service says otherwise, in milliseconds.
const KEEP_BODIES: i64 = 7 * 86_400_000;

pub(crate) struct Endpoint {
    pub(crate) database: Arc<dyn Database>,
    pub(crate) sql: Dialect,
    pub(crate) name: String,
    /// The name, as SQL.
    pub(super) quoted: String,
    /// In milliseconds, and negative until it is set.
    pub(super) keep_bodies: AtomicI64,
    /// Tells this handle's announcements from others'.
    speaker: u64,
    queues: Mutex<HashMap<i64, QueueState>>,
}

#[derive(Default)]
struct QueueState {
    arrivals: watch::Sender<()>,
    announced_at: Option<Instant>,
    noted_at: Option<Instant>,
}

impl Endpoint {
    pub(super) fn new(database: Arc<dyn Database>, name: &str) -> Self {
        let sql = database.dialect();
        Self {
            database,
            sql,
            name: name.into(),
            quoted: sql.text(name),
            keep_bodies: AtomicI64::new(-1),
            speaker: Token::random().get(),
            queues: Mutex::default(),
        }
    }

    /// The key of an event, or of a record if `id` is its name.
    pub(super) fn key(&self, provider: &str, tenant: Option<&str>, id: &str) -> Digest {
        StoredKey::new(&self.name, EventKey::new(provider, tenant, id)).digest()
    }

    /// The number of the queue that holds this endpoint's events from `provider`.
    pub(crate) fn queue(&self, provider: &str) -> i64 {
        short(&self.key(provider, None, ""))
    }

    /// The assignments that finish an event.
    pub(crate) fn finish(&self) -> String {
        self.finish_keeping(self.keep_millis())
    }

    /// The assignments that drop an event. An operator's handle does not know how long the service
    /// keeps bodies, so unless it was told, it goes by [what was noted](Self::note_keeping).
    pub(super) fn drop_event(&self) -> String {
        let finish = match self.keeps_bodies() {
            Some(_) => self.finish(),
            None => self.finish_keeping(format_args!(
                "coalesce((SELECT keep_bodies FROM limbo_verify_sources AS source WHERE endpoint = {}
                           AND source.provider = limbo_verify_inbox.provider), {KEEP_BODIES})",
                self.quoted
            )),
        };
        finish + ", dropped = 1"
    }

    /// PostgreSQL's procedure `limbo_verify_finish` must do the same.
    fn finish_keeping(&self, millis: impl Display) -> String {
        let (now, span) = (self.sql.now(), self.sql.span(&millis));
        format!(
            "state = 'done', version = version + 1, crash = 0, finished_at = {now},
             body = CASE WHEN {millis} > 0 THEN body END,
             last_error = CASE WHEN {millis} > 0 THEN last_error END,
             due_at = {now} + CASE WHEN {millis} > 0 THEN {span} ELSE retention END"
        )
    }

    pub(crate) fn keep_millis(&self) -> i64 {
        self.keeps_bodies().unwrap_or(KEEP_BODIES)
    }

    pub(super) fn keeps_bodies(&self) -> Option<i64> {
        Some(self.keep_bodies.load(Relaxed)).filter(|millis| *millis >= 0)
    }

    /// Statements that note how long this handle keeps the bodies of `provider`.
    pub(super) fn note_keeping(&self, provider: &str) -> String {
        let kept = self.keeps_bodies();
        format!(
            "{} UPDATE limbo_verify_sources SET keep_bodies = {}
             WHERE {} AND coalesce(keep_bodies, -1) <> {};",
            self.note_source(provider),
            kept.map_or("NULL".into(), |millis| millis.to_string()),
            self.is_source(provider),
            kept.unwrap_or(-1),
        )
    }

    pub(super) fn arrivals(&self, queue: i64) -> watch::Receiver<()> {
        self.queues().entry(queue).or_default().arrivals.subscribe()
    }

    /// Wakes this handle's workers.
    pub(super) fn wake(&self, queue: i64) {
        if let Some(state) = self.queues().get(&queue) {
            state.arrivals.send_replace(());
        }
    }

    /// A statement that wakes other handles' workers, unless they have just been woken.
    pub(super) fn announcement(&self, queue: i64) -> String {
        let mut queues = self.queues();
        let last = &mut queues.entry(queue).or_default().announced_at;
        if last.is_some_and(|at| at.elapsed() < ANNOUNCEMENTS) {
            return String::new();
        }
        *last = Some(Instant::now());
        self.sql.announce(format_args!("{queue} {}", self.speaker))
    }

    pub(super) fn hear(&self, announcement: &str) {
        if let Some((queue, speaker)) = announcement.split_once(' ')
            && let Ok(queue) = queue.parse()
            && speaker.parse() != Ok(self.speaker)
        {
            self.wake(queue);
        }
    }

    /// A statement that notes `provider` as a source. A conflict would wait for a locked row.
    pub(super) fn note_source(&self, provider: &str) -> String {
        format!(
            "INSERT INTO limbo_verify_sources (endpoint, provider) SELECT {}, {}
             WHERE NOT EXISTS (SELECT 1 FROM limbo_verify_sources WHERE {}) ON CONFLICT DO NOTHING;",
            self.quoted,
            self.sql.text(provider),
            self.is_source(provider),
        )
    }

    /// The same, with the time of an arrival, for which no delivery is worth holding up.
    pub(super) fn note_arrival(&self, provider: &str) -> String {
        let (now, is_source) = (self.sql.now(), self.is_source(provider));
        format!(
            "{} UPDATE limbo_verify_sources SET last_received_at = {now}
             WHERE {is_source} AND (last_received_at >= {now}) IS NOT TRUE
               AND EXISTS (SELECT 1 FROM limbo_verify_sources WHERE {is_source}{});",
            self.note_source(provider),
            self.sql.unless_locked(),
        )
    }

    fn is_source(&self, provider: &str) -> String {
        let provider = self.sql.text(provider);
        format!("endpoint = {} AND provider = {provider}", self.quoted)
    }

    pub(super) fn is_noted(&self, queue: i64) -> bool {
        let noted_at = self.queues().get(&queue).and_then(|state| state.noted_at);
        noted_at.is_some_and(|at| at.elapsed() < ARRIVAL_LAG)
    }

    pub(super) fn set_noted(&self, queue: i64, at: Instant) {
        self.queues().entry(queue).or_default().noted_at = Some(at);
    }

    fn queues(&self) -> MutexGuard<'_, HashMap<i64, QueueState>> {
        self.queues.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// 61 bits of a digest, and never 0, which leaves room to mark a replay's lane.
pub(super) fn short(digest: &Digest) -> i64 {
    ((u128::from_be_bytes(*digest) >> 67) as i64).max(1)
}
