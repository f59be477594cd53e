use std::fmt;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::error::{SecretProblem, SetupError};
use crate::verify::placeholder::is_placeholder;

/// A signing secret. It is never empty, never printed, and wiped when its last clone is dropped.
///
/// ```
/// use limbo_verify::Secret;
///
/// let secret = Secret::new("whsec_7c1e\n")?;
/// assert_eq!(secret.expose(), "whsec_7c1e");
/// assert!(!format!("{secret:?}").contains("7c1e"));
/// assert!(Secret::new("whsec_").is_err());
/// # Ok::<(), limbo_verify::SetupError>(())
/// ```
#[derive(Clone)]
pub struct Secret {
    keyed: Arc<Keyed>,
    until: Option<Timestamp>,
}

struct Keyed {
    text: Zeroizing<String>,
    hmac: Hmac<Sha256>,
}

impl Secret {
    /// Takes a secret as the vendor shows it, less any white space or byte-order mark around it.
    /// An empty one is refused, and so is a placeholder such as `${NAME}` or `null`.
    pub fn new(text: impl Into<String>) -> Result<Self, SetupError> {
        Self::parse(&Zeroizing::new(text.into())).map_err(|problem| problem.of("the secret"))
    }

    /// Reads a secret from the environment variable `name`.
    pub fn from_env(name: &str) -> Result<Self, SetupError> {
        refuse_as_name(name)?;
        read_env(name)
            .and_then(|text| Self::parse_word(&text))
            .map_err(|problem| problem.of(name))
    }

    /// Gives the secret an end date, after which it verifies nothing.
    #[must_use]
    pub fn until(mut self, end: Timestamp) -> Self {
        self.until = Some(end);
        self
    }

    /// The end date, if it has one.
    pub fn end(&self) -> Option<Timestamp> {
        self.until
    }

    /// The secret's text, for putting it where you keep secrets.
    pub fn expose(&self) -> &str {
        &self.keyed.text
    }

    fn parse(text: &str) -> Result<Self, SecretProblem> {
        let text = trim(text);
        if text.trim_matches('\0').is_empty() || text == "whsec_" {
            return Err(SecretProblem::Empty);
        }
        if text.contains(char::is_control) {
            return Err(SecretProblem::NotText);
        }
        if is_placeholder(text) {
            return Err(SecretProblem::Placeholder);
        }
        Ok(Self {
            keyed: Arc::new(Keyed {
                hmac: keyed_hmac(text.as_bytes()),
                text: Zeroizing::new(text.to_owned()),
            }),
            until: None,
        })
    }

    /// Parses what a person put in a variable or a file, where slips would otherwise surface only
    /// as `bad_signature`, or as a key like `""` that anyone can guess.
    pub(crate) fn parse_word(text: &str) -> Result<Self, SecretProblem> {
        const QUOTES: [char; 4] = ['"', '\'', '“', '”'];
        let text = trim(text);
        if text.starts_with(QUOTES) && text.ends_with(QUOTES) {
            Err(SecretProblem::Quoted)
        } else if text.contains("_SECRET=") || text.contains("_PREVIOUS=") {
            Err(SecretProblem::Assignment)
        } else {
            let secret = Self::parse(text)?;
            let is_one_word = !text.contains(char::is_whitespace);
            is_one_word
                .then_some(secret)
                .ok_or(SecretProblem::SeveralWords)
        }
    }

    #[inline]
    pub(crate) fn has_ended(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|end| now > end)
    }

    #[inline]
    pub(crate) fn hmac(&self) -> &Hmac<Sha256> {
        &self.keyed.hmac
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl SecretProblem {
    pub(crate) fn of(self, origin: impl Into<String>) -> SetupError {
        SetupError::Secret {
            origin: origin.into(),
            problem: self,
        }
    }
}

pub(crate) fn keyed_hmac(key: &[u8]) -> Hmac<Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes a key of any length")
}

/// The MAC of `parts`, one after another.
#[inline]
pub(crate) fn mac_of(keyed: &Hmac<Sha256>, parts: [&[u8]; 3]) -> [u8; 32] {
    let mut hmac = keyed.clone();
    for part in parts {
        hmac.update(part);
    }
    hmac.finalize().into_bytes().into()
}

/// Errors quote the name of a file or variable, so a secret given there by mistake would leak.
pub(crate) fn refuse_as_name(name: &str) -> Result<(), SetupError> {
    let is_token = name.len() >= 32 && name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if is_token || name.starts_with("whsec_") {
        return Err(SecretProblem::NotAName.of("the name given"));
    }
    Ok(())
}

pub(crate) fn read_env(name: &str) -> Result<Zeroizing<String>, SecretProblem> {
    match std::env::var(name) {
        Ok(text) => Ok(Zeroizing::new(text)),
        Err(std::env::VarError::NotPresent) => Err(SecretProblem::Unset),
        Err(std::env::VarError::NotUnicode(_)) => Err(SecretProblem::NotText),
    }
}

/// Drops white space, byte-order marks and the zero-width space that web pages leave in a paste.
pub(crate) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}
