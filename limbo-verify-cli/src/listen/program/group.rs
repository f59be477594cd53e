//! A program with all that it starts, which is killed when dropped.

use std::io;
use std::process::ExitStatus;

#[cfg(unix)]
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

#[cfg(unix)]
use super::{orphans, strays::Strays};

pub(super) struct Group {
    pub(super) leader: Child,
    #[cfg(unix)]
    id: Pid,
    #[cfg(unix)]
    strays: Strays,
    spared: bool,
}

impl Group {
    /// Lets what the program left running live on.
    pub(super) fn spare(mut self) {
        self.spared = true;
    }
}

#[cfg(unix)]
impl Group {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        // In a group of its own, the terminal's Ctrl-C does not cut it off while we drain.
        let (leader, id) = orphans::spawn(command.process_group(0))?;
        Ok(Self {
            strays: Strays::of(&leader),
            leader,
            id,
            spared: false,
        })
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.leader.wait().await;
        status.or_else(|error| orphans::forget(self.id).ok_or(error))
    }
}

#[cfg(not(unix))]
impl Group {
    pub(super) fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self {
            leader: command.spawn()?,
            spared: false,
        })
    }

    pub(super) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        #[cfg(unix)]
        orphans::forget(self.id);
        if !self.spared {
            // No new process is given a group's id while any of its members lives.
            #[cfg(unix)]
            let _ = kill_process_group(self.id, Signal::KILL);
            #[cfg(unix)]
            self.strays.kill();
            #[cfg(not(unix))]
            let _ = self.leader.start_kill();
        }
    }
}
