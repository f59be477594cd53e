//! `endpoints limai`.

use limbo_verify::LimAi;
use limbo_verify_client::limai::{Client, DeliveryStatus, Settings, Webhook};
use serde_json::json;

use super::api::{self, LimAiApi, print, print_all};
use super::new_secret::NewSecret;
use super::rotate::{Finish, Rotate};
use crate::failure::Failure;
use crate::output::say;
use crate::vendor::Vendor;

const STOPPED: &str = "LimAI delivers nothing to this webhook until it is verified";

/// LimAI's webhooks, log and metrics; the token comes from LIMAI_API_TOKEN
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify endpoints limai --project proj_books create --key-file limai.keys \\
      --url https://shop.example/webhooks/limai --events DOCUMENT_REVIEWED --deployments dep_payslips
  limbo-verify endpoints limai --project proj_books verify whk_ledger
  limbo-verify endpoints limai --project proj_books update whk_ledger --agents ''
  limbo-verify endpoints limai --project proj_books rotate whk_ledger --key-file limai.keys")]
pub(super) struct Args {
    #[command(flatten)]
    api: LimAiApi,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the project's webhooks
    List,
    /// Show one webhook
    Get(Id),
    /// Create a webhook, and keep its secret
    #[command(visible_alias = "register")]
    Create {
        #[command(flatten)]
        fields: Fields,
        #[command(flatten)]
        new_secret: NewSecret,
    },
    /// Change a webhook; what is not named is left as it is, and "" clears a list
    #[command(mut_group("Fields", |group| group.required(true)))]
    Update {
        /// The webhook
        id: String,
        #[command(flatten)]
        fields: Fields,
    },
    /// Delete a webhook for good
    Delete(Id),
    /// Stop deliveries, and keep everything else
    Pause(Id),
    /// Start deliveries again
    Resume(Id),
    /// Have LimAI send its challenge; nothing is delivered until one is echoed
    Verify(Id),
    /// Replace the secret, keep it, wait until the receiver accepts it, and verify again
    #[command(alias = "rotate-secret")]
    Rotate(Rotate),
    /// Wait until the receiver accepts the newest secret, and verify again
    FinishRotation(Finish),
    /// List the delivery log, newest first
    Deliveries {
        /// The webhook
        id: String,
        /// Only this status, such as failed or dead_lettered
        #[arg(long)]
        status: Option<String>,
    },
    /// Show counts of deliveries
    Metrics {
        /// The webhook
        id: String,
        /// How far back, such as 7d
        #[arg(long)]
        window: Option<String>,
        /// The step of the series, such as day
        #[arg(long)]
        bucket: Option<String>,
    },
    /// Requeue failed deliveries by id; `catch-up limai` finds them and confirms the outcome
    Retry {
        /// The webhook
        id: String,
        /// The events
        #[arg(required = true, value_name = "EVENT_ID")]
        event_ids: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Id {
    /// The webhook
    id: String,
}

#[derive(clap::Args)]
struct Fields {
    /// Where LimAI is to deliver
    #[arg(long)]
    url: Option<String>,
    /// The types of event, separated by commas
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = api::word)]
    events: Option<Vec<String>>,
    /// The deployments to listen to
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = api::word)]
    deployments: Option<Vec<String>>,
    /// The agents to listen to
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = api::word)]
    agents: Option<Vec<String>>,
    /// The classifiers to listen to
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = api::word)]
    classifiers: Option<Vec<String>>,
    /// The splitters to listen to
    #[arg(long, value_name = "IDS", value_delimiter = ',', value_parser = api::word)]
    splitters: Option<Vec<String>>,
}

impl From<Fields> for Settings {
    fn from(fields: Fields) -> Self {
        type Set = fn(Settings, Vec<String>) -> Settings;
        let lists: [(_, Set); 5] = [
            (fields.events, Self::events),
            (fields.deployments, Self::deployments),
            (fields.agents, Self::agents),
            (fields.classifiers, Self::classifiers),
            (fields.splitters, Self::splitters),
        ];
        let mut settings = fields.url.into_iter().fold(Self::new(), Self::url);
        for (list, set) in lists {
            if let Some(mut list) = list {
                list.retain(|item| !item.is_empty());
                settings = set(settings, list);
            }
        }
        settings
    }
}

