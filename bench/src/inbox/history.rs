//! An inbox with a million finished events, through the library and the command.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use limbo_verify::Timestamp;
use limbo_verify_store::{Action, Filter, SqlInbox};
use serde_json::Value;

use super::campaign::Campaign;
use super::work::{Tally, Work};
use super::{NAME, Ours, Role, Service, Side, Trial, fill, finished};
use crate::Result;
use crate::databases::{Database, Engine};
use crate::process::{limbo_verify, setting};
use crate::report::Report;
use crate::rounds::{Rounds, median, milliseconds, per_second};

/// The history is this many campaigns, of which every other has a tenant.
const PARTS: usize = 24;
const PAGE: usize = 100;
const WAYS: [Way; 2] = [Way::Library, Way::Command];

#[derive(Clone, Copy, Debug)]
enum Way {
    Library,
    Command,
}

/// What is remembered of one campaign.
struct Part {
    began: Timestamp,
    ended: Timestamp,
    /// An event from its middle.
    id: String,
}

struct History {
    database: Database,
    inbox: SqlInbox,
    parts: Vec<Part>,
    each: usize,
}

#[derive(Clone, Copy)]
enum Row {
    /// In this part.
    Id(usize),
    Since(usize),
    Status,
    Scan,
    Replay,
}

pub async fn rows(report: &mut Report) -> Result {
    let mut rows = Vec::new();
    for (when, part) in [("early", 0), ("middle", PARTS / 2), ("late", PARTS - 2)] {
        rows.push((
            format!("look-up by id, {when}, no tenant, ms"),
            Row::Id(part),
        ));
        rows.push((
            format!("look-up by id, {when}, a tenant's, ms"),
            Row::Id(part + 1),
        ));
        rows.push((
            format!("first page since a time, {when}, ms"),
            Row::Since(part),
        ));
    }
    rows.push(("status, ms".into(), Row::Status));
    rows.push(("scan for a rare text, ms".into(), Row::Scan));
    rows.push(("replay, a second".into(), Row::Replay));

    for engine in Engine::BOTH {
        let mut wanted = Vec::new();
        for (name, row) in &rows {
            wanted.extend(WAYS.map(|way| {
                (
                    format!("{} history, {way:?}: {name}", engine.name()),
                    *row,
                    way,
                )
            }));
        }
        wanted.retain(|(name, ..)| report.wants(name));
        let traffic = format!(
            "{} history: accept and drain / an empty inbox",
            engine.name()
        );
        if wanted.is_empty() && !report.wants(&traffic) {
            continue;
        }
        let history = History::of(engine).await?;
        for (name, row, way) in wanted {
            history.row(report, &name, row, way).await?;
        }
        if report.wants(&traffic) {
            history.traffic(report, &traffic).await;
        }
        drop(history.inbox);
        history.database.remove().await;
    }
    Ok(())
}

impl History {
    /// Every event is delivered and handled, as a user's would be.
    async fn of(engine: Engine) -> Result<Self> {
        let each = setting("HISTORY", 1_000_000_usize).div_ceil(3 * PARTS) * 3;
        let (database, mut parts, began) =
            (Database::new(engine).await, Vec::new(), Instant::now());
        for part in 0..PARTS {
            let (campaign, tally) = (Campaign::of(each), Tally::of(each));
            let ours = Ours::open(&database.url, Work::Nothing, tally.clone()).await;
            let ours: Arc<dyn Service> =
                Arc::new(ours.for_tenant((part % 2 == 1).then_some("acme")));
            let began = Timestamp::now();
            ours.start(Role::Both).await;
            fill(&ours, &campaign).await;
            finished(&*ours, &database, &tally).await;
            ours.stop().await;
            tally.check();
            let id = campaign.deliveries[each / 2].id.clone();
            parts.push(Part {
                began,
                ended: Timestamp::now(),
                id,
            });
        }
        database.settle().await;
        println!(
            "       {} history: {} events, made in {:.0?}",
            engine.name(),
            each * PARTS,
            began.elapsed()
        );
        let inbox = SqlInbox::open(&database.url, NAME).await?;
        Ok(Self {
            database,
            inbox,
            parts,
            each,
        })
    }

    async fn row(&self, report: &mut Report, name: &str, row: Row, way: Way) -> Result {
        match row {
            Row::Id(_) | Row::Since(_) => {
                report.at_most(name, self.time(5, row, way).await?, 100.0, "")
            }
            Row::Status => report.at_most(name, self.time(3, row, way).await?, 1000.0, ""),
            Row::Scan => {
                let time = self.time(1, row, way).await?;
                report.figure(name, time, "");
            }
            Row::Replay => {
                let (reopened, handled) = self.replay(way).await?;
                let detail = format!(
                    "{} events, to their end; queued at {reopened:.0}/s",
                    self.each
                );
                report.figure(name, handled, &detail);
            }
        }
        Ok(())
    }

