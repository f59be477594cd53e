//! Runs the user's program for one event.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io;
use std::process::Stdio;

use limbo_verify::{Event, Provider};
use sha2::{Digest, Sha256};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

use crate::failure::Failure;
use crate::store::STORE_VARIABLE;
use crate::vendor::Vendor;

/// The most that every system takes in one variable.
const MAX_VARIABLE: usize = 32_000;

#[derive(Debug)]
pub(super) struct Program {
    path: OsString,
    args: Vec<OsString>,
}

impl Program {
    /// Fails now for a program that is not there, and not at every event.
    pub(super) fn new(path: &OsString, args: &[OsString]) -> Result<Self, Failure> {
        which::which(path).map_err(|_| {
            Failure::setup(format_args!(
                "cannot run {path:?}: there is no such executable file (a script needs chmod +x; no \
                 shell is used, so give each argument apart, and ./ before a file in this folder)"
            ))
        })?;
        Ok(Self {
            path: path.clone(),
            args: args.to_vec(),
        })
    }

    /// Succeeds if the program exits 0. Dropping the future kills it.
    pub(super) async fn run<P: Provider>(&self, event: &Event<P>) -> Result<(), String> {
        let child = self.command(event).spawn();
        let child = child.map_err(|error| format!("cannot start the program: {error}; a script needs a #! line, and LF line ends, not CRLF"))?;
        let mut running = Running(child);
        let stdin = running.0.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program need not read its input.
                let _ = stdin.write_all(&event.body).await;
            }
            std::future::pending().await
        };
        let status = tokio::select! {
            status = running.0.wait() => status,
            never = feed => never,
        };
        match status {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("the program ended with {status}")),
            Err(error) => Err(format!("cannot wait for the program: {error}")),
        }
    }

    fn command<P: Provider>(&self, event: &Event<P>) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(&self.args)
            .env("WEBHOOK_PROVIDER", P::NAME)
            .env("WEBHOOK_EVENT_ID", &*variable(&event.id))
            .env("WEBHOOK_EVENT_TYPE", &*variable(&event.kind))
            .env_remove(STORE_VARIABLE)
            .stdin(Stdio::piped())
            .stdout(io::stderr())
            .kill_on_drop(true);
        for vendor in Vendor::ALL {
            let secret = vendor.secret_variable();
            command
                .env_remove(format!("{secret}_PREVIOUS"))
                .env_remove(secret)
                .env_remove(format!("{}_API_TOKEN", vendor.name().to_ascii_uppercase()));
        }
        // In a group of its own, the terminal's Ctrl-C does not cut it off while we drain.
        #[cfg(unix)]
        command.process_group(0);
        command
    }
}

/// `text`, or its hash where no variable can hold it. Cutting it could make two ids the same.
fn variable(text: &str) -> Cow<'_, str> {
    if text.len() <= MAX_VARIABLE && !text.contains('\0') {
        return text.into();
    }
    format!("sha256:{}", const_hex::encode(Sha256::digest(text))).into()
}

/// Kills what an unfinished program started too, since its event is about to be free again.
struct Running(Child);

#[cfg(unix)]
impl Drop for Running {
    fn drop(&mut self) {
        use rustix::process::{Pid, Signal, kill_process_group};

        // There is no id once the program has been waited for.
        let leader = self
            .0
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        if let Some(leader) = leader {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
