//! `endpoints` and `catch-up`: the vendors' management APIs.

mod api;
mod catch_up;
mod limai;
mod limbo;
mod new_secret;
mod rotate;

pub(crate) use self::api::since;
pub(crate) use self::catch_up::CatchUp;
use crate::failure::Failure;

/// Register, inspect and rotate endpoints through a vendor's API
///
/// Limbo needs LIMBO_API_EMAIL and LIMBO_API_PASSWORD, or LIMBO_API_TOKEN. LimAI needs
/// LIMAI_API_TOKEN. Labyrinthe has no such API.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify endpoints limbo list --base-url https://limbo.example/api/v1
  limbo-verify endpoints limai rotate whk_ledger --project proj_books --key-file limai.keys")]
pub(crate) struct Endpoints {
    #[command(subcommand)]
    provider: Provider,
}

#[derive(clap::Subcommand)]
enum Provider {
    Limbo(limbo::Args),
    Limai(limai::Args),
    #[command(hide = true)]
    Labyrinthe(api::NoApi),
}

impl Endpoints {
    pub(crate) async fn run(self) -> Result<(), Failure> {
        match self.provider {
            Provider::Limbo(args) => limbo::run(args).await,
            Provider::Limai(args) => limai::run(args).await,
            Provider::Labyrinthe(none) => Err(none.failure()),
        }
    }
}
