use std::time::Duration;

use limbo_verify::Secret;
use limbo_verify_sender::{Attempt, Failure as NoAnswer, Sample, Sender, Vendor};
use serde::Serialize;

use crate::attempt::describe;
use crate::failure::Failure;
use crate::output::{self, say};
use crate::secrets::SecretArgs;

/// Grade a receiver written in any language
///
/// Delivers real test events: genuine ones of every type, which the receiver will handle, then
/// forged and stale ones. Prints one line for each rule, and exits 1 if any is broken.
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  limbo-verify check limbo --to http://127.0.0.1:3000/webhooks/limbo")]
pub(crate) struct Args {
    /// Who to send as
    #[arg(ignore_case = true)]
    pub(crate) provider: crate::vendor::Vendor,
    /// The receiver
    #[arg(long, value_name = "URL")]
    to: String,
    #[command(flatten)]
    secrets: SecretArgs,
}

struct Rule<'a, P> {
    name: &'static str,
    /// What is sent, in words.
    what: &'static str,
    sender: &'a Sender<P>,
    samples: Vec<Sample<P>>,
    expected: Expected<'a>,
}

#[derive(Clone, Copy)]
enum Expected<'a> {
    Acknowledged,
    Refused,
    Echoed(&'a str),
}

pub(crate) async fn run<P: Vendor>(args: &Args) -> Result<(), Failure> {
    let secret = args.secrets.keys(args.provider)?.newest().clone();
    let genuine = Sender::<P>::new(&args.to, secret).map_err(Failure::setup)?;
    let random = || format!("{:032x}", fastrand::u128(..));
    let forger = genuine.clone().secret(Secret::new(random())?);
    let challenge = random();
    let rules = rules(&genuine, &forger, &challenge).map_err(Failure::setup)?;

    say("This delivers real test events, and the receiver will act on those that are genuine.");
    let mut grades = Grades::default();
    for rule in &rules {
        let verdict = grades.try_rule(rule).await?;
        grades.record(rule.name, rule.what, verdict)?;
    }
    let what = format!("the slowest answer took {} ms", grades.slowest.as_millis());
    let late = (grades.timed_out).then(|| format!("the limit is {:?}", P::DEADLINE));
    grades.record("answers_in_time", &what, late.map_or(Ok(()), Err))?;
    grades.finish()
}

fn rules<'a, P: Vendor>(
    genuine: &'a Sender<P>,
    forger: &'a Sender<P>,
    challenge: &'a str,
) -> Result<Vec<Rule<'a, P>>, limbo_verify_sender::Error> {
    use Expected::{Acknowledged, Echoed, Refused};

    // Each rule has an event of its own, or a receiver could pass it as a duplicate.
    let event = || Sample::<P>::new(P::EVENT_TYPES[0]);
    let grown = event().set("added_later", 1)?.set("data.added_later", 1)?;
    // No JSON encoder writes this, so only a check of the raw bytes passes.
    let odd = [
        br#"{ "note"  :"\u00E9\/ "#,
        "é\",\n".as_bytes(),
        &event().body()[1..],
    ]
    .concat();
    let twice = event();

    let rule = |name, what, expected, samples| Rule {
        name,
        what,
        sender: genuine,
        samples,
        expected,
    };
    let forged = |name, what, sample| Rule {
        sender: forger,
        ..rule(name, what, Refused, vec![sample])
    };
    let takes = |name, what, samples| rule(name, what, Acknowledged, samples);
    let refuses = |name, what, sample| rule(name, what, Refused, vec![sample]);
    #[rustfmt::skip]
    let mut rules = vec![
        takes("accepts_genuine", "a genuine event of each type", Sample::all()),
        takes("accepts_unknown_type", "an event of a new type", vec![Sample::new("limbo_verify.check")]),
        takes("accepts_new_fields", "an event with added fields", vec![grown]),
        takes("checks_raw_bytes", "an event with unusual spacing and escapes", vec![Sample::from_body(odd)]),
        takes("accepts_duplicate", "the same event twice", vec![twice.clone(), twice]),
        refuses("refuses_unsigned", "an event with no signature", event().unsigned()),
        rule("refuses_partial_mac", "events with none or half of the MAC", Refused, [0, 32].map(|n| event().partial_mac(n)).into()),
        forged("refuses_wrong_secret", "an event signed with another secret", event()),
        refuses("refuses_tampered", "an event changed after signing", event().tamper()),
        refuses("refuses_stale", "a genuine event far older than the window", event().backdate(P::MAX_AGE * 12)),
    ];
    if let Some(sample) = Sample::challenge(challenge) {
        #[rustfmt::skip]
        rules.extend([
            rule("echoes_challenge", "a genuine challenge", Echoed(challenge), vec![sample.clone()]),
            refuses("refuses_unsigned_challenge", "a challenge with no signature", sample.clone().unsigned()),
            forged("refuses_forged_challenge", "a challenge signed with another secret", sample),
        ]);
    }
    Ok(rules)
}

