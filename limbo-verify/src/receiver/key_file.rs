//! Follows a key file for as long as its receiver lives.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::key_ring::KeyRing;
use crate::{Clock, Keys, SetupError};

const INTERVAL: Duration = Duration::from_millis(500);

type Reading = Result<Keys, String>;

pub(super) fn follow(
    provider: &'static str,
    path: PathBuf,
    clock: Clock,
) -> Result<Arc<KeyRing>, SetupError> {
    let first = Keys::from_file(&path)?;
    let current = KeyRing::new(first.clone(), clock)?;
    tokio::spawn(reread(provider, path, Ok(first), Arc::downgrade(&current)));
    Ok(current)
}

/// Polls, since mounted secrets change by a swap of symbolic links that file watchers miss.
async fn reread(provider: &str, path: PathBuf, mut acted_on: Reading, current: Weak<KeyRing>) {
    let mut last = acted_on.clone();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let reading = read(&path).await;
        let Some(current) = current.upgrade() else {
            return;
        };
        // Two readings must agree, so that a file being written does not lose keys for a moment.
        if same(&reading, &last) && !same(&reading, &acted_on) {
            let replace = |keys| {
                current
                    .replace(provider, &keys)
                    .map_err(|error| error.to_string())
            };
            if let Err(error) = reading.clone().and_then(replace) {
                tracing::error!(provider, error, "keeping the last good keys");
            }
            acted_on = reading.clone();
        }
        current.report_if_ended(provider);
        last = reading;
    }
}

async fn read(path: &Path) -> Reading {
    let path = path.to_owned();
    tokio::task::spawn_blocking(|| Keys::from_file(path).map_err(|error| error.to_string()))
        .await
        .map_err(|error| error.to_string())?
}

fn same(a: &Reading, b: &Reading) -> bool {
    match (a, b) {
        (Ok(a), Ok(b)) => {
            let [a, b] = [a, b].map(|keys| keys.secrets().iter().map(|s| (s.expose(), s.end())));
            a.eq(b)
        }
        _ => a.as_ref().err() == b.as_ref().err(),
    }
}
