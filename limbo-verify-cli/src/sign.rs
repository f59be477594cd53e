use std::path::PathBuf;

use limbo_verify::{Provider, Timestamp};

use crate::failure::Failure;
use crate::secrets::SecretArgs;
use crate::vendor::Vendor;
use crate::{input, output};

/// Print the signature header's value for a body
///
/// The body is signed byte for byte, with the newest secret.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  curl --data-binary @body.json -H \"Limbo-Signature: $(limbo-verify sign limbo body.json)\" \\
      http://127.0.0.1:3000/webhooks/limbo")]
pub(crate) struct Args {
    /// Who to sign as
    #[arg(ignore_case = true)]
    pub(crate) provider: Vendor,
    /// The body; stdin if absent
    file: Option<PathBuf>,
    /// The time in Limbo's header, in Unix seconds; the other providers date the body itself
    #[arg(long, value_name = "UNIX", value_parser = input::unix_time)]
    now: Option<Timestamp>,
    #[command(flatten)]
    secrets: SecretArgs,
}

pub(crate) fn run<P: Provider>(args: &Args) -> Result<(), Failure> {
    let keys = args.secrets.keys(args.provider)?;
    let body = input::read_to_sign(args.file.as_deref())?;
    let now = args.now.unwrap_or_else(Timestamp::now).as_second();
    let header = limbo_verify::sign::<P>(&body, keys.newest(), now);
    output::write(format!("{header}\n").as_bytes())
}
