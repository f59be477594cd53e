//! The steps of a rotation that are the same for both vendors.

use std::time::Duration;

use limbo_verify::{Keys, Provider, Secret};
use limbo_verify_client::{Error, Issued, KeyFile, ReceiverUrl, Replicas};
use serde::Serialize;

use super::new_secret::NewSecret;
use crate::failure::Failure;
use crate::output::say;
use crate::secrets::SecretArgs;
use crate::vendor::Vendor;

#[derive(clap::Args)]
pub(super) struct Rotate {
    /// The endpoint
    pub(super) id: String,
    #[command(flatten)]
    new_secret: NewSecret,
    /// Stop once the secret is in the key file, and never contact the receiver
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub(super) struct Finish {
    /// The endpoint
    pub(super) id: String,
    #[command(flatten)]
    secrets: SecretArgs,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
struct Wait {
    /// A replica's own URL; repeat for each [default: the endpoint's URL]
    #[arg(long = "replica", value_name = "URL")]
    replicas: Vec<String>,
    /// Probes in a row that each URL must accept; behind a load balancer, ten for each replica
    #[arg(long, value_name = "N", default_value_t = 30)]
    probes: u32,
    /// How long to wait for the receiver to accept a change to its keys
    #[arg(long, value_name = "SECS", default_value_t = 300)]
    wait: u64,
}

impl Wait {
    fn replicas(&self, registered: Option<&str>) -> Result<Replicas, Failure> {
        let given = self.replicas.iter().map(String::as_str);
        let urls = given.chain(registered.filter(|_| self.replicas.is_empty()));
        let urls: Vec<_> = urls.map(ReceiverUrl::new).collect::<Result<_, _>>()?;
        let replicas = Replicas::new(urls)
            .map_err(|_| Failure::setup("the endpoint has no URL yet: set one first"))?;
        Ok(replicas
            .in_a_row(self.probes)
            .patience(Duration::from_secs(self.wait)))
    }
}

impl Rotate {
    /// Checks what it can, rotates, and keeps the secret. True once the receiver has accepted it.
    pub(super) async fn run<P: Provider, T: Serialize>(
        &self,
        registered: Option<&str>,
        rotate: impl Future<Output = Result<Issued<T>, Error>>,
    ) -> Result<bool, Failure> {
        let destination = self.new_secret.for_rotate()?;
        // Whatever reads a printed secret may wait for this command to end before it deploys it.
        let replicas = match destination.key_file().filter(|_| !self.no_wait) {
            Some(key_file) => {
                let replicas = self.wait.replicas(registered)?;
                check_receiver::<P>(&replicas, key_file).await?;
                Some(replicas)
            }
            None => None,
        };
        let if_lost = "the vendor may have changed the secret all the same, so rotate again";
        let secret = destination.keep(rotate.await, if_lost)?;
        let Some(replicas) = replicas else {
            say("Deploy the new secret beside the old one, then run `finish-rotation`.");
            return Ok(false);
        };
        wait::<P>(&replicas, &secret).await.map(|()| true)
    }
}

impl Finish {
    pub(super) async fn run<P: Provider>(
        &self,
        vendor: Vendor,
        registered: Option<&str>,
    ) -> Result<(), Failure> {
        let keys = self.secrets.keys(vendor)?;
        wait::<P>(&self.wait.replicas(registered)?, keys.newest()).await
    }
}

async fn check_receiver<P: Provider>(replicas: &Replicas, file: &KeyFile) -> Result<(), Failure> {
    // A receiver that is down, or lacks the file's present secret, is not worth the long wait.
    let keys = Keys::from_file(file.path())?;
    let once = replicas.clone().in_a_row(1);
    let once = once.patience(Duration::from_secs(2));
    let accepted = once.wait_until_accepted::<P>(keys.newest()).await;
    accepted.map_err(|error| {
        Failure::failed(format_args!(
            "nothing was rotated: {error}. The receiver must be up, and take the key file's \
             present secret; --no-wait rotates regardless"
        ))
    })?;
    say("Waiting for a trial change to the key file to reach the receiver.");
    let followed = replicas.check_key_file::<P>(file).await;
    followed.map_err(|error| Failure::failed(format_args!("nothing was rotated: {error}")))
}

async fn wait<P: Provider>(replicas: &Replicas, secret: &Secret) -> Result<(), Failure> {
    say("Waiting for the receiver to accept the secret. If interrupted, run `finish-rotation`.");
    let accepted = replicas.wait_until_accepted::<P>(secret).await;
    accepted.map_err(|error| {
        Failure::failed(format_args!(
            "{error}; deploy the new secret, then run `finish-rotation`"
        ))
    })?;
    say("The receiver accepts the secret.");
    Ok(())
}
