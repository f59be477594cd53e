use crate::Error;

/// The kind of database that a URL names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Backend {
    Sqlite,
    Postgres,
    Redis,
}

impl Backend {
    /// Also gives the URL without the white space around it, and with its scheme in lower case.
    pub(crate) fn of(url: &str) -> Result<(Self, String), Error> {
        let url = url.trim_start_matches('\u{feff}').trim();
        let (scheme, rest) = url.split_once(':').unwrap_or_default();
        let scheme = scheme.to_ascii_lowercase();
        let backend = match scheme.as_str() {
            "sqlite" => Self::Sqlite,
            "postgres" | "postgresql" => Self::Postgres,
            "redis" | "rediss" | "valkey" | "valkeys" | "redis+unix" => Self::Redis,
            // Not echoed: what stands before the colon could be anything.
            _ => {
                return Err(Error::Setup(
                    "the store's URL must begin with sqlite:, postgres://, redis:// or rediss://"
                        .into(),
                ));
            }
        };
        Ok((backend, format!("{scheme}:{rest}")))
    }

    /// The tidied `url`, if it is for this backend.
    pub(crate) fn url(self, url: &str) -> Result<String, Error> {
        match Self::of(url)? {
            (found, url) if found == self => Ok(url),
            (found, _) => Err(Error::Setup(format!(
                "expected a {} URL, but found a {} one",
                self.feature(),
                found.feature()
            ))),
        }
    }

    pub(crate) fn not_built(self) -> Error {
        let feature = self.feature();
        Error::Setup(format!(
            "this URL needs the `{feature}` feature of limbo-verify-store"
        ))
    }

    pub(crate) fn bad_url(self, cause: impl std::fmt::Display) -> Error {
        Error::Setup(format!(
            "the {} URL cannot be read: {cause}",
            self.feature()
        ))
    }

    fn feature(self) -> &'static str {
        match self {
            Self::Sqlite => "sqlite",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
        }
    }
}
