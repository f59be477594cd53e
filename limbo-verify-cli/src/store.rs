//! Which store a command uses.

use limbo_verify_store::{AnyStore, SqlInbox};

use crate::failure::Failure;

/// Holds the URL where an argument would show its password to every user of the machine.
pub(crate) const STORE_VARIABLE: &str = "LIMBO_VERIFY_STORE";

#[derive(clap::Args)]
pub(crate) struct StoreArgs {
    /// sqlite:PATH or postgres://..., or with no inbox memory or redis://...; put one with a password in the variable
    #[arg(long, value_name = "URL", global = true)]
    #[arg(env = STORE_VARIABLE, hide_env_values = true)]
    store: Option<String>,
    /// The endpoint's name in the store: the same for replicas, different for each service
    #[arg(long, global = true)]
    name: Option<String>,
}

impl StoreArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.url().is_some()
    }

    pub(crate) fn is_durable(&self) -> bool {
        !matches!(self.durable(), Ok(None))
    }

    /// `None` for memory.
    pub(crate) async fn ids(&self) -> Result<Option<AnyStore>, Failure> {
        let Some((url, name)) = self.durable()? else {
            return Ok(None);
        };
        AnyStore::connect(url, name)
            .await
            .map(Some)
            .map_err(unusable)
    }

    pub(crate) async fn inbox(&self) -> Result<SqlInbox, Failure> {
        let (url, name) = self.of_inbox()?;
        SqlInbox::connect(url, name).await.map_err(unusable)
    }

    /// An inbox that is there already, to read, and its providers. A mistyped path or name must not
    /// pass for an empty one.
    pub(crate) async fn existing_inbox(&self) -> Result<(SqlInbox, Vec<String>), Failure> {
        let (url, name) = self.of_inbox()?;
        let inbox = SqlInbox::open_read_only(url, name)
            .await
            .map_err(unusable)?;
        let providers = inbox.providers().await.map_err(unusable)?;
        if providers.is_empty() {
            return Err(Failure::setup(format_args!(
                "the name {name:?} has never been used for an inbox in this database: check --name"
            )));
        }
        Ok((inbox, providers))
    }

    /// The same inbox, to change. It is migrated if it is in an older format.
    pub(crate) async fn inbox_to_change(&self) -> Result<SqlInbox, Failure> {
        let (url, name) = self.of_inbox()?;
        SqlInbox::open(url, name).await.map_err(unusable)
    }

    fn of_inbox(&self) -> Result<(&str, &str), Failure> {
        self.durable()?.ok_or_else(|| {
            Failure::setup("an inbox needs --store sqlite:PATH or postgres://..., and --name")
        })
    }

    fn url(&self) -> Option<&str> {
        let url = self.store.as_deref().map(str::trim);
        url.filter(|url| !url.is_empty())
    }

    fn durable(&self) -> Result<Option<(&str, &str)>, Failure> {
        let url = self.url().filter(|url| !url.eq_ignore_ascii_case("memory"));
        match (url, &self.name) {
            (None, _) => Ok(None),
            (Some(url), Some(name)) => Ok(Some((url, name))),
            (Some(_), None) => Err(Failure::setup(
                "a store other than memory needs --name NAME, which keeps this endpoint's ids \
                 apart from other services'",
            )),
        }
    }
}

pub(crate) fn unusable(error: limbo_verify_store::Error) -> Failure {
    Failure::setup(format_args!("cannot use the store: {error}"))
}
