use std::ffi::OsString;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use limbo_verify::{Clock, Keys, Provider, Refusal, Timestamp, Verifier};
use serde_json::Value;

use crate::event_line::event_line;
use crate::failure::Failure;
use crate::secrets::SecretArgs;
use crate::vendor::Vendor;
use crate::{input, output};

/// Check and decode one delivery, and say why if it is refused
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify verify limbo --signature \"$HTTP_LIMBO_SIGNATURE\" < body.json
  limbo-verify verify limai --signature sha256=5f0c... --ignore-age saved.json")]
pub(crate) struct Args {
    /// Who sent the delivery
    #[arg(ignore_case = true)]
    pub(crate) provider: Vendor,
    /// The body, exactly as received; stdin if absent
    file: Option<PathBuf>,
    /// The value of the signature header
    // A script passes on whatever a stranger sent, so `--help` here is a value like any other.
    #[arg(long, value_name = "VALUE", allow_hyphen_values = true)]
    signature: OsString,
    /// Take this as the current time, in Unix seconds
    #[arg(long, value_name = "UNIX", value_parser = input::unix_time)]
    now: Option<Timestamp>,
    /// How far behind or ahead the delivery may be dated [default: 300; 30 days behind for limai]
    #[arg(long, value_name = "SECS")]
    tolerance: Option<u64>,
    /// Accept any date, to examine a saved delivery; the MAC is still checked
    #[arg(long)]
    ignore_age: bool,
    #[command(flatten)]
    secrets: SecretArgs,
}

impl Args {
    fn verifier<P: Provider>(&self, keys: Keys) -> Verifier<P> {
        let now = self.now.unwrap_or_else(Timestamp::now);
        let verifier = Verifier::new(keys).clock(Clock::fixed(now));
        let tolerance = self.ignore_age.then_some(u64::MAX).or(self.tolerance);
        match tolerance.map(Duration::from_secs) {
            Some(limit) => verifier.max_age(limit).max_ahead(limit),
            None => verifier,
        }
    }
}

pub(crate) fn run<P: Provider>(args: &Args) -> Result<(), Failure> {
    let verifier = args.verifier::<P>(args.secrets.keys(args.provider)?);
    let signature = args.signature.to_string_lossy();
    let Some(body) = input::read(args.file.as_deref())? else {
        return Err(refuse("body_too_large", &[], input::too_large()));
    };
    match accept(&verifier, &body, &signature) {
        Ok(line) => output::print_json(line),
        Err(refusal) => Err(refuse(refusal.code(), &[], refusal)),
    }
}

fn accept<P: Provider>(
    verifier: &Verifier<P>,
    body: &[u8],
    signature: &str,
) -> Result<String, Refusal> {
    let verified = verifier.verify(body, signature)?;
    Ok(match verified.challenge().map(Value::from) {
        Some(challenge) => format!(
            r#"{{"ok":true,"provider":"{}","challenge":{challenge}}}"#,
            P::NAME
        ),
        None => event_line(&verified.event()?),
    })
}

fn refuse(error: &str, hints: &[&str], why: impl Display) -> Failure {
    #[derive(serde::Serialize)]
    struct Line<'a> {
        ok: bool,
        error: &'a str,
        hints: &'a [&'a str],
    }
    let ok = false;
    // The exit status gives the verdict even if no one reads the line.
    let _ = output::print(&Line { ok, error, hints });
    Failure::failed(why)
}
