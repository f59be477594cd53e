use std::time::Duration;

use limbo_verify::{Labyrinthe, LimAi, Provider, Secret};
use limbo_verify_sender::{Attempt, Failure as NoAnswer, Sample, Sender, Vendor};
use serde::Serialize;

use crate::attempt::describe;
use crate::failure::Failure;
use crate::output::{self, say};
use crate::secrets::SecretArgs;

/// Grade a receiver written in any language
///
/// Delivers real test events: genuine ones of every type, which the receiver will handle, then
/// forged and stale ones. Prints one line for each rule, and exits 1 if any is broken. What
/// the vendor does not ask of a receiver is only advice.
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

/// Why a rule was not kept.
enum Finding {
    Problem(String),
    /// The vendor does not ask for it.
    Advice(String),
}

impl Finding {
    fn new<P: Vendor>(rule: &str, kind: &str, found: String) -> Self {
        let is_limai = P::NAME == LimAi::NAME;
        let asked = match rule {
            "accepts_new_fields" => false,
            "accepts_unknown_type" => P::NAME == Labyrinthe::NAME,
            "refuses_stale" | "answers_in_time" => !is_limai,
            // LimAI documents no `data` for some types, so those samples are a guess.
            "accepts_genuine" => !(is_limai && P::sample_data(kind) == Some("{}")),
            _ => true,
        };
        match asked {
            true => Self::Problem(found),
            false => Self::Advice(found),
        }
    }
}

pub(crate) async fn run<P: Vendor>(args: &Args) -> Result<(), Failure> {
    let secret = args.secrets.keys(args.provider)?.newest().clone();
    let genuine = Sender::<P>::new(&args.to, secret).map_err(Failure::setup)?;
    // LimAI states no time to answer, so one that is merely slow is still graded.
    let limit = P::DEADLINE * if P::NAME == LimAi::NAME { 3 } else { 1 };
    let genuine = genuine.deadline(limit);
    let random = || format!("{:032x}", fastrand::u128(..));
    let forger = genuine.clone().secret(Secret::new(random())?);
    let challenge = random();
    let rules = rules(&genuine, &forger, &challenge).map_err(Failure::setup)?;

    say("This delivers real test events, and the receiver will act on those that are genuine.");
    let mut grades = Grades::default();
    for rule in &rules {
        let finding = grades.try_rule(rule).await?;
        grades.record(rule.name, rule.what, finding)?;
    }
    let what = format!("the slowest answer took {} ms", grades.slowest.as_millis());
    let late = (grades.timed_out || grades.slowest > P::DEADLINE).then(|| {
        let found = format!("the limit is {:?}", P::DEADLINE);
        match grades.timed_out {
            true => Finding::Problem(found),
            false => Finding::new::<P>("answers_in_time", "", found),
        }
    });
    grades.record("answers_in_time", &what, late)?;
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
    let odd = event();
    let (first, rest) = odd.id().split_at(1);
    let escaped = format!(" \n\t\"\\u{:04X}{rest}\"  ", first.as_bytes()[0]);
    let odd =
        String::from_utf8_lossy(&odd.body()).replacen(&format!("{:?}", odd.id()), &escaped, 1);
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
    advised: Vec<&'static str>,
    broken: Vec<&'static str>,
    answered: bool,
    timed_out: bool,
    slowest: Duration,
}

impl Grades {
    async fn try_rule<P: Vendor>(
        &mut self,
        rule: &Rule<'_, P>,
    ) -> Result<Option<Finding>, Failure> {
        if self.timed_out {
            let why = "not sent, since the receiver stopped answering";
            return Ok(Some(Finding::Problem(why.into())));
        }
        let mut advice = None;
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
                let found = format!("{expected} for {kind}; {found}");
                match Finding::new::<P>(rule.name, kind, found) {
                    Finding::Advice(found) if !self.timed_out => advice = advice.or(Some(found)),
                    Finding::Advice(found) | Finding::Problem(found) => {
                        return Ok(Some(Finding::Problem(found)));
                    }
                }
            }
        }
        Ok(advice.map(Finding::Advice))
    }

    fn record(
        &mut self,
        rule: &'static str,
        detail: &str,
        finding: Option<Finding>,
    ) -> Result<(), Failure> {
        #[derive(Serialize)]
        struct Line<'a> {
            ok: bool,
            rule: &'a str,
            detail: &'a str,
            #[serde(skip_serializing_if = "Option::is_none")]
            problem: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            advice: Option<String>,
        }
        let (problem, advice) = match finding {
            None => {
                self.kept += 1;
                (None, None)
            }
            Some(Finding::Advice(found)) => {
                self.advised.push(rule);
                (None, Some(found))
            }
            Some(Finding::Problem(found)) => {
                self.broken.push(rule);
                (Some(found), None)
            }
        };
        output::print(&Line {
            ok: problem.is_none(),
            rule,
            detail,
            problem,
            advice,
        })
    }

    fn finish(self) -> Result<(), Failure> {
        if !self.advised.is_empty() {
            let names = self.advised.join(", ");
            say(format_args!(
                "Advice, which the vendor does not ask for: {names}."
            ));
        }
        if self.broken.is_empty() {
            let other = if self.advised.is_empty() {
                ""
            } else {
                " other"
            };
            say(format_args!("All {}{other} rules are kept.", self.kept));
            return Ok(());
        }
        if self.broken.contains(&"accepts_genuine") && !self.timed_out {
            say("A genuine event was refused: check first that the path and the secret are right.");
        }
        let (all, broken) = (
            self.kept + self.advised.len() + self.broken.len(),
            self.broken.len(),
        );
        let names = self.broken.join(", ");
        Err(Failure::failed(format_args!(
            "{broken} of {all} rules are broken: {names}"
        )))
    }
}
