//! The options of `listen`, and the combinations of them that are refused.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::value_parser;
use jiff::{Span, SpanRelativeTo};

use super::forward::Forward;
use super::handler::Work;
use super::program::Program;
use super::route::Keeper;
use crate::failure::Failure;
use crate::log;
use crate::store::StoreArgs;

/// Receive webhooks, and print each event, run a program for it or forward it to an app
///
/// Serves POST /webhooks/<provider> for each provider that has a secret, and GET /health. PROGRAM
/// runs once for each event, with no shell: the body is on its stdin, and the event's facts are in
/// WEBHOOK_* variables. Its output goes to stderr. Unless it exits 0, or the app answers 2xx, the
/// event is tried again.
///
/// Ctrl-C or SIGTERM waits for running programs until their --timeout, but with --inbox for only
/// 20 s: it then kills them, and their events wait for the next start. A second one kills at once.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify listen | jq .type
  limbo-verify listen --store sqlite:events.db --name billing -- ./handle.sh
  limbo-verify listen --secret-file limai=/run/secrets/limai \\
      --store sqlite:events.db --name billing --inbox --forward http://127.0.0.1:8000/webhooks")]
pub(crate) struct Args {
    /// Where to listen; port 0 is any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:3000")]
    pub(super) addr: String,
    /// Read a provider's secrets from FILE, and follow its changes; a bare FILE serves all three
    #[arg(long, value_name = "[PROVIDER=]FILE", visible_alias = "key-file")]
    pub(super) secret_file: Vec<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// Answer once the event is committed, and handle it afterwards; needs SQLite or PostgreSQL
    #[arg(long)]
    inbox: bool,
    /// Keep a finished event's body this long, as in 36h, 30d or 0 [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "inbox")]
    keep_bodies: Option<Duration>,
    /// Post each event to this app, signed under LIMBO_VERIFY_FORWARD_SECRET; needs --store
    #[arg(long, value_name = "URL", conflicts_with = "program")]
    forward: Option<String>,
    /// The most events of each provider that are handled at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    pub(super) jobs: u16,
    /// Fail a program or an app that takes longer [default: 300, or 3600 with --inbox]
    #[arg(long, value_name = "SECS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Echo LimAI's challenge as {"challenge":...} instead of bare text
    #[arg(long)]
    pub(super) challenge_json: bool,
    /// The form of the lines on stderr
    #[arg(
        long,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    pub(super) log: log::Format,
    /// Serve Prometheus metrics here, at /metrics
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) metrics_addr: Option<String>,
    /// The program and its arguments; needs --store
    #[arg(last = true)]
    program: Vec<OsString>,
}

impl Args {
    pub(super) fn work(&self) -> Result<Option<Work>, Failure> {
        let work = match (self.program.split_first(), &self.forward) {
            (Some((path, args)), _) => Work::Program(Program::new(path, args)?),
            (None, Some(url)) => Work::Forward(Forward::new(url)?),
            (None, None) if self.store.is_durable() && !self.inbox => {
                return Err(Failure::setup(
                    "with no PROGRAM and no --forward, this store would record events as done that \
                     were only printed: give one of those, or --store memory to watch, or --inbox \
                     to keep the events for a worker",
                ));
            }
            (None, None) => return Ok(None),
        };
        if !self.store.is_given() {
            return Err(Failure::setup(
                "a program or --forward needs --store, which decides whether a restart repeats \
                 events: give --store sqlite:PATH --name NAME, or --store memory to try things out",
            ));
        }
        Ok(Some(work))
    }

    pub(super) fn timeout(&self) -> Duration {
        let seconds = self.timeout.unwrap_or(if self.inbox { 3600 } else { 300 });
        Duration::from_secs(seconds.into())
    }

    pub(super) async fn keeper(&self) -> Result<Keeper, Failure> {
        if !self.inbox {
            return Ok(self.store.ids().await?.map_or(Keeper::Memory, Keeper::Ids));
        }
        let inbox = self.store.inbox().await?;
        Ok(Keeper::Inbox(match self.keep_bodies {
            Some(time) => inbox.keep_bodies(time),
            None => inbox,
        }))
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let span = match text.trim() {
        "0" => Ok(Span::new()),
        text => text.parse(),
    };
    let length = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    (length.and_then(Duration::try_from))
        .map_err(|_| "expected a time with its unit (36h, 30d), or 0")
}
