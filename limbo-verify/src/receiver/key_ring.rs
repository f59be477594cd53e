//! A receiver's keys, and the rules for replacing them while it runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use arc_swap::{ArcSwap, Guard};

use crate::{Clock, Keys, Secret, SecretProblem, SetupError};

/// Every vendor's secrets are longer, and a shorter piece of one could be guessed.
const MIN_NEW_KEY: usize = 16;

#[derive(Debug)]
pub(super) struct KeyRing {
    current: ArcSwap<Keys>,
    /// The current keys, and each earlier one that is short or was given an end date.
    known: Mutex<Vec<Secret>>,
    clock: Clock,
    had_ended: AtomicBool,
}

impl KeyRing {
    pub(super) fn new(keys: Keys, clock: Clock) -> Result<Arc<Self>, SetupError> {
        if have_ended(&keys, &clock) {
            return Err(SecretProblem::Ended.of(match &keys.file {
                Some(file) => format!("the key file {:?}", file.path),
                None => "the list of keys".into(),
            }));
        }
        Ok(Arc::new(Self {
            known: Mutex::new(keys.secrets().to_vec()),
            current: ArcSwap::from_pointee(keys),
            clock,
            had_ended: AtomicBool::new(false),
        }))
    }

    /// Says so, once, when no key is left.
    #[cold]
    pub(super) fn report_if_ended(&self, provider: &str) {
        let ended = have_ended(&self.load(), &self.clock);
        if !self.had_ended.swap(ended, Relaxed) && ended {
            tracing::error!(
                provider,
                "every key has ended, so every delivery is refused"
            );
        }
    }

    #[inline]
    pub(super) fn load(&self) -> Guard<Arc<Keys>> {
        self.current.load()
    }

    /// Takes up `keys`, unless they come from a file that looks half-written. A key that has ended
    /// stays ended, since a line cut before its `until` looks whole.
    pub(super) fn replace(&self, provider: &str, keys: &Keys) -> Result<(), SetupError> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let now = self.clock.now();
        let mut secrets = keys.secrets().to_vec();
        for (key, secret) in secrets.iter_mut().enumerate() {
            let same = || known.iter().filter(|old| old.expose() == secret.expose());
            if let Some(file) = &keys.file
                && same().next().is_none()
                && looks_cut(secret, &known)
            {
                return Err(SecretProblem::CutShort.of(format!("key {key} in {:?}", file.path)));
            }
            let may_be_cut = key + 1 == keys.secrets().len()
                && keys.file.as_ref().is_some_and(|file| file.stops_mid_line);
            if may_be_cut
                && secret.end().is_none()
                && let Some(old) = same().next()
            {
                *secret = old.clone();
            } else if !secret.has_ended(now)
                && same().all(|old| old.has_ended(now))
                && let Some(ended) = same().next()
            {
                tracing::warn!(
                    provider,
                    key,
                    "this key has ended, and stays so until a restart"
                );
                *secret = ended.clone();
            }
        }

        self.current.store(Arc::new(Keys::new(secrets.clone())?));
        tracing::info!(provider, keys = secrets.len(), "keys replaced");
        self.report_if_ended(provider);
        known.retain(|old| {
            let is_current = secrets.iter().any(|new| new.expose() == old.expose());
            !is_current && (old.end().is_some() || is_short(old))
        });
        known.extend(secrets);
        Ok(())
    }
}

fn have_ended(keys: &Keys, clock: &Clock) -> bool {
    let now = clock.now();
    keys.secrets().iter().all(|key| key.has_ended(now))
}

fn is_short(secret: &Secret) -> bool {
    secret.expose().chars().count() < MIN_NEW_KEY
}

/// Whoever holds a leaked key also holds every beginning of it, however long.
fn looks_cut(new: &Secret, known: &[Secret]) -> bool {
    is_short(new)
        || known
            .iter()
            .any(|old| old.expose().starts_with(new.expose()))
}
