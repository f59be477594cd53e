//! Where a command's signing secrets come from.

use std::path::PathBuf;

use limbo_verify::{Keys, SecretProblem, SetupError};

use crate::failure::Failure;
use crate::vendor::Vendor;

#[derive(Debug, clap::Args)]
pub(crate) struct SecretArgs {
    /// Read secrets from FILE, one a line, newest first, instead of <PROVIDER>_WEBHOOK_SECRET
    #[arg(long, value_name = "FILE", visible_alias = "key-file")]
    pub(crate) secret_file: Option<PathBuf>,
}

impl SecretArgs {
    pub(crate) fn keys(&self, vendor: Vendor) -> Result<Keys, Failure> {
        match &self.secret_file {
            Some(path) => Ok(Keys::from_file(path)?),
            None => from_env(vendor)?.ok_or_else(|| {
                Failure::setup(format_args!(
                    "{} is not set: put the endpoint's secret there, or give --secret-file",
                    vendor.secret_variable()
                ))
            }),
        }
    }
}

/// The vendor's keys in the environment, or `None` if its variable is not set.
pub(crate) fn from_env(vendor: Vendor) -> Result<Option<Keys>, SetupError> {
    match Keys::from_env(&vendor.secret_variable()) {
        Err(SetupError::Secret {
            problem: SecretProblem::Unset,
            ..
        }) => Ok(None),
        keys => keys.map(Some),
    }
}
