use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use limbo_verify::{Keys, Secret, SetupError};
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
        let opened = fs::canonicalize(path).and_then(Self::rehearse);
        opened.map_err(|cause| failed(path, cause))
    }

    /// As [`open`](Self::open), but the file need not exist. It is then made by the first
    /// [`prepend`](Self::prepend), for its owner alone to read.
    pub fn open_or_new(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.symlink_metadata().is_ok() {
            return Self::open(path);
        }
        let opened = std::path::absolute(path).and_then(Self::rehearse);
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

    fn rehearse(path: PathBuf) -> io::Result<Self> {
        let file = Self { path };
        let _lock = file.lock()?;
        // Longer than any vendor's secret.
        file.draft_with(&"0".repeat(256))?;
        if file.path.exists() {
            file.commit(file.draft(b"")?)?;
        }
        Ok(file)
    }

    /// A draft that a receiver would read with `secret` as its newest key.
    fn draft_with(&self, secret: &str) -> io::Result<NamedTempFile> {
        let draft = self.draft(Zeroizing::new([secret, "\n"].concat()).as_bytes())?;
        match Keys::from_file(draft.path()) {
            Ok(keys) if keys.newest().expose() == secret => Ok(draft),
            Ok(_) => Err(io::Error::other("the secret would not be read back whole")),
            // The file's own fault comes with its own name and line number.
            Err(error) => Err(io::Error::other(match Keys::from_file(&self.path) {
                Err(own @ SetupError::Secret { .. }) => own,
                _ => error,
            })),
        }
    }

    /// A file beside this one, which holds `first` and then all of this one.
    fn draft(&self, first: &[u8]) -> io::Result<NamedTempFile> {
        let mut draft = NamedTempFile::new_in(self.folder())?;
        draft.write_all(first)?;
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(draft),
            other => other?,
        };
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        io::copy(&mut File::open(&self.path)?, &mut draft)?;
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

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::KeyFile {
        path: path.to_owned(),
        cause,
    }
}
