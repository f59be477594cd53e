//! Runs the user's program for one event.

mod group;
#[cfg(unix)]
pub(super) mod orphans;
mod relay;
#[cfg(unix)]
mod strays;

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use limbo_verify::RawEvent;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::sleep;

use self::group::Group;
use self::relay::Relay;
use super::handler::Unfinished;
use super::{facts, forward};
use crate::failure::Failure;
use crate::store::STORE_VARIABLE;
use crate::vendor::Vendor;

/// The most that every system takes in one variable.
const MAX_VARIABLE: usize = 32_000;
const ENOENT: i32 = 2;
const ENOEXEC: i32 = 8;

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

    /// Succeeds if the program exits 0 within `limit`. Any other ending, or dropping the future,
    /// kills all that it started, since its event is about to be free again.
    pub(super) async fn run(&self, event: &RawEvent, limit: Duration) -> Result<(), Unfinished> {
        let mut group = Group::spawn(&mut self.command(event)).map_err(|error| {
            let advice = match error.raw_os_error() {
                Some(ENOENT | ENOEXEC) => "; a script needs a #! line, and LF line ends, not CRLF",
                _ => "",
            };
            Unfinished::NotBegun(format!("cannot start the program: {error}{advice}"))
        })?;
        let relay = Relay::start(&mut group.leader, event);
        let stdin = group.leader.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A program need not read its input.
                let _ = stdin.write_all(&event.body).await;
            }
            std::future::pending().await
        };
        let status = tokio::select! {
            status = group.wait() => Some(status),
            () = sleep(limit) => None,
            never = feed => never,
        };
        let why = match status {
            Some(Ok(status)) if status.success() => {
                group.spare();
                relay.finish().await;
                return Ok(());
            }
            Some(Ok(status)) => format!("the program ended with {status}"),
            Some(Err(error)) => format!("cannot wait for the program: {error}"),
            None => format!("the program was stopped after the --timeout of {limit:?}"),
        };
        drop(group);
        Err(Unfinished::Failed(match &*relay.end_of_stderr().await {
            "" => why,
            stderr => format!("{why}; its stderr ended: {stderr}"),
        }))
    }

    fn command(&self, event: &RawEvent) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(&self.args)
            .env_remove(STORE_VARIABLE)
            .env_remove(forward::SECRET_VARIABLE)
            .env_remove("LIMBO_API_EMAIL")
            .env_remove("LIMBO_API_PASSWORD")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        for (name, value) in facts::of(event) {
            match value {
                Some(text) if text.len() > MAX_VARIABLE || text.contains('\0') => {
                    command.env(name, facts::hashed(&text))
                }
                Some(text) => command.env(name, text),
                None => command.env_remove(name),
            };
        }
        command.env_remove("LIMBO_API_EMAIL");
        command.env_remove("LIMBO_API_PASSWORD");
        for vendor in Vendor::ALL {
            let secret = vendor.secret_variable();
            command
                .env_remove(format!("{secret}_PREVIOUS"))
                .env_remove(secret)
                .env_remove(format!("{}_API_TOKEN", vendor.name().to_ascii_uppercase()));
        }
        command
    }
}
