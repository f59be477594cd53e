//! `listen`: a whole receiver, around any program or in front of any app.

mod args;
mod facts;
mod forward;
mod handler;
mod health;
mod http;
mod jobs;
mod metrics;
mod program;
mod route;
mod sources;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, Uri};
use futures_util::future::{join, join_all};
use limbo_verify::receiver::ChallengeReply;

pub(crate) use self::args::Args;
use self::handler::Handler;
use self::http::Server;
use crate::failure::Failure;
use crate::log::{self, say};
use crate::server::{self, Signals};
use crate::vendor::with_provider;

/// How long the last answers have to leave, once every event is settled.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    log::start(args.log);
    let sources = sources::find(&args.secret_file)?;
    let (handler, mut output_failure) =
        Handler::new(args.work()?, args.jobs.into(), args.timeout());
    let handler = Arc::new(handler);
    let server = Server::new(handler.jobs * sources.len());
    let (listener, address) = server::bind(&args.addr).await?;
    let mut metrics_address = None;
    if let Some(address) = &args.metrics_addr {
        let (listener, address) = server::bind(address).await?;
        server.serve(listener, metrics::start()?);
        metrics_address = Some(address);
    }
    let keeper = args.keeper().await?;

    // Before any worker starts, so that no program can be left behind by a signal.
    let mut signals = Signals::catch()?;
    #[cfg(unix)]
    program::orphans::reap_if_init().map_err(Failure::setup)?;
    let reply = match args.challenge_json {
        true => ChallengeReply::Json,
        false => ChallengeReply::Text,
    };
    let (mut app, mut drains, mut paths) = (Router::new(), Vec::new(), Vec::new());
    let mut checks = Vec::new();
    for (vendor, source) in sources {
        let route = with_provider!(vendor, P => {
            let builder = source.builder::<P>().challenge_reply(reply);
            route::start(builder, &keeper, Arc::clone(&handler)).await?
        });
        let path = format!("/webhooks/{}", vendor.name());
        app = app.route(&path, route.service);
        checks.push(route.is_healthy);
        drains.push(route.drain);
        paths.push(path);
    }
    let app = app.route(
        "/health",
        health::route(checks, handler.stopping.subscribe()),
    );
    server.serve(listener, app.fallback(not_found));
    say(format_args!("listening on {address}"));
    say(format_args!("serving POST {}", paths.join(", ")));
    if let Some(address) = metrics_address {
        say(format_args!("metrics at http://{address}/metrics"));
    }

    let ending = tokio::select! {
        () = signals.next() => Ok(()),
        Some(failure) = output_failure.recv() => Err(failure),
    };
    handler.stopping.send_replace(true);
    let drained = async {
        // Polled in this order, new events are refused by the time that we say so.
        let words = async { say("draining; a second Ctrl-C or SIGTERM stops at once") };
        join(join_all(drains), words).await;
        let _ = tokio::time::timeout(LAST_ANSWERS, server.close()).await;
        let _ = tokio::task::spawn_blocking(move || handler.stdout.finish()).await;
    };
    tokio::select! {
        () = drained => ending,
        () = signals.next() => Err(Failure::failed("stopped at once; unfinished events will come again")),
    }
}

async fn not_found(uri: Uri) -> StatusCode {
    tracing::warn!(
        path = uri.path(),
        "no provider with a secret is served at this path"
    );
    StatusCode::NOT_FOUND
}
