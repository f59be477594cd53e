//! Follows a key file for as long as its receiver lives.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use arc_swap::ArcSwap;

use crate::{Keys, SetupError};

const INTERVAL: Duration = Duration::from_millis(500);

type Reading = Result<Keys, String>;

pub(super) fn follow(path: PathBuf) -> Result<Arc<ArcSwap<Keys>>, SetupError> {
    let first = Keys::from_file(&path)?;
    let current = Arc::new(ArcSwap::from_pointee(first.clone()));
    tokio::spawn(reread(path, Ok(first), Arc::downgrade(&current)));
    Ok(current)
}

/// Polls, since mounted secrets change by a swap of symbolic links that file watchers miss.
async fn reread(path: PathBuf, mut acted_on: Reading, current: Weak<ArcSwap<Keys>>) {
    let mut last = acted_on.clone();
    loop {
        tokio::time::sleep(INTERVAL).await;
        let reading = read(&path).await;
        let Some(current) = current.upgrade() else {
            return;
        };
        // A file caught half-written could hold a cut-off secret, so two readings must agree.
        if same(&reading, &last) && !same(&reading, &acted_on) {
            match &reading {
                Ok(keys) => {
                    current.store(Arc::new(keys.clone()));
                    tracing::info!(?path, keys = keys.secrets().len(), "keys replaced");
                }
                Err(error) => tracing::error!(error, "keeping the last good keys"),
            }
            acted_on = reading.clone();
        }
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
