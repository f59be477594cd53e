//! Which providers are served, and where the keys of each come from.

use std::path::{Path, PathBuf};

use clap::ValueEnum;
use limbo_verify::receiver::Builder;
use limbo_verify::{Keys, Provider, Receiver, Verifier};

use crate::failure::Failure;
use crate::secrets;
use crate::vendor::Vendor;

pub(super) enum Source {
    Environment(Keys),
    File(PathBuf),
}

impl Source {
    pub(super) fn builder<P: Provider>(self) -> Builder<P> {
        match self {
            Self::Environment(keys) => Receiver::builder(Verifier::new(keys)),
            Self::File(path) => Receiver::with_key_file(path),
        }
    }
}

/// `files` are the values of `--secret-file`, each `PROVIDER=FILE` or a bare `FILE`.
pub(super) fn find(files: &[PathBuf]) -> Result<Vec<(Vendor, Source)>, Failure> {
    let (mut sources, mut bare) = (Vec::new(), Vec::new());
    for file in files {
        match named(file) {
            Some((vendor, _)) if sources.iter().any(|&(given, _)| given == vendor) => {
                return Err(Failure::setup(format_args!(
                    "--secret-file names {} twice: put all its secrets in one file",
                    vendor.name()
                )));
            }
            Some((vendor, path)) => sources.push((vendor, Source::File(path.into()))),
            None => bare.push(file),
        }
    }
    for vendor in Vendor::ALL {
        if sources.iter().all(|&(given, _)| given != vendor)
            && let Some(keys) = secrets::from_env(vendor)?
        {
            sources.push((vendor, Source::Environment(keys)));
        }
    }

    match (&bare[..], sources.is_empty()) {
        ([], false) => Ok(sources),
        ([], true) => Err(Failure::setup(format_args!(
            "no provider has a secret: set one of {}, or give --secret-file PROVIDER=FILE",
            Vendor::ALL.map(Vendor::secret_variable).join(", ")
        ))),
        ([file], true) => {
            Ok((Vendor::ALL.map(|vendor| (vendor, Source::File(file.into())))).into())
        }
        ([file, ..], _) => Err(Failure::setup(format_args!(
            "other secrets are given too, so say whose this file is, as in --secret-file limbo={}",
            file.display()
        ))),
    }
}

fn named(value: &Path) -> Option<(Vendor, &str)> {
    let (name, path) = value.to_str()?.split_once('=')?;
    Some((Vendor::from_str(name, true).ok()?, path))
}
