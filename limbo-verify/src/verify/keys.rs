use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use zeroize::Zeroizing;

use crate::error::{SecretProblem, SetupError};
use crate::verify::placeholder::is_placeholder;
use crate::verify::secret::{Secret, read_env, refuse_as_name, trim};

const MAX_FILE: usize = 64 * 1024;

/// The secrets that an endpoint accepts, newest first. Never empty, and cheap to clone.
///
/// Logs, metrics and [`Verified::key`](crate::Verified::key) name a key by its place here, so 0
/// is the newest.
///
/// ```
/// use limbo_verify::{Keys, Secret};
///
/// let old = Secret::new("whsec_old")?.until("2030-01-31T00:00:00Z".parse()?);
/// let keys = Keys::new([Secret::new("whsec_new")?, old])?;
/// assert_eq!(keys.newest().expose(), "whsec_new");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Keys {
    secrets: Arc<[Secret]>,
    #[cfg_attr(not(feature = "receiver"), expect(dead_code))]
    pub(crate) file: Option<Arc<Origin>>,
}

/// The file that keys were read from.
#[derive(Debug)]
#[cfg_attr(not(feature = "receiver"), expect(dead_code))]
pub(crate) struct Origin {
    pub(crate) path: PathBuf,
    /// Its last line has no end, so an `until` may be still to come.
    pub(crate) stops_mid_line: bool,
}

impl Keys {
    /// Takes secrets, newest first. Fails if there are none.
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Result<Self, SetupError> {
        Self::collect(secrets, None).map_err(|problem| problem.of("the list of keys"))
    }

    /// Reads the current secret from the variable `name`, and earlier ones, separated by spaces,
    /// from `<name>_PREVIOUS` if that is set.
    pub fn from_env(name: &str) -> Result<Self, SetupError> {
        let mut secrets = vec![Secret::from_env(name)?];
        let name = format!("{name}_PREVIOUS");
        match read_env(&name) {
            Ok(text) => secrets.extend(parse_list(&text).map_err(|problem| problem.of(&name))?),
            Err(SecretProblem::Unset) => {}
            Err(problem) => return Err(problem.of(name)),
        }
        Self::new(secrets)
    }

    /// Reads a key file: one secret a line, newest first, in UTF-8.
    ///
    /// Blank lines and lines that start with `#` are skipped. An end date may follow a secret:
    ///
    /// ```text
    /// whsec_new
    /// whsec_old until 2030-01-31T00:00:00Z
    /// ```
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SetupError> {
        let path = path.as_ref();
        let whole = |problem: SecretProblem| problem.of(format!("the key file {path:?}"));

        if !path.exists() {
            refuse_as_name(&path.to_string_lossy())?;
        }

        // Sized once: a buffer that grew would leave unwiped copies behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(MAX_FILE + 2));
        File::open(path)
            .and_then(|file| file.take(MAX_FILE as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| SetupError::KeyFile {
                path: path.to_owned(),
                cause,
            })?;
        if bytes.len() > MAX_FILE {
            return Err(whole(SecretProblem::TooLarge));
        }
        let text = str::from_utf8(&bytes).map_err(|_| whole(SecretProblem::NotText))?;

        let mut secrets = Vec::new();
        for (number, line) in (1..).zip(text.lines()) {
            let entries = line.split('\r').map(trim);
            for entry in entries.filter(|entry| !entry.is_empty() && !entry.starts_with('#')) {
                let origin = || format!("line {number} of the key file {path:?}");
                secrets.push(parse_entry(entry).map_err(|problem| problem.of(origin()))?);
            }
        }
        let origin = Origin {
            path: path.to_owned(),
            stops_mid_line: !text.ends_with(['\n', '\r']),
        };
        Self::collect(secrets, Some(origin.into())).map_err(whole)
    }

    /// The secret to sign with.
    pub fn newest(&self) -> &Secret {
        &self.secrets[0]
    }

    /// Every secret, newest first.
    #[inline]
    pub fn secrets(&self) -> &[Secret] {
        &self.secrets
    }

    fn collect(
        secrets: impl IntoIterator<Item = Secret>,
        file: Option<Arc<Origin>>,
    ) -> Result<Self, SecretProblem> {
        let secrets: Arc<[Secret]> = secrets.into_iter().collect();
        if secrets.is_empty() {
            return Err(SecretProblem::Empty);
        }
        Ok(Self { secrets, file })
    }
}

impl From<Secret> for Keys {
    fn from(secret: Secret) -> Self {
        Self {
            secrets: Arc::new([secret]),
            file: None,
        }
    }
}

fn parse_list(text: &str) -> Result<Vec<Secret>, SecretProblem> {
    let words: Vec<&str> = trim(text).split_whitespace().collect();
    // Each word of `<no value>` or `(known after apply)` would pass as a key of its own.
    let mut phrases = (2..=words.len().min(8)).flat_map(|length| words.windows(length));
    if phrases.any(|phrase| is_placeholder(&Zeroizing::new(phrase.join(" ")))) {
        return Err(SecretProblem::Placeholder);
    }
    words.into_iter().map(parse_listed).collect()
}

/// One word of a list. The key file's `until` and `#`, or a comma, would be a key anyone knows.
fn parse_listed(word: &str) -> Result<Secret, SecretProblem> {
    if word.eq_ignore_ascii_case("until") || word.starts_with('#') || word.contains(',') {
        return Err(SecretProblem::NotAList);
    }
    Secret::parse_word(word)
}

fn parse_entry(entry: &str) -> Result<Secret, SecretProblem> {
    let words: Vec<&str> = entry.split_whitespace().collect();
    match words[..] {
        [secret, until, ref end @ ..] if until.eq_ignore_ascii_case("until") => {
            let end = end.join(" ").parse();
            Ok(Secret::parse_word(secret)?.until(end.map_err(|_| SecretProblem::BadEndDate)?))
        }
        _ => Secret::parse_word(&Zeroizing::new(words.join(" "))),
    }
}
