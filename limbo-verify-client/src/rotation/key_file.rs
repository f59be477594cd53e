use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use limbo_verify::{Keys, Secret, SecretProblem, SetupError, Timestamp};
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::Error;

/// A [key file](Keys::from_file) that has been shown to take one more secret.
///
/// Open it before you ask the vendor for a secret, so that a wrong path, a read-only mount or a
/// full disk is found while there is nothing to lose. Its methods block on the file system.
///
/// ```
/// use limbo_verify::{Keys, Secret};
/// use limbo_verify_client::KeyFile;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("limbo.keys");
/// std::fs::write(&path, "whsec_old\n")?;
/// KeyFile::open(&path)?.prepend(&Secret::new("whsec_new")?)?;
/// assert_eq!(std::fs::read_to_string(&path)?, "whsec_new\nwhsec_old\n");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct KeyFile {
    /// With symbolic links resolved, so that the file is replaced and not a link to it.
    path: PathBuf,
}

impl KeyFile {
    /// Checks that the file holds good keys and can be replaced, by replacing it with a copy.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let opened = fs::canonicalize(path).and_then(Self::check);
        opened.map_err(|cause| failed(path, cause))
    }

    /// As [`open`](Self::open), but the file need not exist. It is then made by the first
    /// [`prepend`](Self::prepend), for its owner alone to read.
    pub fn open_or_new(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.symlink_metadata().is_ok() {
            return Self::open(path);
        }
        let opened = std::path::absolute(path).and_then(Self::check);
        opened.map_err(|cause| failed(path, cause))
    }

    /// Makes `secret` the newest key, in one atomic step. Every other line is kept, and so are
    /// the file's permissions and owner. A secret that is already the newest changes nothing.
    pub fn prepend(&self, secret: &Secret) -> Result<(), Error> {
        let prepend = || {
            let _lock = self.lock()?;
            let keys = Keys::from_file(&self.path);
            if keys.is_ok_and(|keys| keys.newest().expose() == secret.expose()) {
                return Ok(());
            }
            self.commit(self.draft_with(secret.expose())?)
        };
        prepend().map_err(|cause| failed(&self.path, cause))
    }

    /// Adds a random secret as the oldest key, so that nothing signs with it. Its `end` disarms it
    /// if this process is killed before it can take it out.
    pub(super) fn add_temporary(&self, end: Timestamp) -> Result<TemporaryKey<'_>, Error> {
        let add = || {
            let [a, b] = [(); 2].map(|()| uuid::Uuid::new_v4().simple());
            let secret = Secret::new(format!("{a}{b}")).map_err(io::Error::other)?;
            let mut added = format!("{} until {end:.0}\n", secret.expose());
            let _lock = self.lock()?;
            self.commit(self.draft(|text| {
                if !text.ends_with('\n') {
                    added.insert(0, '\n');
                }
                [text, &added].concat()
            })?)?;
            Ok((secret, added))
        };
        let (secret, added) = add().map_err(|cause| failed(&self.path, cause))?;
        Ok(TemporaryKey {
            file: self,
            secret,
            added,
        })
    }

    /// The file, with symbolic links resolved.
    pub fn path(&self) -> &Path {
        &self.path
    }

    fn check(path: PathBuf) -> io::Result<Self> {
        let file = Self { path };
        let _lock = file.lock()?;
        // Longer than any vendor's secret.
        file.draft_with(&"0".repeat(256))?;
        if file.path.exists() {
            file.commit(file.draft(str::to_owned)?)?;
        }
        Ok(file)
    }

    /// A draft that a receiver would read with `secret` as its newest key.
    fn draft_with(&self, secret: &str) -> io::Result<NamedTempFile> {
        let draft = self.draft(|text| [secret, "\n", text].concat())?;
        match Keys::from_file(draft.path()) {
            Ok(keys) if keys.newest().expose() == secret => Ok(draft),
            Ok(_) => Err(io::Error::other("the secret would not be read back whole")),
            Err(error) => Err(io::Error::other(error)),
        }
    }

    /// A file beside this one, which holds this one's text after `edit`.
    fn draft(&self, edit: impl FnOnce(&str) -> String) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::new_in(self.folder())?;
        let write = |text: &str| draft.write_all(Zeroizing::new(edit(text)).as_bytes());
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                write("")?;
                return Ok(draft);
            }
            other => other?,
        };
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        // This names the file's own fault, and refuses one that is too large to read.
        match Keys::from_file(&self.path) {
            Ok(_)
            | Err(SetupError::Secret {
                problem: SecretProblem::Empty,
                ..
            }) => {}
            Err(error) => return Err(io::Error::other(error)),
        }
        write(&Zeroizing::new(fs::read_to_string(&self.path)?))?;
        // The receiver may run as another user, who must still be able to read it.
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            fchown(&draft, Some(metadata.uid()), Some(metadata.gid()))?;
        }
        draft.as_file().set_permissions(metadata.permissions())?;
        Ok(draft)
    }

    fn commit(&self, draft: NamedTempFile) -> io::Result<()> {
        draft.as_file().sync_all()?;
        draft.persist(&self.path)?;
        #[cfg(unix)]
        File::open(self.folder())?.sync_all()?;
        Ok(())
    }

    /// Keeps two writers from dropping each other's secret. The lock is on the folder, since the
    /// file itself is replaced.
    fn lock(&self) -> io::Result<Option<File>> {
        if !cfg!(unix) {
            return Ok(None);
        }
        let folder = File::open(self.folder())?;
        folder.lock()?;
        Ok(Some(folder))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }
}

/// A key that leaves its file when dropped.
pub(super) struct TemporaryKey<'a> {
    file: &'a KeyFile,
    pub(super) secret: Secret,
    added: String,
}

impl Drop for TemporaryKey<'_> {
    fn drop(&mut self) {
        let without = |text: &str| match text.strip_suffix(&self.added) {
            Some(as_it_was) => as_it_was.to_owned(),
            None => text.replace(self.added.trim_start(), ""),
        };
        let remove = || {
            let _lock = self.file.lock()?;
            self.file.commit(self.file.draft(without)?)
        };
        // If it stays, nobody knows it and it ends by itself.
        let _ = remove();
    }
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::KeyFile {
        path: path.to_owned(),
        cause,
    }
}
