//! Where a secret that is shown once goes, checked before the vendor is asked for it.

use std::io::Write;
use std::path::{Path, PathBuf};

use limbo_verify::Secret;
use limbo_verify_client::{Error, Issued, KeyFile};
use serde::Serialize;

use crate::failure::Failure;
use crate::output::{self, say};

// One must be chosen: a script that ignored stdout would otherwise throw the secret away.
#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub(super) struct NewSecret {
    /// Put the new secret first in this key file, keeping the others
    #[arg(long, value_name = "FILE", visible_alias = "secret-file")]
    key_file: Option<PathBuf>,
    /// Print the new secret on stdout, as the field "secret"
    #[arg(long)]
    print_secret: bool,
}

/// A place that has been shown to take a secret: a key file, or else stdout.
pub(super) struct Destination(Option<KeyFile>);

impl NewSecret {
    pub(super) fn for_create(&self) -> Result<Destination, Failure> {
        self.check(|path| KeyFile::open_or_new(path))
    }

    /// The file must exist, since a mistyped path would give the receiver nothing.
    pub(super) fn for_rotate(&self) -> Result<Destination, Failure> {
        self.check(|path| KeyFile::open(path))
    }

    fn check(&self, open: fn(&Path) -> Result<KeyFile, Error>) -> Result<Destination, Failure> {
        if self.key_file.is_none() {
            #[cfg(unix)]
            if stdout_is_null() {
                return Err(Failure::setup(
                    "no secret was asked for, since stdout goes nowhere",
                ));
            }
            // Only a write shows that a pipe is closed, and JSON allows a space before a value.
            output::write(b" ").map_err(|why| {
                Failure::setup(format_args!("no secret was asked for, since {why}"))
            })?;
        }
        Ok(Destination(self.key_file.as_deref().map(open).transpose()?))
    }
}

impl Destination {
    pub(super) fn key_file(&self) -> Option<&KeyFile> {
        self.0.as_ref()
    }

    /// Stores the secret, then prints what it belongs to. `if_lost` says what to do when the vendor
    /// may have made a secret that never arrived.
    pub(super) fn keep<T: Serialize>(
        &self,
        issued: Result<Issued<T>, Error>,
        if_lost: &str,
    ) -> Result<Secret, Failure> {
        #[derive(Serialize)]
        struct Line<'a, T> {
            #[serde(flatten)]
            resource: Option<&'a T>,
            #[serde(skip_serializing_if = "Option::is_none")]
            secret: Option<&'a str>,
        }
        let issued = issued.map_err(|error| match error.may_have_taken_effect() {
            true => Failure::failed(format_args!("{error}; {if_lost}")),
            false => error.into(),
        })?;
        let line = Line {
            resource: issued.resource.as_ref().ok(),
            secret: self.0.is_none().then(|| issued.secret.expose()),
        };
        let kept = match &self.0 {
            Some(key_file) => key_file.prepend(&issued.secret).map_err(Failure::from),
            None => output::print(&line),
        };
        if let Err(why) = kept {
            let place = save_elsewhere(&issued.secret);
            return Err(Failure::failed(format_args!(
                "{why}; the vendor has made the new secret, and it is {place}"
            )));
        }
        if self.0.is_some() {
            say("The new secret is first in the key file.");
            // The steps that follow matter more than a line that no one is reading.
            let _ = output::print(&line);
        }
        if let Err(error) = &issued.resource {
            say(format_args!("warning: the secret arrived, but {error}"));
        }
        Ok(issued.secret)
    }
}

/// Also true under `>&-`, since Rust opens a closed stdout on the null device.
#[cfg(unix)]
fn stdout_is_null() -> bool {
    use rustix::fs::{fstat, stat};

    let both = fstat(std::io::stdout()).ok().zip(stat("/dev/null").ok());
    both.is_some_and(|(stdout, null)| stdout.st_rdev == null.st_rdev)
}

/// Saves a secret that could not go where it was meant to, and says where it is.
fn save_elsewhere(secret: &Secret) -> String {
    let save = |folder: PathBuf| {
        let mut builder = tempfile::Builder::new();
        let builder = builder.prefix("limbo-verify-secret-");
        let mut file = builder.tempfile_in(folder).ok()?;
        writeln!(file, "{}", secret.expose()).ok()?;
        file.as_file().sync_all().ok()?;
        Some(file.keep().ok()?.1)
    };
    let folders = [std::env::temp_dir(), ".".into()];
    match folders.into_iter().find_map(save) {
        Some(path) => format!("in {path:?}: deploy it, then delete that file"),
        None => format!(
            "shown here since no file would take it: {}",
            secret.expose()
        ),
    }
}
