//! The stderr of `listen`: text or JSON, and never in the way of a delivery.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use limbo_verify::RawEvent;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::output;
use crate::spool::Spool;

static LOG: OnceLock<(Format, Spool)> = OnceLock::new();

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    Text,
    Json,
}

/// Logs our libraries' events, and only the warnings of others.
pub(crate) fn start(format: Format) {
    let write = |line: &[u8]| io::stderr().write_all(line).is_ok();
    let (_, spool) = LOG.get_or_init(|| (format, Spool::start("stderr", write)));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(move || EventWriter(spool))
        .with_target(false);
    let lines = match format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).boxed(),
    };
    let targets = Targets::new()
        .with_target("limbo_verify", Level::INFO)
        .with_default(Level::WARN);
    tracing_subscriber::registry()
        .with(lines)
        .with(targets)
        .init();
}

/// As [`output::say`], through the log if it has started.
pub(crate) fn say(words: impl Display) {
    match LOG.get() {
        None => output::say(words),
        Some((Format::Text, spool)) => spool.push(output::line(words.to_string())),
        Some((Format::Json, _)) => tracing::info!("{words}"),
    }
}

/// Says why the command ends.
pub(crate) fn fatal(why: impl Display) {
    match LOG.get() {
        Some((Format::Json, _)) => tracing::error!("{why}"),
        _ => say(format_args!("error: {why}")),
    }
}

/// Passes on a line that the program for `event` wrote to `stream`.
pub(crate) async fn program_output(event: &RawEvent, stream: &str, line: &[u8]) {
    let Some((format, spool)) = LOG.get() else {
        return;
    };
    let line = line.strip_suffix(b"\n").unwrap_or(line);
    match format {
        Format::Text => spool.push([line, b"\n"].concat()),
        Format::Json => tracing::info!(
            provider = event.provider,
            id = event.id.as_str(),
            stream,
            line = &*String::from_utf8_lossy(line),
            "program output"
        ),
    }
    spool.pace().await;
}

/// Gives the last lines their chance before the process ends.
pub(crate) fn finish() {
    if let Some((_, spool)) = LOG.get() {
        spool.finish();
    }
}

/// The subscriber writes each event whole, in one call.
struct EventWriter(&'static Spool);

impl Write for EventWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(event.trim_ascii_end());
        self.0.push(output::line(text.into_owned()));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
