//! `listen`: a whole receiver, around any program.

mod handler;
mod program;
mod route;
mod sources;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, Uri};
use clap::value_parser;
use futures_util::future::join_all;
use limbo_verify::receiver::ChallengeReply;
use tokio::sync::{Semaphore, mpsc, oneshot};

use self::handler::Handler;
use self::program::Program;
use self::route::Keeper;
use crate::failure::Failure;
use crate::output::say;
use crate::server::{self, Signals};
use crate::store::StoreArgs;
use crate::vendor::with_provider;

/// How long the last answers have to leave, once every event is settled.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Receive webhooks, and print each event or run a program for it
///
/// Serves POST /webhooks/<provider> for each provider that has a secret. PROGRAM runs once for each
/// event, with no shell: the body is on its stdin, and WEBHOOK_PROVIDER, WEBHOOK_EVENT_ID and
/// WEBHOOK_EVENT_TYPE are set. Its output goes to stderr. Unless it exits 0, the event is tried
/// again. Ctrl-C or SIGTERM lets running programs finish; a second one kills them.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify listen | jq .type
  limbo-verify listen --store sqlite:events.db --name billing -- ./handle.sh
  limbo-verify listen --secret-file limai=/run/secrets/limai \\
      --store sqlite:events.db --name billing --inbox -- python3 slow_job.py")]
pub(crate) struct Args {
    /// Where to listen; port 0 is any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:3000")]
    addr: String,
    /// Read a provider's secrets from FILE, and follow its changes; a bare FILE serves all three
    #[arg(long, value_name = "[PROVIDER=]FILE", visible_alias = "key-file")]
    secret_file: Vec<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    /// Answer once the event is committed, and run PROGRAM afterwards; needs SQLite or PostgreSQL
    #[arg(long)]
    inbox: bool,
    /// The most programs that run at once
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u16).range(1..))]
    jobs: u16,
    /// Kill a program that runs longer [default: 300, or 3600 with --inbox]
    #[arg(long, value_name = "SECS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Echo LimAI's challenge as {"challenge":...} instead of bare text
    #[arg(long)]
    challenge_json: bool,
    /// The program and its arguments; needs --store
    #[arg(last = true)]
    program: Vec<OsString>,
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let sources = sources::find(&args.secret_file)?;
    let (output_failed, mut output_failure) = mpsc::channel(1);
    let handler = Arc::new(args.handler(output_failed)?);
    let (listener, address) = server::bind(&args.addr).await?;
    let keeper = args.keeper().await?;

    // Before any worker starts, so that no program can be left behind by a signal.
    let mut signals = Signals::catch()?;
    server::log_to_stderr();
    let reply = match args.challenge_json {
        true => ChallengeReply::Json,
        false => ChallengeReply::Text,
    };
    let (mut app, mut drains, mut paths) = (Router::new(), Vec::new(), Vec::new());
    for (vendor, source) in sources {
        let route = with_provider!(vendor, P => {
            let builder = source.builder::<P>().challenge_reply(reply);
            route::start(builder, &keeper, Arc::clone(&handler)).await?
        });
        let path = format!("/webhooks/{}", vendor.name());
        app = app.route(&path, route.service);
        drains.push(route.drain);
        paths.push(path);
    }

    let app = app.fallback(async |uri: Uri| {
        tracing::warn!(
            path = uri.path(),
            "no provider with a secret is served at this path"
        );
        StatusCode::NOT_FOUND
    });

    let (close, closed) = oneshot::channel::<()>();
    let serving = axum::serve(listener, app).with_graceful_shutdown(async {
        let _ = closed.await;
    });
    let serving = tokio::spawn(serving.into_future());
    say(format_args!("listening on {address}"));
    say(format_args!("serving POST {}", paths.join(", ")));
    if args.program.is_empty() && !matches!(keeper, Keeper::Memory) {
        say("with no PROGRAM, an event that is printed is done for every replica of this --name");
    }

    let ending = tokio::select! {
        () = signals.next() => Ok(()),
        Some(failure) = output_failure.recv() => Err(failure),
    };
    let drained = async {
        // Polled in this order, new events are refused by the time that we say so.
        let words = async { say("draining; a second Ctrl-C or SIGTERM stops at once") };
        futures_util::future::join(join_all(drains), words).await;
        drop(close);
        let _ = tokio::time::timeout(LAST_ANSWERS, serving).await;
    };
    tokio::select! {
        () = drained => ending,
        () = signals.next() => Err(Failure::failed("stopped at once; unfinished events will come again")),
    }
}

impl Args {
    fn handler(&self, output_failed: mpsc::Sender<Failure>) -> Result<Handler, Failure> {
        let program = match self.program.split_first() {
            Some(_) if !self.store.is_given() => {
                return Err(Failure::setup(
                    "a program needs --store, which decides whether a restart repeats events: \
                     give --store sqlite:PATH --name NAME, or --store memory to try things out",
                ));
            }
            Some((path, args)) => Some(Program::new(path, args)?),
            None => None,
        };
        let seconds = self.timeout.unwrap_or(if self.inbox { 3600 } else { 300 });
        Ok(Handler {
            program,
            jobs: self.jobs.into(),
            limit: Duration::from_secs(seconds.into()),
            slots: Arc::new(Semaphore::new(self.jobs.into())),
            output_failed,
        })
    }

    async fn keeper(&self) -> Result<Keeper, Failure> {
        Ok(match self.inbox {
            true => Keeper::Inbox(self.store.inbox().await?),
            false => self.store.ids().await?.map_or(Keeper::Memory, Keeper::Ids),
        })
    }
}
