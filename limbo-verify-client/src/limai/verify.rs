use std::time::Duration;

use limbo_verify::{LimAi, Secret, Timestamp};
use reqwest::Method;
use serde::{Deserialize, Serialize};

use super::Client;
use crate::{Error, Replicas};

/// A time in which a webhook was unverified, by LimAI's clock where it gives one.
///
/// LimAI delivers nothing to an unverified webhook, so look for events from this time by other
/// means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Unverified {
    /// The webhook's last change before it was verified: the rotation, unless it was edited since.
    pub from: Timestamp,
    /// When it was verified.
    pub until: Timestamp,
}

impl Unverified {
    /// How long it lasted.
    pub fn duration(&self) -> Duration {
        let duration = self.until.duration_since(self.from);
        duration.try_into().unwrap_or_default()
    }
}

#[derive(Deserialize)]
struct Verdict {
    success: bool,
}

impl Client {
    /// Has LimAI send its challenge, and so marks the webhook verified.
    ///
    /// [`Error::EndpointFailed`] is a fault of your receiver, not of LimAI, and
    /// [`Error::VerifyAgain`] means that the URL or secret changed meanwhile.
    pub async fn verify(&self, id: &str) -> Result<(), Error> {
        let url = self.url(&[id, "verify"])?;
        let (reply, token) = self.api.attempt(Method::POST, url, None).await?;
        let (answered, refusal) = (reply.is_success(), token.refusal_in(&reply));
        let message = refusal.problems.first().and_then(|p| p.detail.clone());
        // A gateway's 502 has no verdict in it, and is an outage like any other.
        match (reply.json::<Verdict>(), refusal.status, message) {
            (Ok(Verdict { success: true }), ..) if answered => Ok(()),
            (Ok(Verdict { success: false }), 200..300 | 502, message) => {
                Err(Error::EndpointFailed(message.unwrap_or_default()))
            }
            (Err(error), ..) if answered => Err(error),
            (_, 400, Some(message)) => Err(Error::VerifyAgain(message)),
            _ => Err(Error::Api(refusal)),
        }
    }

    /// [Verifies](Self::verify) the webhook unless it is verified, and says how long it was not.
    /// An outage of LimAI's, or a request to verify again, is retried as a read would be.
    pub async fn ensure_verified(&self, id: &str) -> Result<Option<Unverified>, Error> {
        let (start, before) = (Timestamp::now(), self.webhook(id).await?);
        if before.is_verified {
            return Ok(None);
        }
        let worth_it =
            |error: &Error| error.is_transient() || matches!(error, Error::VerifyAgain(_));
        self.api.repeat(|| self.verify(id), worth_it).await?;

        // Deliveries have started again, which a failure to read the time must not hide.
        let after = self.webhook(id).await.ok();
        let from = before.updated_at.unwrap_or(start);
        let until = after.and_then(|webhook| webhook.updated_at);
        let until = until.filter(|until| *until > from);
        let until = until.unwrap_or_else(|| Timestamp::now().max(from));
        Ok(Some(Unverified { from, until }))
    }

    /// The steps after a new secret has been stored: waits until the `replicas` accept it, then
    /// [has the webhook verified](Self::ensure_verified). After any failure, call it again. It
    /// ends a first set-up in the same way.
    ///
    /// ```
    /// use limbo_verify::LimAi;
    /// use limbo_verify_client::{Error, KeyFile, Replicas, limai};
    ///
    /// async fn rotate(client: &limai::Client, id: &str, replicas: &Replicas) -> Result<(), Error> {
    ///     let key_file = KeyFile::open("limai.keys")?;
    ///     replicas.check_key_file::<LimAi>(&key_file).await?;
    ///     let secret = client.rotate_secret(id).await?.secret;
    ///     key_file.prepend(&secret)?;
    ///     if let Some(unverified) = client.finish_rotation(id, &secret, replicas).await? {
    ///         println!("deliveries were stopped for {:?}", unverified.duration());
    ///     }
    ///     Ok(())
    /// }
    /// ```
    pub async fn finish_rotation(
        &self,
        id: &str,
        secret: &Secret,
        replicas: &Replicas,
    ) -> Result<Option<Unverified>, Error> {
        replicas.wait_until_accepted::<LimAi>(secret).await?;
        self.ensure_verified(id).await
    }
}
