//! Carries a program's output to our log, and keeps the end of its stderr.

use std::time::Duration;

use limbo_verify::{Bytes, RawEvent};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::log;

/// Leaves room for our own words in the 2,000 bytes of an error that the inbox keeps.
const KEPT: usize = 1500;
/// A longer line is passed on in parts.
const MAX_LINE: u64 = 64 * 1024;

/// It goes on for as long as anything that the program started holds its pipes.
pub(super) struct Relay {
    task: JoinHandle<()>,
    stderr: watch::Receiver<String>,
}

impl Relay {
    pub(super) fn start(program: &mut Child, event: &RawEvent) -> Self {
        let (stdout, stderr) = (program.stdout.take(), program.stderr.take());
        let mut event = event.clone();
        event.body = Bytes::new();
        let (end, kept) = watch::channel(String::new());
        let task = tokio::spawn(async move {
            let keep = |line: &[u8]| {
                end.send_modify(|end| {
                    end.push_str(&String::from_utf8_lossy(line));
                    end.drain(..end.ceil_char_boundary(end.len().saturating_sub(KEPT)));
                });
            };
            tokio::join!(
                copy(stdout, &event, "stdout", |_| {}),
                copy(stderr, &event, "stderr", keep)
            );
        });
        Self { task, stderr: kept }
    }

    /// Lets a finished program's last lines into the log ahead of its event's.
    pub(super) async fn finish(self) {
        let _ = timeout(Duration::from_millis(100), self.task).await;
    }

    /// For a program that has been killed, so that only what left its group can hold the pipes.
    pub(super) async fn end_of_stderr(self) -> String {
        let _ = timeout(Duration::from_secs(2), self.task).await;
        self.stderr.borrow().trim().to_owned()
    }
}

async fn copy(
    pipe: Option<impl AsyncRead + Unpin>,
    event: &RawEvent,
    stream: &str,
    keep: impl Fn(&[u8]),
) {
    let Some(mut pipe) = pipe.map(BufReader::new) else {
        return;
    };
    let mut line = Vec::new();
    while let Ok(1..) = (&mut pipe)
        .take(MAX_LINE)
        .read_until(b'\n', &mut line)
        .await
    {
        keep(&line);
        log::program_output(event, stream, &line).await;
        line.clear();
    }
}
