//! What every management command shares: the API's address, times, and lists on stdout.

use std::env::VarError;

use futures_util::{Stream, TryStreamExt};
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use limbo_verify_client::{Api, ApiToken, Error, TokenSource, limai, limbo};
use serde::Serialize;

use crate::event_line::push_on_one_line;
use crate::failure::Failure;
use crate::output;

// clap cannot require a flag that may stand on either side of a subcommand, hence the options.
#[derive(clap::Args)]
pub(super) struct LimboApi {
    /// Limbo's API, ending in /api/v1 [required]
    #[arg(long, global = true, value_name = "URL")]
    base_url: Option<String>,
}

impl LimboApi {
    pub(super) fn client(&self) -> Result<limbo::Client, Failure> {
        let missing = || Failure::setup("give --base-url: Limbo's API has no default address");
        let base_url = self.base_url.as_deref().ok_or_else(missing)?;
        Ok(limbo::Client::new(Api::new(base_url, limbo_tokens()?)?))
    }
}

/// A log-in comes before a token, since it outlasts one.
fn limbo_tokens() -> Result<TokenSource, Failure> {
    let read = |name| match std::env::var(name) {
        Err(VarError::NotUnicode(_)) => Err(Failure::setup(format_args!("{name} is not UTF-8"))),
        text => Ok(text.ok().filter(|text| !text.is_empty())),
    };
    let (email, password) = (read("LIMBO_API_EMAIL")?, read("LIMBO_API_PASSWORD")?);
    match (email, password) {
        (Some(email), Some(password)) => Ok(TokenSource::limbo_login(&email, &password)?),
        (None, None) => match ApiToken::from_env("LIMBO_API_TOKEN") {
            Ok(token) => Ok(token.into()),
            Err(error) => Err(Failure::setup(format_args!(
                "{error}; to log in instead, set LIMBO_API_EMAIL and LIMBO_API_PASSWORD"
            ))),
        },
        _ => Err(Failure::setup(
            "set both LIMBO_API_EMAIL and LIMBO_API_PASSWORD, or neither",
        )),
    }
}

#[derive(clap::Args)]
pub(super) struct LimAiApi {
    /// LimAI's API, ending in /api/v1
    #[arg(long, global = true, value_name = "URL", default_value = limai::BASE_URL)]
    base_url: String,
    /// The project that owns the webhook [required]
    #[arg(long, global = true, value_name = "ID")]
    project: Option<String>,
}

impl LimAiApi {
    pub(super) fn client(&self) -> Result<limai::Client, Failure> {
        let missing = || Failure::setup("give --project: every LimAI webhook belongs to one");
        let project = self.project.as_deref().ok_or_else(missing)?;
        let api = Api::new(&self.base_url, ApiToken::from_env("LIMAI_API_TOKEN")?)?;
        Ok(limai::Client::new(api, project))
    }
}

#[derive(clap::Args)]
pub(super) struct NoApi {
    #[arg(allow_hyphen_values = true)]
    ignored: Vec<String>,
}

impl NoApi {
    pub(super) fn failure(&self) -> Failure {
        Failure::setup(
            "Labyrinthe has no management API for webhooks and cannot send an event again: after \
             an outage, read statuses from its GET /sms and the balance from GET /balance",
        )
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid { .. } | Error::KeyFile { .. } | Error::Spool(_) => Self::setup(error),
            _ => Self::failed(error),
        }
    }
}

/// Parses the value of `--since`.
pub(crate) fn since(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let midnight = || format!("{text}T00:00:00Z").parse().ok();
    let ago = || {
        let span: Span = text.parse().ok()?;
        let length = span.to_duration(SpanRelativeTo::days_are_24_hours());
        let length: SignedDuration = length.ok()?;
        Timestamp::now().checked_sub(length.abs()).ok()
    };
    text.parse().ok().or_else(midnight).or_else(ago).ok_or(
        "expected a time with its offset (2030-01-31T08:00:00Z), a date in UTC (2030-01-31), \
         or how long ago (36h, 3d)",
    )
}

/// As [`output::print`], for a value that may hold the vendor's own JSON, line breaks and all.
pub(super) fn print(value: &impl Serialize) -> Result<(), Failure> {
    let json = serde_json::to_string(value).map_err(Failure::setup)?;
    let mut line = String::new();
    push_on_one_line(&mut line, &json);
    output::print_json(line)
}

pub(super) async fn print_all(
    mut rows: impl Stream<Item = Result<impl Serialize, Error>> + Unpin,
) -> Result<(), Failure> {
    while let Some(row) = rows.try_next().await? {
        print(&row)?;
    }
    Ok(())
}

/// Parses one item of a list, which people type with spaces after the commas.
pub(super) fn word(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}
