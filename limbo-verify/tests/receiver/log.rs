//! Each test's log, kept by thread.

use std::cell::RefCell;
use std::io::{self, Write};

use tracing::subscriber::DefaultGuard;

thread_local!(static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

struct Writer;

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What this thread has logged since it last asked. Call it once before the events of interest.
pub(crate) fn take() -> String {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| {
        let subscriber = tracing_subscriber::fmt().with_ansi(false).without_time();
        subscriber.with_writer(|| Writer).init();
    });
    String::from_utf8(LOG.take()).unwrap()
}

/// What this thread logs, and the tasks that it hands to the background thread.
pub(crate) struct Shared(tempfile::NamedTempFile, #[expect(dead_code)] DefaultGuard);

impl Shared {
    pub(crate) fn start() -> Self {
        take();
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(file.reopen().unwrap());
        Self(
            file,
            tracing::subscriber::set_default(subscriber.with_ansi(false).finish()),
        )
    }

    pub(crate) fn text(&self) -> String {
        std::fs::read_to_string(self.0.path()).unwrap()
    }
}
