//! The file behind a path, which someone can delete or replace while it is open.
//!
//! Nothing here opens it: closing any descriptor of a file drops the process's locks on it.

use crate::Error;

#[derive(Clone, Debug)]
pub(super) struct File {
    pub(super) path: String,
    database: Option<(u64, u64)>,
    /// Commits go to the write-ahead log first, if there is one.
    log: Option<(u64, u64)>,
}

impl File {
    pub(super) fn at(path: String) -> Self {
        let (database, log) = (identity(&path), identity(&format!("{path}-wal")));
        Self {
            path,
            database,
            log,
        }
    }

    /// Fails unless the path still names the same file, and the same log, which cannot rightly
    /// change while a connection is open.
    pub(super) fn check(&self) -> Result<(), Error> {
        let path = &self.path;
        let has_its_log = self.log.is_none() || identity(&format!("{path}-wal")) == self.log;
        if identity(path) == self.database && has_its_log {
            return Ok(());
        }
        Err(Error::database(format!(
            "{path:?} was deleted or replaced while it was in use: restart"
        )))
    }

    /// Keeps a new, empty file to its owner. SQLite gives later side files the same mode.
    pub(super) fn make_private(&self) -> Result<(), Error> {
        #[cfg(unix)]
        for suffix in ["", "-wal", "-shm"] {
            let mode = std::os::unix::fs::PermissionsExt::from_mode(0o600);
            match std::fs::set_permissions(format!("{}{suffix}", self.path), mode) {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    let message = format!("cannot make {:?} private: {error}", self.path);
                    return Err(Error::caused(message, None, error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

#[cfg(unix)]
fn identity(path: &str) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    std::fs::metadata(path)
        .ok()
        .map(|file| (file.dev(), file.ino()))
}

/// Elsewhere a file that is open can be neither deleted nor replaced.
#[cfg(not(unix))]
fn identity(_: &str) -> Option<(u64, u64)> {
    None
}
