use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use limbo_verify::{
    Cause, Clock, Diagnosis, Keys, MacCheck, Provider, Refusal, Timestamp, Verifier,
};
use serde_json::Value;

use crate::event_line::event_line;
use crate::failure::Failure;
use crate::output::say;
use crate::secrets::{self, SecretArgs};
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
        print_refusal("body_too_large", &[]);
        return Err(Failure::failed(input::too_large()));
    };
    match accept(&verifier, &body, &signature) {
        Ok(line) => output::print_json(line),
        Err(refusal) => {
            let (hints, words) = explain(args, &verifier, &body, &signature);
            print_refusal(refusal.code(), &hints);
            words.lines().for_each(say);
            Err(Failure::failed(refusal))
        }
    }
}

/// The hints' codes, and lines for a person.
fn explain<P: Provider>(
    args: &Args,
    verifier: &Verifier<P>,
    body: &[u8],
    signature: &str,
) -> (Vec<&'static str>, String) {
    let mut diagnosis = verifier.diagnose(body, signature);
    diagnosis.fresh = diagnosis.fresh.filter(|_| !args.ignore_age);
    let mut words = diagnosis.to_string();
    let mut causes: Vec<Cause> = diagnosis.hints.iter().map(|hint| hint.cause).collect();

    if !is_proved(&diagnosis)
        && let Some((vendor, theirs)) = under_other_secrets::<P>(args, body, signature)
    {
        words = format!(
            "other_provider: The delivery is signed with the secret in {}. \
             Check it as {}, or put each secret in its own provider's variable.",
            vendor.secret_variable(),
            vendor.name(),
        );
        causes.push(Cause::OtherProvider);
        for hint in (theirs.hints.iter()).filter(|hint| hint.cause != Cause::OtherProvider) {
            words += &format!("\n{hint}");
            causes.push(hint.cause);
        }
        causes.sort();
    }

    if let Some(fault) = input::encoding_fault(body)
        && !causes.contains(&Cause::ByteOrderMark)
    {
        words += &format!("\nnote: {fault}");
    }
    let name = signature.split_once(':').map(|(name, _)| name.trim());
    if name.is_some_and(|name| name.eq_ignore_ascii_case(P::SIGNATURE_HEADER)) {
        words += "\nnote: --signature takes the header's value alone, without its name";
    }
    if diagnosis.fresh == Some(false) && causes.is_empty() && is_proved(&diagnosis) {
        words += "\nnote: to examine a saved delivery, add --ignore-age";
    }
    (causes.into_iter().map(Cause::code).collect(), words)
}

/// Finds another provider whose secret in the environment gives this MAC.
fn under_other_secrets<P: Provider>(
    args: &Args,
    body: &[u8],
    signature: &str,
) -> Option<(Vendor, Diagnosis)> {
    let mut others = (Vendor::ALL.into_iter()).filter(|&vendor| vendor != args.provider);
    others.find_map(|vendor| {
        let keys = secrets::from_env(vendor).ok()??;
        let diagnosis = args.verifier::<P>(keys).diagnose(body, signature);
        is_proved(&diagnosis).then_some((vendor, diagnosis))
    })
}

/// Whether one of the keys that were tried made the MAC.
fn is_proved(diagnosis: &Diagnosis) -> bool {
    !diagnosis.hints.is_empty()
        || !matches!(diagnosis.mac, MacCheck::Differs | MacCheck::Unreadable)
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

fn print_refusal(error: &str, hints: &[&str]) {
    #[derive(serde::Serialize)]
    struct Line<'a> {
        ok: bool,
        error: &'a str,
        hints: &'a [&'a str],
    }
    let ok = false;
    // The exit status gives the verdict even if no one reads the line.
    let _ = output::print(&Line { ok, error, hints });
}
