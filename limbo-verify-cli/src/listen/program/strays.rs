//! What a program started outside its process group, as `timeout` and `setsid` do. It is known by
//! the pipes that it still has for its output; a daemon, which gives them up, is left alone.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, getpid, kill_process, kill_process_group};
use tokio::process::Child;

/// The names that `/proc` gives a program's pipes.
pub(super) struct Strays(Vec<PathBuf>);

impl Strays {
    pub(super) fn of(program: &Child) -> Self {
        let ends = [
            program.stdout.as_ref().map(AsRawFd::as_raw_fd),
            program.stderr.as_ref().map(AsRawFd::as_raw_fd),
        ];
        let name = |end: Option<i32>| fs::read_link(format!("/proc/self/fd/{}", end?)).ok();
        Self(ends.into_iter().filter_map(name).collect())
    }

    pub(super) fn kill(&self) {
        // Another namespace's `/proc` has other numbers for the same processes.
        let ours = fs::read_link("/proc/self").ok();
        if ours.and_then(|path| id(&path)) != Some(getpid()) {
            return;
        }
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let path = entry.path();
            let is_pipe = |fd| fs::read_link(path.join(fd)).is_ok_and(|to| self.0.contains(&to));
            if let Some(id) = id(&path)
                && !id.is_init()
                && id != getpid()
                && (is_pipe("fd/1") || is_pipe("fd/2"))
            {
                let _ = kill_process_group(id, Signal::KILL);
                let _ = kill_process(id, Signal::KILL);
            }
        }
    }
}

fn id(path: &Path) -> Option<Pid> {
    Pid::from_raw(path.file_name()?.to_str()?.parse().ok()?)
}