pub(super) async fn run(Args { api, action }: Args) -> Result<(), Failure> {
    let client = api.client()?;
    match action {
        Action::List => client.webhooks().await?.iter().try_for_each(print),
        Action::Get(Id { id }) => show(&client.webhook(&id).await?),
        Action::Create { fields, new_secret } => {
            let destination = new_secret.for_create()?;
            let if_lost = "if `list` shows that it was created all the same, `rotate` it";
            destination.keep(client.create(&fields.into()).await, if_lost)?;
            say(format_args!(
                "Deploy the secret, then run `verify`: {STOPPED}."
            ));
            Ok(())
        }
        Action::Update { id, fields } => show(&client.update(&id, &fields.into()).await?),
        Action::Delete(Id { id }) => {
            client.delete(&id).await?;
            print(&json!({ "id": id, "deleted": true }))
        }
        Action::Pause(Id { id }) => print(&client.pause(&id).await?),
        Action::Resume(Id { id }) => show(&client.resume(&id).await?),
        Action::Verify(Id { id }) => {
            client.verify(&id).await?;
            print(&json!({ "id": id, "verified": true }))
        }
        Action::Rotate(args) => {
            let url = client.webhook(&args.id).await?.url;
            let rotate = client.rotate_secret(&args.id);
            let accepted = args.run::<LimAi, _>(url.as_deref(), rotate).await;
            if let Ok(true) = accepted {
                return verify_again(&client, &args.id).await;
            }
            // Whichever step ended it, only LimAI knows whether deliveries have stopped.
            warn_if_stopped(client.webhook(&args.id).await.ok().as_ref());
            accepted.map(drop)
        }
        Action::FinishRotation(args) => {
            let webhook = client.webhook(&args.id).await?;
            let accepted = args.run::<LimAi>(Vendor::Limai, webhook.url.as_deref());
            let accepted = accepted.await;
            accepted.inspect_err(|_| warn_if_stopped(Some(&webhook)))?;
            verify_again(&client, &args.id).await
        }
        Action::Deliveries { id, status } => {
            print_all(client.deliveries(&id, status.map(DeliveryStatus::Other))).await
        }
        Action::Metrics { id, window, bucket } => {
            let metrics = client.metrics(&id, window.as_deref(), bucket.as_deref());
            print(&metrics.await?)
        }
        Action::Retry { id, mut event_ids } => {
            event_ids.sort();
            event_ids.dedup();
            let retry = client.retry(&id, &event_ids).await?;
            print(&retry)?;
            event_ids.retain(|id| retry.retried.iter().all(|done| done.event_id != *id));
            match event_ids[..] {
                [] => Ok(()),
                _ => Err(Failure::failed(format_args!("not requeued: {event_ids:?}"))),
            }
        }
    }
}

fn show(webhook: &Webhook) -> Result<(), Failure> {
    warn_if_stopped(Some(webhook));
    print(webhook)
}

/// `None` is a webhook that could not be read, of which the worst is assumed.
pub(super) fn warn_if_stopped(webhook: Option<&Webhook>) {
    if webhook.is_none_or(|webhook| !webhook.is_verified) {
        say(format_args!("warning: {STOPPED}"));
    }
    if webhook.is_some_and(|webhook| !webhook.is_active) {
        say("warning: this webhook is paused or a draft, and gets nothing until `resume`");
    }
}

async fn verify_again(client: &Client, id: &str) -> Result<(), Failure> {
    let unverified = client.ensure_verified(id).await.map_err(|error| {
        Failure::failed(format_args!("{error}; {STOPPED}, so run `finish-rotation`"))
    })?;
    let seconds = unverified.map(|time| time.duration().as_secs_f64());
    if let Some(seconds) = seconds {
        say(format_args!(
            "Verified. It was unverified for {seconds:.1} s, and got no new events in that time."
        ));
    }
    say(
        "Keep the old secret while you may retry deliveries that were queued under it: 7 days or more.",
    );
    print(&json!({
        "id": id,
        "verified": true,
        "unverified": unverified,
        "unverified_seconds": seconds,
    }))
}
