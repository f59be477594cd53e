//! Writes lines from a thread of its own, so that a reader who stops reading stops nothing else.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

/// The bytes that may wait for the reader before lines that no one waits for are dropped.
const BACKLOG: usize = 16 << 20;
/// The same for lines that are waited for, of which there are few, but each may hold a whole body.
const AWAITED_BACKLOG: usize = 256 << 20;
/// A reader who takes no line for this long is not waited for.
const PATIENCE: Duration = Duration::from_secs(1);
const LONGEST_FINISH: Duration = Duration::from_secs(10);

pub(crate) struct Spool {
    lines: mpsc::Sender<(Vec<u8>, oneshot::Sender<()>)>,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    backlog: AtomicUsize,
    dropped: AtomicUsize,
    /// From when a wait ran out until the reader has caught up.
    stalled: AtomicBool,
}

impl Spool {
    /// `write` may block for ever, and says whether the line was written.
    pub(crate) fn start(
        stream: &'static str,
        write: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> Self {
        let (lines, queue) = mpsc::channel();
        let spool = Self {
            lines,
            state: Arc::default(),
        };
        let state = Arc::clone(&spool.state);
        std::thread::spawn(move || {
            for (line, written) in queue {
                if write(&line) {
                    let _ = written.send(());
                    state.report_dropped(stream, line.len());
                } else {
                    state.dropped.fetch_add(1, Relaxed);
                }
                if state.backlog.fetch_sub(line.len(), Relaxed) == line.len() {
                    state.stalled.store(false, Relaxed);
                }
            }
        });
        spool
    }

    /// Never waits.
    pub(crate) fn push(&self, line: Vec<u8>) {
        self.enqueue(line, BACKLOG);
    }

    /// Waits until `line` is written, unless the reader has stopped reading.
    pub(crate) async fn offer(&self, line: Vec<u8>) {
        if self.is_stalled() {
            return self.push(line);
        }
        let written = self.enqueue(line, AWAITED_BACKLOG);
        if tokio::time::timeout(PATIENCE, written).await.is_err() {
            self.state.stalled.store(true, Relaxed);
        }
    }

    /// Waits however long it takes, and says whether `line` was written.
    pub(crate) async fn write(&self, line: Vec<u8>) -> bool {
        self.enqueue(line, AWAITED_BACKLOG).await.is_ok()
    }

    /// Slows a fast writer to the pace of a reader who still reads, so that no line is dropped.
    pub(crate) async fn pace(&self) {
        if self.backlog() > BACKLOG / 16 {
            self.offer(Vec::new()).await;
        }
    }

    /// Blocks while the backlog shrinks.
    pub(crate) fn finish(&self) {
        let began = Instant::now();
        let (mut left, mut since) = (self.backlog(), began);
        while left > 0 && since.elapsed() < 2 * PATIENCE && began.elapsed() < LONGEST_FINISH {
            std::thread::sleep(Duration::from_millis(2));
            if self.backlog() != left {
                (left, since) = (self.backlog(), Instant::now());
            }
        }
    }

    fn is_stalled(&self) -> bool {
        self.state.stalled.load(Relaxed) && self.backlog() > 0
    }

    fn backlog(&self) -> usize {
        self.state.backlog.load(Relaxed)
    }

    fn enqueue(&self, line: Vec<u8>, limit: usize) -> oneshot::Receiver<()> {
        let (written, receiver) = oneshot::channel();
        if self.backlog() < limit {
            self.state.backlog.fetch_add(line.len(), Relaxed);
            let _ = self.lines.send((line, written));
        } else if !line.is_empty() {
            self.state.dropped.fetch_add(1, Relaxed);
        }
        receiver
    }
}

impl State {
    /// Waits for the last line of the backlog, so that the report is not dropped in its turn.
    fn report_dropped(&self, stream: &str, in_hand: usize) {
        if self.backlog.load(Relaxed) == in_hand && self.dropped.load(Relaxed) > 0 {
            let lines = self.dropped.swap(0, Relaxed);
            tracing::warn!(
                stream,
                lines,
                "lines were dropped, since the stream was full"
            );
        }
    }
}
