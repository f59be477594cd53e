//! `catch-up`.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use limbo_verify::Timestamp;
use limbo_verify_client::ReceiverUrl;
use limbo_verify_client::limai::Fate;
use limbo_verify_client::limbo::EndpointUpdate;
use serde_json::json;

use super::api::{self, LimAiApi, LimboApi, NoApi, print};
use super::limai::warn_if_stopped;
use crate::failure::Failure;
use crate::output::say;
use crate::secrets::SecretArgs;
use crate::vendor::Vendor;

/// Recover the events that a receiver missed during an outage
///
/// Prints a line for each event that is left unfinished, then a summary. It is safe to interrupt,
/// and to run again. Credentials are as for `endpoints`.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify catch-up limbo --base-url https://limbo.example/api/v1 --endpoint 31 \\
      --since 4d --to http://127.0.0.1:8080/webhooks/limbo
  limbo-verify catch-up limai --project proj_books --endpoint whk_ledger --dry-run")]
pub(crate) struct CatchUp {
    #[command(subcommand)]
    provider: Provider,
}

#[derive(clap::Subcommand)]
enum Provider {
    Limbo(LimboArgs),
    Limai(LimAiArgs),
    #[command(hide = true)]
    Labyrinthe(NoApi),
}

/// Fetch what an endpoint missed, sign it and deliver it to the running receiver, oldest first
///
/// Limbo is not told, so a second run delivers the same events, and the receiver's store drops
/// them. A receiver with a memory store that has restarted in between handles them again.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  limbo-verify catch-up limbo --base-url https://limbo.example/api/v1 --endpoint 31 \\
      --since 2030-01-28T06:00:00Z --to http://127.0.0.1:8080/webhooks/limbo")]
struct LimboArgs {
    #[command(flatten)]
    api: LimboApi,
    /// The endpoint that missed them
    #[arg(long, value_name = "ID")]
    endpoint: String,
    /// When the outage began: 2030-01-31T08:00:00Z, 2030-01-31, or 3d for three days ago
    #[arg(long, value_name = "TIME", value_parser = api::since)]
    since: Timestamp,
    /// The receiver's route
    #[arg(long, value_name = "URL", required_unless_present = "dry_run")]
    to: Option<String>,
    /// List the events, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Enable the endpoint if it is disabled
    #[arg(long)]
    re_enable: bool,
    #[command(flatten)]
    secrets: SecretArgs,
}

/// Have LimAI send its failed and dead-lettered deliveries again, and confirm each in its log
///
/// Each gets one further attempt, so one is tried first, and the rest only if it gets through.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  limbo-verify catch-up limai --project proj_books --endpoint whk_ledger --since 3d")]
struct LimAiArgs {
    #[command(flatten)]
    api: LimAiApi,
    /// The webhook that missed them
    #[arg(long, value_name = "ID", alias = "webhook")]
    endpoint: String,
    /// Only from this time: 2030-01-31T08:00:00Z, 2030-01-31, or 3d for three days ago
    #[arg(long, value_name = "TIME", value_parser = api::since)]
    since: Option<Timestamp>,
    /// List the deliveries, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl CatchUp {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self.provider {
            Provider::Limbo(args) => limbo(args).await,
            Provider::Limai(args) => limai(args).await,
            Provider::Labyrinthe(none) => Err(none.failure()),
        }
    }
}

async fn limbo(args: LimboArgs) -> Result<(), Failure> {
    let client = args.api.client()?;
    let receiver = match args.to.as_deref().filter(|_| !args.dry_run) {
        Some(to) => Some((ReceiverUrl::new(to)?, args.secrets.keys(Vendor::Limbo)?)),
        None => None,
    };
    let missed = listing(client.missed(&args.endpoint, args.since)).await?;
    let (count, gaps) = (missed.len(), missed.gaps().to_vec());
    for gap in &gaps {
        say(format_args!("warning: {gap}"));
    }
    match (missed.endpoint().is_active, args.re_enable && !args.dry_run) {
        (true, _) => {}
        (false, true) => {
            let enable = EndpointUpdate::new().active(true);
            client.update(&args.endpoint, &enable).await?;
            say("The endpoint is enabled again.");
        }
        (false, false) => {
            say("It is still disabled: add --re-enable, or run `endpoints limbo enable`.")
        }
    }

    let Some((to, keys)) = receiver else {
        for event in missed {
            print(&event?)?;
        }
        return print(&json!({ "dry_run": true, "missed": count, "gaps": gaps }));
    };
    let report = missed.on_progress(bar(count));
    let report = report.deliver(&to, keys.newest()).await?;
    report.unfinished.iter().try_for_each(print)?;
    print(&json!({
        "ok": report.is_complete(),
        "missed": count,
        "acknowledged": report.acknowledged,
        "unfinished": report.unfinished.len(),
        "not_tried": report.not_tried,
        "gaps": gaps,
    }))?;
    let why = report.unfinished.last();
    let why = why.map(|last| format!("for the last one tried, {}", last.reason));
    conclude(report.acknowledged, count, why)
}

async fn limai(args: LimAiArgs) -> Result<(), Failure> {
    let client = args.api.client()?;
    let missed = listing(client.missed(&args.endpoint, args.since)).await?;
    let count = missed.deliveries().len();
    let (delivering, gaps) = (missed.webhook().is_receiving(), missed.gaps().to_vec());
    for gap in &gaps {
        say(format_args!("warning: {gap}"));
    }
    warn_if_stopped(Some(missed.webhook()));
    if args.dry_run {
        missed.deliveries().iter().try_for_each(print)?;
        return print(&json!({
            "dry_run": true,
            "missed": count,
            "delivering": delivering,
            "gaps": gaps,
        }));
    }

    let report = missed.on_progress(bar(count)).requeue().await;
    let gone = report.unfinished.iter();
    let gone = gone.filter(|event| event.fate == Fate::PayloadGone).count();
    report.unfinished.iter().try_for_each(print)?;
    print(&json!({
        "ok": report.is_complete(),
        "missed": count,
        "acknowledged": report.delivered,
        "unfinished": report.unfinished.len(),
        "payload_gone": gone,
        "delivering": delivering,
        "not_tried": report.not_tried,
        "gaps": gaps,
    }))?;
    if gone > 0 {
        say(format_args!(
            "warning: LimAI no longer has the payload of {gone}, which no retry can send"
        ));
    }
    let last = report.unfinished.last();
    let last = last.map(|last| format!("for the newest, {}", last.fate));
    let why = report.stopped.map(|stop| stop.to_string()).or(last);
    conclude(report.delivered, count, why)
}

fn conclude(acknowledged: usize, missed: usize, why_not: Option<String>) -> Result<(), Failure> {
    let summary = format!("{acknowledged} of {missed} missed events are acknowledged");
    match why_not {
        Some(why) => Err(Failure::failed(format_args!("{summary}; {why}"))),
        None => {
            say(format_args!("{summary}."));
            Ok(())
        }
    }
}

/// Shows a spinner while the list is read. Like the bar, it is drawn only on a terminal.
async fn listing<T>(list: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner().with_message("Listing the missed events");
    spinner.enable_steady_tick(Duration::from_millis(200));
    let list = list.await;
    spinner.finish_and_clear();
    list
}

fn bar(events: usize) -> impl FnMut(usize) + Send + Sync {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} events, {eta} left");
    let bar = ProgressBar::new(events as u64)
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    move |tried| bar.set_position(tried as u64)
}
