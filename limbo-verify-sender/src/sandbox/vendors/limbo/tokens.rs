//! The tokens that logging in has given out.

use std::time::Duration;

use limbo_verify::{Secret, Timestamp};

use crate::deliver::clock::after;
use crate::sandbox::secret::{matches, new_secret};

pub(crate) const EMAIL: &str = "label@sandbox.example";
pub(crate) const TOKEN_LIFETIME: Duration = Duration::from_secs(3000);

#[derive(Default)]
pub(crate) struct Tokens(Vec<(Secret, Timestamp)>);

impl Tokens {
    pub(crate) fn issue(&mut self, now: Timestamp) -> Secret {
        self.0.retain(|(_, end)| now < *end);
        let token = new_secret("sandbox_");
        self.0.push((token.clone(), after(now, TOKEN_LIFETIME)));
        token
    }

    pub(crate) fn is_valid(&self, text: &str, now: Timestamp) -> bool {
        let mut tokens = self.0.iter();
        tokens.any(|(token, end)| now < *end && matches(token, text))
    }
}
