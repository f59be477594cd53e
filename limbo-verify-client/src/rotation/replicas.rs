use std::time::Duration;

use futures_util::future::try_join_all;
use limbo_verify::{Provider, Secret, Timestamp};
use tokio::time::{Instant, sleep, timeout};

use super::KeyFile;
use crate::{Error, ReceiverUrl};

const AFTER_ACCEPTANCE: Duration = Duration::from_millis(50);
const AFTER_REFUSAL: Duration = Duration::from_millis(500);
/// How long a temporary key outlasts the wait for it: the probes take time, and clocks differ.
const KEY_MARGIN: Duration = Duration::from_hours(1);

/// The running copies of a receiver, to be asked whether they hold a secret yet.
///
/// Each is sent a signed body that is not an event. A receiver built on `limbo-verify` answers
/// `bad_payload` if it holds the secret and `bad_signature` if not, and runs no handler.
///
/// ```
/// use limbo_verify::Limbo;
/// use limbo_verify_client::{Error, KeyFile, ReceiverUrl, Replicas, limbo};
///
/// async fn rotate(client: &limbo::Client, url: &str) -> Result<(), Error> {
///     let replicas = Replicas::new([ReceiverUrl::new(url)?])?;
///     let key_file = KeyFile::open("limbo.keys")?;
///     replicas.check_key_file::<Limbo>(&key_file).await?;
///     let issued = client.rotate_secret("31").await?;
///     key_file.prepend(&issued.secret)?;
///     replicas.wait_until_accepted::<Limbo>(&issued.secret).await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Replicas {
    urls: Vec<ReceiverUrl>,
    in_a_row: u32,
    patience: Duration,
}

impl Replicas {
    /// Takes each replica's own URL, which is certain, or a load balancer's, which is a sample.
    /// Fails if there is none.
    pub fn new(urls: impl IntoIterator<Item = ReceiverUrl>) -> Result<Self, Error> {
        let urls: Vec<_> = urls.into_iter().collect();
        if urls.is_empty() {
            return Err(Error::invalid("the list of replicas", "is empty"));
        }
        Ok(Self {
            urls,
            in_a_row: 30,
            patience: Duration::from_secs(300),
        })
    }

    /// How many probes in a row each URL must accept, each on a new connection. The default is
    /// 30. Behind a load balancer, make it ten times the number of replicas.
    #[must_use]
    pub fn in_a_row(mut self, probes: u32) -> Self {
        self.in_a_row = probes.max(1);
        self
    }

    /// How long to wait for the secret to be deployed. The default is 5 minutes.
    #[must_use]
    pub fn patience(mut self, limit: Duration) -> Self {
        self.patience = limit;
        self
    }

    /// Proves that a change to `key_file` reaches every URL. Call it before you ask the vendor for
    /// a secret: a receiver that reads a copy, or a mount of the file alone, would never get it.
    ///
    /// It adds a random key to the end of the file, waits until that is accepted, and takes it out
    /// again, also when it fails or is dropped.
    pub async fn check_key_file<P: Provider>(&self, key_file: &KeyFile) -> Result<(), Error> {
        let end = Timestamp::now().checked_add(self.patience.saturating_add(KEY_MARGIN));
        let key = key_file.add_temporary(end.unwrap_or(Timestamp::MAX))?;
        let accepted = self.wait_until_accepted::<P>(&key.secret).await;
        accepted.map_err(|error| Error::KeyFileNotFollowed {
            path: key_file.path().to_owned(),
            source: error.into(),
        })
    }

    /// Waits until every URL accepts `secret`. It changes nothing, so it can be run again.
    pub async fn wait_until_accepted<P: Provider>(&self, secret: &Secret) -> Result<(), Error> {
        let waits = self.urls.iter().map(|url| self.wait_for::<P>(url, secret));
        try_join_all(waits).await.map(drop)
    }

    async fn wait_for<P: Provider>(&self, url: &ReceiverUrl, secret: &Secret) -> Result<(), Error> {
        let start = Instant::now();
        let mut accepted = 0;
        while accepted < self.in_a_row {
            // A vendor would not wait longer for it.
            let answer = timeout(Duration::from_secs(10), url.probe::<P>(secret)).await;
            let last = match answer {
                Ok(Ok(answer)) => match answer.code.as_deref() {
                    Some("bad_payload") => {
                        accepted += 1;
                        sleep(AFTER_ACCEPTANCE).await;
                        continue;
                    }
                    Some(_) => answer.to_string(),
                    None => format!("{answer}, which is not an answer of limbo-verify's"),
                },
                Ok(Err(error)) => error.to_string(),
                Err(_) => "it did not answer".to_owned(),
            };
            if start.elapsed() >= self.patience {
                return Err(Error::NotAccepted {
                    replica: url.to_string(),
                    waited: start.elapsed(),
                    last,
                });
            }
            accepted = 0;
            sleep(AFTER_REFUSAL).await;
        }
        Ok(())
    }
}
