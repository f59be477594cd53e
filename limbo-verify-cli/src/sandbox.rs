use limbo_verify_sender::sandbox::{AttemptRecord, Sandbox};
use serde::Serialize;

use crate::attempt::{Line, When};
use crate::failure::Failure;
use crate::output::{self, say};
use crate::secrets::SecretArgs;
use crate::server::{self, Signals};
use crate::vendor::Vendor;

/// Stand in for the vendors: serve their management APIs, and make real deliveries
///
/// Prints its base URL, a new token and a Limbo log-in, then each attempt that it makes. Everything is in memory.
/// POST /sandbox/<provider>/events emits an event, and POST /sandbox/advance moves its clock.
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  limbo-verify sandbox --addr 127.0.0.1:3100
  # Elsewhere, with the printed token in LIMBO_API_TOKEN:
  limbo-verify endpoints limbo list --base-url http://127.0.0.1:3100/api/v1
  curl -H "Authorization: Bearer $LIMBO_API_TOKEN" -d '{"type":"delivery.created"}' \
      http://127.0.0.1:3100/sandbox/limbo/events"#)]
pub(crate) struct Args {
    /// Where to listen; port 0 is any free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:3100")]
    addr: String,
    /// Send Labyrinthe's events here, signed with its secret; it has no API to register with
    #[arg(long, value_name = "URL")]
    labyrinthe_to: Option<String>,
    /// Deliver to any host, not only to loopback
    #[arg(long)]
    allow_remote: bool,
    #[command(flatten)]
    secrets: SecretArgs,
}

#[derive(Serialize)]
struct Ready<'a> {
    base_url: &'a str,
    token: &'a str,
    email: &'a str,
    password: &'a str,
    project: &'a str,
    deployment: &'a str,
}

pub(crate) async fn run(args: Args) -> Result<(), Failure> {
    let address = server::resolve(&args.addr).await?;
    let mut builder = Sandbox::builder().address(address).on_attempt(show);
    if args.allow_remote {
        builder = builder.allow_remote_targets();
    }
    let sandbox = builder.start().await.map_err(Failure::setup)?;
    if let Some(url) = &args.labyrinthe_to {
        let secret = args.secrets.keys(Vendor::Labyrinthe)?.newest().clone();
        (sandbox.register_labyrinthe(url, secret)).map_err(Failure::setup)?;
    }

    let mut signals = Signals::catch()?;
    output::print(&Ready {
        base_url: &sandbox.base_url(),
        token: sandbox.token(),
        email: Sandbox::EMAIL,
        password: sandbox.token(),
        project: Sandbox::PROJECT,
        deployment: Sandbox::DEPLOYMENT,
    })?;
    say(format_args!("listening on {}", sandbox.address()));
    signals.next().await;
    Ok(())
}

fn show(made: &AttemptRecord) {
    let line = Line::new(
        made.provider,
        &made.id,
        &made.kind,
        &made.attempt,
        When::OnClock { at: made.at },
    );
    // A script may well read the first line and no more.
    let _ = output::print(&line);
}