    /// The median milliseconds of a question, whose every answer is checked.
    async fn time(&self, rounds: usize, row: Row, way: Way) -> Result<f64> {
        let mut times = Vec::new();
        for _ in 0..rounds {
            let began = Instant::now();
            let answer = match way {
                Way::Library => self.ask_library(row).await?,
                Way::Command => self.ask_command(row)?,
            };
            times.push(milliseconds(began.elapsed()));
            self.check(row, &answer)?;
        }
        Ok(median(times))
    }

    fn rare_text(&self) -> &str {
        &self.parts[PARTS - 1].id
    }

    async fn ask_library(&self, row: Row) -> Result<Vec<Value>> {
        let mut filter = Filter::all();
        match row {
            Row::Id(part) => filter.id = Some(self.parts[part].id.clone()),
            Row::Since(part) => filter.since = Some(self.parts[part].began),
            Row::Scan => filter.containing = Some(self.rare_text().into()),
            _ => {
                return Ok(serde_json::from_value(serde_json::to_value(
                    self.inbox.status().await?,
                )?)?);
            }
        }
        let page = self.inbox.list(&filter, 0, PAGE as u32).await?;
        Ok(serde_json::from_value(serde_json::to_value(page)?)?)
    }

    fn ask_command(&self, row: Row) -> Result<Vec<Value>> {
        let arguments = match row {
            Row::Id(part) => format!("list --id {}", self.parts[part].id),
            Row::Since(part) => format!("list --state all --since {}", self.parts[part].began),
            Row::Scan => format!("list --state all --containing {}", self.rare_text()),
            _ => "status".into(),
        };
        self.command(&arguments, PAGE)
    }

    /// The first `lines` of the command's output, as `head` would take them.
    fn command(&self, arguments: &str, lines: usize) -> Result<Vec<Value>> {
        let mut command = limbo_verify();
        command
            .arg("inbox")
            .args(arguments.split(' '))
            .args(["--name", NAME]);
        command.env("LIMBO_VERIFY_STORE", &self.database.url);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .take(lines);
        let output: Vec<Value> = output
            .map(|line| Ok(serde_json::from_str(&line?)?))
            .collect::<Result<_>>()?;
        if output.len() == lines {
            child.kill()?;
        }
        let ending = child.wait_with_output()?;
        if output.len() < lines && !ending.status.success() {
            return Err(format!(
                "`inbox {arguments}`: {}",
                String::from_utf8_lossy(&ending.stderr)
            )
            .into());
        }
        Ok(output)
    }

    fn check(&self, row: Row, answer: &[Value]) -> Result {
        let only = |field: &str| Vec::from_iter(answer.iter().map(|line| line[field].clone()));
        match row {
            Row::Id(part) => assert_eq!(only("id"), [&*self.parts[part].id]),
            Row::Scan => assert_eq!(only("id"), [self.rare_text()]),
            Row::Since(part) => {
                let Part { began, ended, .. } = self.parts[part];
                let times: Vec<Timestamp> = serde_json::from_value(only("received_at").into())?;
                let is_within = |time: &Timestamp| {
                    (began.as_second()..=ended.as_second()).contains(&time.as_second())
                };
                assert!(
                    times.len() == PAGE && times.iter().all(is_within),
                    "{times:?}"
                );
            }
            _ => assert_eq!(only("done"), [self.each * PARTS]),
        }
        Ok(())
    }

    /// Replays one part beside a worker. Gives the rates at which its events are queued and end.
    async fn replay(&self, way: Way) -> Result<(f64, f64)> {
        let Part {
            began: since,
            ended: until,
            ..
        } = self.parts[PARTS / 4 + way as usize];
        let tally = Tally::of(self.each);
        let worker = Ours::open(&self.database.url, Work::Nothing, tally.clone()).await;
        worker.start(Role::Worker).await;
        let began = Instant::now();
        let replayed = match way {
            Way::Library => {
                let mut filter = Filter::all();
                (filter.since, filter.until) = (Some(since), Some(until));
                self.inbox.apply(Action::Replay, &filter)?.finish().await?.0 as usize
            }
            Way::Command => self
                .command(
                    &format!("replay --since {since} --until {until}"),
                    usize::MAX,
                )?
                .len(),
        };
        let queued = per_second(self.each, began);
        assert_eq!(replayed, self.each);
        finished(&worker, &self.database, &tally).await;
        super::until(Duration::from_millis(1), async || {
            super::is_finished(&self.database, 0).await
        })
        .await;
        let handled = per_second(self.each, began);
        worker.stop().await;
        tally.check();
        Ok((queued, handled))
    }

    /// The empty inbox lasts through the rounds, since dropping a database forces a checkpoint.
    async fn traffic(&self, report: &mut Report, name: &str) {
        let empty = Database::new(self.database.engine).await;
        let round = async |database: &&Database| {
            let trial = Trial::new(database, Side::Ours, Work::Nothing, Campaign::of(9_000)).await;
            trial.accept_and_drain().await
        };
        let found = Rounds::of(5, &[&self.database, &empty], round).await;
        report.at_least(
            name,
            found.ratio(0, 1),
            0.8,
            &found.rates(&["full", "empty"]),
        );
        empty.remove().await;
    }
}
