use std::path::PathBuf;
use std::time::Duration;

use limbo_verify::Provider;
use limbo_verify_sender::{Attempt, Sample, Sender};
use serde_json::Value;

use crate::attempt::{Line, When, describe};
use crate::failure::Failure;
use crate::output::say;
use crate::secrets::SecretArgs;
use crate::vendor::Vendor;
use crate::{input, output};

/// Deliver a sample event, or your own body, as the vendor would
///
/// Prints one line for each attempt. Exits 0 if the event was acknowledged: by every copy with
/// --duplicate, and by at least one with --race.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  limbo-verify send limbo delivery.created --to http://127.0.0.1:3000/webhooks/limbo
  limbo-verify send labyrinthe balance.low --set data.balance=-3 --race 20 --to $URL
  limbo-verify send limai --body saved.json --retry --to $URL
  limbo-verify send limai VERIFICATION --to $URL")]
pub(crate) struct Args {
    /// Who to send as
    #[arg(ignore_case = true)]
    pub(crate) provider: Vendor,
    /// The sample's type; leave it out to see the list
    #[arg(requires = "to")]
    event_type: Option<String>,
    /// Send this file, or stdin for -, instead of a sample
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "event_type",
        requires = "to"
    )]
    body: Option<PathBuf>,
    /// The receiver
    #[arg(long, value_name = "URL")]
    to: Option<String>,
    /// Change a field first, as in data.album.id=7; VALUE is JSON, or else text
    #[arg(long, value_name = "PATH=VALUE", value_parser = assignment)]
    set: Vec<(String, Value)>,
    /// As --set, but for a new field whose name --set takes for a slip
    #[arg(long, value_name = "PATH=VALUE", value_parser = assignment)]
    add: Vec<(String, Value)>,
    /// Send N copies in turn [default: 2]
    #[arg(long, value_name = "N", group = "how", num_args = 0..=1, default_missing_value = "2")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    duplicate: Option<u16>,
    /// Send N copies at once [default: 8]
    #[arg(long, value_name = "N", group = "how", num_args = 0..=1, default_missing_value = "8")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    race: Option<u16>,
    /// Retry on the vendor's schedule until there is a 2xx
    #[arg(long, group = "how")]
    retry: bool,
    /// Divide the waits by FACTOR; 1 is real time [default: the whole schedule takes 30 s]
    #[arg(long, value_name = "FACTOR", requires = "retry")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    speed: Option<u32>,
    /// Date the delivery SECS ago, under a genuine signature
    #[arg(long, value_name = "SECS")]
    backdate: Option<u64>,
    /// Change the body after signing it
    #[arg(long)]
    tamper: bool,
    /// Keep the `timestamp` in a Labyrinthe --body, which each attempt otherwise renews
    #[arg(long, requires = "body", conflicts_with_all = ["set", "add", "backdate"])]
    verbatim: bool,
    #[command(flatten)]
    secrets: SecretArgs,
}

fn assignment(text: &str) -> Result<(String, Value), &'static str> {
    let (path, value) = text.split_once('=').ok_or("expected PATH=VALUE")?;
    let value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    Ok((path.to_owned(), value))
}

pub(crate) async fn run<P: limbo_verify_sender::Vendor>(args: &Args) -> Result<(), Failure> {
    let value = format!("{:016x}", fastrand::u64(..));
    let sample = args.sample::<P>(&value)?;
    let secret = args.secrets.keys(args.provider)?.newest().clone();
    let to = args.to.as_deref().unwrap_or_default();
    let sender = Sender::<P>::new(to, secret).map_err(Failure::setup)?;

    let (mut number, mut printed) = (0, Ok(()));
    let mut show = |attempt: &Attempt| {
        number += 1;
        let when = When::InTurn {
            attempt: number,
            waited_secs: attempt.waited.as_secs(),
        };
        if printed.is_ok() {
            printed = output::print(&Line::new(
                P::NAME,
                sample.id(),
                sample.kind(),
                attempt,
                when,
            ));
        }
    };
    // The attempt that decides the exit status.
    let decisive = if args.retry {
        let schedule = P::RETRY_WAITS.iter().sum::<Duration>().as_secs();
        let speed = (args.speed).unwrap_or((schedule / 30).try_into().unwrap_or(u32::MAX));
        let delivery = sender.speed(speed).deliver_with(&sample, &mut show).await;
        delivery.attempts.into_iter().last()
    } else if let Some(copies) = args.race {
        let attempts = sender.race(&sample, copies.into()).await;
        attempts.iter().for_each(&mut show);
        attempts.into_iter().max_by_key(Attempt::is_acknowledged)
    } else {
        let mut attempts = Vec::new();
        for _ in 0..args.duplicate.unwrap_or(1) {
            let attempt = sender.send(&sample).await;
            show(&attempt);
            attempts.push(attempt);
        }
        attempts.into_iter().min_by_key(Attempt::is_acknowledged)
    };

    let is_challenge = args.event_type.is_some() && Some(sample.kind()) == P::CHALLENGE_TYPE;
    match decisive {
        Some(attempt) if !attempt.is_acknowledged() => Err(Failure::failed(format_args!(
            "the delivery was not acknowledged: {}",
            describe(&attempt)
        ))),
        Some(attempt) if is_challenge && !attempt.echoes(&value) => {
            Err(Failure::failed("the challenge was not echoed"))
        }
        _ => printed,
    }
}

impl Args {
    fn sample<P: limbo_verify_sender::Vendor>(
        &self,
        challenge: &str,
    ) -> Result<Sample<P>, Failure> {
        let mut sample = match &self.body {
            Some(path) => Sample::from_body(input::read_to_sign(Some(path))?),
            None => {
                let kind = known_type::<P>(self.event_type.as_deref())?;
                let challenge = Sample::challenge(challenge).filter(|sample| sample.kind() == kind);
                challenge.unwrap_or_else(|| Sample::new(kind))
            }
        };
        if self.body.is_some() && sample.id().is_empty() && sample.kind().is_empty() {
            warn_of::<P>(&sample);
        }
        for (path, value) in &self.add {
            sample = sample.add(path, value.clone()).map_err(Failure::setup)?;
        }
        for (path, value) in &self.set {
            sample = sample.set(path, value.clone()).map_err(Failure::setup)?;
        }
        if let Some(seconds) = self.backdate {
            sample = sample.backdate(Duration::from_secs(seconds));
        }
        if self.tamper {
            sample = sample.tamper();
        }
        if self.verbatim {
            sample = sample.verbatim();
        }
        Ok(sample)
    }
}

/// A body that is no event is still sent, since that too is worth testing.
fn warn_of<P: limbo_verify_sender::Vendor>(sample: &Sample<P>) {
    if let (None, Err(refusal)) = (input::encoding_fault(&sample.body()), sample.event()) {
        say(format_args!("warning: {refusal}"));
    }
}

fn known_type<P: Provider>(given: Option<&str>) -> Result<&'static str, Failure> {
    let known: Vec<&str> = (P::EVENT_TYPES.iter().copied().chain(P::CHALLENGE_TYPE)).collect();
    let is_given = |kind: &&str| given.is_some_and(|given| kind.eq_ignore_ascii_case(given.trim()));
    known.iter().copied().find(is_given).ok_or_else(|| {
        let problem = match given {
            Some(given) => format!("{} has no event type {given:?}", P::NAME),
            None => "the event type is missing".to_owned(),
        };
        let known = known.join(", ");
        Failure::setup(format_args!(
            "{problem}: give --body FILE, or one of {known}"
        ))
    })
}
