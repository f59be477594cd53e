//! As PID 1 we inherit every orphan, and each stays a zombie until we wait for it.
//!
//! Waiting for any child can take one of our own programs before the runtime does, so their
//! statuses are kept.

use std::collections::HashMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use rustix::process::{Pid, WaitOptions, getpid, wait};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};

type Programs = HashMap<Pid, Option<ExitStatus>>;

/// Set only in PID 1.
static PROGRAMS: OnceLock<Mutex<Programs>> = OnceLock::new();

pub(in crate::listen) fn reap_if_init() -> io::Result<()> {
    if !getpid().is_init() {
        return Ok(());
    }
    let mut ended = signal(SignalKind::child())?;
    PROGRAMS.get_or_init(Mutex::default);
    tokio::spawn(async move {
        reap();
        while ended.recv().await.is_some() {
            reap();
        }
    });
    Ok(())
}

/// Starts a program whose status is to be kept, until [`forget`].
pub(super) fn spawn(command: &mut Command) -> io::Result<(Child, Pid)> {
    // Locked first, since the program may end before `spawn` returns.
    let programs = programs();
    let child = command.spawn()?;
    let id = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
    let id = id.ok_or(io::ErrorKind::NotFound)?;
    if let Some(mut programs) = programs {
        programs.insert(id, None);
    }
    Ok((child, id))
}

/// Gives the program's status if it was taken here.
pub(super) fn forget(id: Pid) -> Option<ExitStatus> {
    programs()?.remove(&id)?
}

fn reap() {
    while let Some(mut programs) = programs()
        && let Ok(Some((id, status))) = wait(WaitOptions::NOHANG)
    {
        if let Some(kept) = programs.get_mut(&id) {
            *kept = Some(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

fn programs() -> Option<MutexGuard<'static, Programs>> {
    let programs = PROGRAMS.get()?.lock();
    Some(programs.unwrap_or_else(PoisonError::into_inner))
}
