//! Which events a command is about.

use clap::ValueEnum;
use limbo_verify::Timestamp;
use limbo_verify_store::{Filter, State};

use crate::failure::Failure;
use crate::manage::since;
use crate::vendor::Vendor;

#[derive(clap::Args)]
pub(super) struct Filters {
    /// Only those in this state
    #[arg(long, ignore_case = true, help_heading = "Filters")]
    pub(super) state: Option<Stage>,
    #[command(flatten)]
    identity: Identity,
    /// Only those of this type, as the vendor spells it
    #[arg(long = "type", value_name = "TYPE", help_heading = "Filters")]
    kind: Option<String>,
    /// Only those about this record, such as album:123
    #[arg(long, help_heading = "Filters")]
    record: Option<String>,
    /// Only those that arrived at or after this: 2030-01-31T08:00:00Z, 2030-01-31, or 3d for three days ago
    #[arg(long, value_name = "TIME", value_parser = since, help_heading = "Filters")]
    since: Option<Timestamp>,
    /// Only those that arrived before this
    #[arg(long, value_name = "TIME", value_parser = since, help_heading = "Filters")]
    until: Option<Timestamp>,
    /// Only those whose body holds this text, as it is or with JSON escapes
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    #[arg(value_parser = not_blank)]
    containing: Option<String>,
}

/// The three that together name one event.
#[derive(clap::Args)]
pub(super) struct Identity {
    /// Only this provider's: limbo, labyrinthe, limai or one of your own
    #[arg(long, help_heading = "Filters")]
    provider: Option<String>,
    /// Only this tenant's
    #[arg(long, help_heading = "Filters")]
    tenant: Option<String>,
    /// Only those with this signed id
    #[arg(long, help_heading = "Filters")]
    id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Stage {
    Waiting,
    Running,
    Parked,
    Done,
    Dropped,
    All,
}

impl Filters {
    /// The filter, for an inbox with these `providers`.
    pub(super) fn among(self, providers: &[String]) -> Result<Filter, Failure> {
        if let Some((since, until)) = self.since.zip(self.until)
            && since >= until
        {
            return Err(Failure::setup(format_args!(
                "--since ({since:.0}) must come before --until ({until:.0}); a date means its start"
            )));
        }
        let mut filter = self.identity.among(providers)?;
        filter.any_state |= self.state == Some(Stage::All);
        filter.state = match self.state {
            Some(Stage::Waiting) => Some(State::Waiting),
            Some(Stage::Running) => Some(State::Running),
            Some(Stage::Parked) => Some(State::Parked),
            Some(Stage::Done) => Some(State::Done),
            Some(Stage::Dropped) => Some(State::Dropped),
            Some(Stage::All) | None => None,
        };
        (filter.kind, filter.record) = (self.kind, self.record);
        (filter.since, filter.until) = (self.since, self.until);
        filter.containing = self.containing;
        Ok(filter)
    }
}

impl Identity {
    pub(super) fn among(self, providers: &[String]) -> Result<Filter, Failure> {
        let mut filter = Filter::default();
        filter.any_state = self.id.is_some();
        (filter.tenant, filter.id) = (self.tenant, self.id);
        let provider = self.provider.map(|given| provider(&given, providers));
        filter.provider = provider.transpose()?;
        Ok(filter)
    }
}

fn not_blank(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("blank text would match nearly every event"),
        _ => Ok(text.into()),
    }
}

fn provider(given: &str, providers: &[String]) -> Result<String, Failure> {
    let ours = Vendor::ALL.map(Vendor::name);
    let known = || providers.iter().map(String::as_str).chain(ours);
    let found = known().find(|name| *name == given);
    let found = found.or_else(|| known().find(|name| name.eq_ignore_ascii_case(given.trim())));
    found.map(str::to_owned).ok_or_else(|| {
        let providers = providers.join(", ");
        Failure::setup(format_args!(
            "there is no provider {given:?}: this inbox has {providers}"
        ))
    })
}
