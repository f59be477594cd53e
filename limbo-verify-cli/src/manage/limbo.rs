//! `endpoints limbo`.

use limbo_verify::{Limbo, Timestamp};
use limbo_verify_client::limbo::{EndpointUpdate, EventFilter, NewEndpoint};
use serde_json::json;

use super::api::{self, LimboApi, print, print_all};
use super::new_secret::NewSecret;
use super::rotate::{Finish, Rotate};
use crate::failure::Failure;
use crate::output::say;
use crate::vendor::Vendor;

/// Limbo's endpoints and history; set LIMBO_API_EMAIL and LIMBO_API_PASSWORD, or LIMBO_API_TOKEN
#[derive(clap::Args)]
#[command(after_help = "\
Examples, with API=https://limbo.example/api/v1:
  limbo-verify endpoints limbo --base-url $API register --key-file limbo.keys \\
      --url https://shop.example/webhooks/limbo --events delivery.created,album.status_changed
  limbo-verify endpoints limbo --base-url $API test 31
  limbo-verify endpoints limbo --base-url $API events --since 3d --type delivery.created
  limbo-verify endpoints limbo --base-url $API rotate 31 --key-file limbo.keys")]
pub(super) struct Args {
    #[command(flatten)]
    api: LimboApi,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the endpoints
    List,
    /// Show one endpoint
    Get(Id),
    /// Register an endpoint, and keep its secret
    #[command(visible_alias = "create")]
    Register {
        /// Where Limbo is to deliver
        #[arg(long)]
        url: String,
        /// The types of event, separated by commas
        #[arg(long, required = true, value_name = "TYPES", value_delimiter = ',', value_parser = api::word)]
        events: Vec<String>,
        /// A note of your own
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        #[command(flatten)]
        new_secret: NewSecret,
    },
    /// Change an endpoint; what is not named is left as it is
    Update {
        /// The endpoint
        id: String,
        #[command(flatten)]
        changes: Changes,
    },
    /// Enable an endpoint, and reset its count of failures
    Enable(Id),
    /// Disable an endpoint; events that happen meanwhile cannot be caught up on
    Disable(Id),
    /// Delete an endpoint, with its pending retries and its history
    Delete(Id),
    /// Replace the secret, keep it, and wait until the receiver accepts it
    #[command(alias = "rotate-secret")]
    Rotate(Rotate),
    /// Wait until the receiver accepts the newest secret
    FinishRotation(Finish),
    /// Have Limbo send a webhook.test event
    Test(Id),
    /// List the events of the last 30 days, newest first
    Events {
        /// Only this type
        #[arg(long = "type", value_name = "TYPE")]
        kind: Option<String>,
        /// Only from this time: 2030-01-31T08:00:00Z, 2030-01-31, or 3d for three days ago
        #[arg(long, value_name = "TIME", value_parser = api::since)]
        since: Option<Timestamp>,
    },
    /// Show one event
    Event {
        /// The event
        id: String,
    },
}

#[derive(clap::Args)]
struct Id {
    /// The endpoint
    id: String,
}

#[derive(clap::Args)]
#[group(required = true)]
struct Changes {
    /// Where Limbo is to deliver
    #[arg(long)]
    url: Option<String>,
    /// The whole new list of event types, separated by commas
    #[arg(long, value_name = "TYPES", value_delimiter = ',', value_parser = api::word)]
    events: Option<Vec<String>>,
    /// A note of your own; "" removes it
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

impl From<Changes> for EndpointUpdate {
    fn from(changes: Changes) -> Self {
        let update = changes.url.into_iter().fold(Self::new(), Self::url);
        let update = changes.events.into_iter().fold(update, Self::events);
        match changes.description.as_deref() {
            None => update,
            Some("") => update.clear_description(),
            Some(text) => update.description(text),
        }
    }
}

pub(super) async fn run(Args { api, action }: Args) -> Result<(), Failure> {
    let client = api.client()?;
    let active = |active| EndpointUpdate::new().active(active);
    match action {
        Action::List => client.endpoints().await?.iter().try_for_each(print),
        Action::Get(Id { id }) => print(&client.endpoint(&id).await?),
        Action::Register {
            url,
            events,
            description,
            new_secret,
        } => {
            let destination = new_secret.for_create()?;
            let new = NewEndpoint::new(url, events);
            let new = description.into_iter().fold(new, NewEndpoint::description);
            let if_lost = "if `list` shows that it was registered all the same, `rotate` it";
            destination.keep(client.register(&new).await, if_lost)?;
            say("Deploy the secret, then run `test`.");
            Ok(())
        }
        Action::Update { id, changes } => print(&client.update(&id, &changes.into()).await?),
        Action::Enable(Id { id }) => print(&client.update(&id, &active(true)).await?),
        Action::Disable(Id { id }) => print(&client.update(&id, &active(false)).await?),
        Action::Delete(Id { id }) => {
            client.delete(&id).await?;
            print(&json!({ "id": id, "deleted": true }))
        }
        Action::Rotate(args) => {
            let url = client.endpoint(&args.id).await?.url;
            let rotate = client.rotate_secret(&args.id);
            args.run::<Limbo, _>(Some(&url), rotate).await.map(drop)
        }
        Action::FinishRotation(args) => {
            let url = client.endpoint(&args.id).await?.url;
            args.run::<Limbo>(Vendor::Limbo, Some(&url)).await?;
            say("Only a delivery shows that this is the secret Limbo has now: run `test`.");
            Ok(())
        }
        Action::Test(Id { id }) => print(&client.send_test(&id).await?),
        Action::Events { kind, since } => {
            let filter = kind.into_iter().fold(EventFilter::new(), EventFilter::kind);
            let filter = since.into_iter().fold(filter, EventFilter::since);
            print_all(client.events(filter)).await
        }
        Action::Event { id } => print(&client.event(&id).await?),
    }
}