impl Expected<'_> {
    /// A refusal must be an answer: a receiver that has crashed refuses nothing.
    fn judge(self, attempt: &Attempt) -> Result<(), &'static str> {
        let acknowledged = attempt.is_acknowledged();
        match self {
            Self::Acknowledged if !acknowledged => Err("expected a 2xx"),
            Self::Refused if acknowledged || attempt.answer.is_err() => Err("expected a refusal"),
            Self::Echoed(value) if !attempt.echoes(value) => Err("expected a 2xx with its value"),
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
struct Grades {
    kept: usize,
    broken: Vec<&'static str>,
    answered: bool,
    timed_out: bool,
    slowest: Duration,
}

impl Grades {
    /// The inner error says how the rule was broken.
    async fn try_rule<P: Vendor>(
        &mut self,
        rule: &Rule<'_, P>,
    ) -> Result<Result<(), String>, Failure> {
        if self.timed_out {
            return Ok(Err("not sent, since the receiver stopped answering".into()));
        }
        for sample in &rule.samples {
            let attempt = rule.sender.send(sample).await;
            self.slowest = self.slowest.max(attempt.elapsed);
            match &attempt.answer {
                Ok(_) => self.answered = true,
                Err(NoAnswer::Timeout) => self.timed_out = true,
                Err(why) if !self.answered => {
                    return Err(Failure::setup(format_args!(
                        "no receiver answers at --to: {why}"
                    )));
                }
                Err(_) => {}
            }
            if let Err(expected) = rule.expected.judge(&attempt) {
                let (kind, found) = (sample.kind(), describe(&attempt));
                return Ok(Err(format!("{expected} for {kind}; {found}")));
            }
        }
        Ok(Ok(()))
    }

    fn record(
        &mut self,
        rule: &'static str,
        detail: &str,
        verdict: Result<(), String>,
    ) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Line<'a> {
            ok: bool,
            rule: &'a str,
            detail: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            problem: Option<String>,
        }
        match verdict {
            Ok(()) => self.kept += 1,
            Err(_) => self.broken.push(rule),
        }
        output::print(&Line {
            ok: verdict.is_ok(),
            rule,
            detail,
            problem: verdict.err(),
        })
    }

    fn finish(self) -> Result<(), Failure> {
        if self.broken.is_empty() {
            say(format_args!("All {} rules are kept.", self.kept));
            return Ok(());
        }
        if self.broken.contains(&"accepts_genuine") && !self.timed_out {
            say("A genuine event was refused: check first that the path and the secret are right.");
        }
        let (all, broken) = (self.kept + self.broken.len(), self.broken.len());
        let names = self.broken.join(", ");
        Err(Failure::failed(format_args!(
            "{broken} of {all} rules are broken: {names}"
        )))
    }
}
