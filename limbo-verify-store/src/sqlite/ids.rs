use limbo_verify::receiver::{Claim, async_trait};
use sqlx::SqliteConnection;

use super::session::{Session, now};
use crate::driver::{Action, Fault, IdRequest, IdSession};

/// Whether an inbox of the same name has finished the event.
macro_rules! done_in_inbox {
    () => {
        concat!(
            "EXISTS (SELECT 1 FROM limbo_verify_inbox WHERE key = ?1 AND +state = 'done' AND due_at > ",
            now!(),
            ")"
        )
    };
}

/// Serves a claim, and a done mark, whose token is null.
const WRITE: &str = concat!(
    "INSERT INTO limbo_verify_ids (key, token, expires_at, event) SELECT ?1, ?2, ",
    now!(),
    " + ?3, ?4 WHERE ?2 IS NULL OR NOT ",
    done_in_inbox!(),
    " ON CONFLICT DO UPDATE SET token = ?2, expires_at = excluded.expires_at
     WHERE ?2 IS NULL OR token = ?2 OR expires_at <= ",
    now!()
);
const RENEW: &str = concat!(
    "UPDATE limbo_verify_ids SET expires_at = ",
    now!(),
    " + ?3 WHERE key = ?1 AND token = ?2"
);
const RELEASE: &str = "DELETE FROM limbo_verify_ids WHERE key = ?1 AND token = ?2";
const IS_DONE: &str = concat!(
    "SELECT EXISTS (SELECT 1 FROM limbo_verify_ids WHERE key = ?1 AND token IS NULL) OR ",
    done_in_inbox!()
);

#[async_trait]
impl IdSession for Session {
    async fn apply(&mut self, batch: &[IdRequest]) -> Result<Vec<Claim>, Fault> {
        let mut tx = self.begin().await?;
        let mut replies = Vec::with_capacity(batch.len());
        for request in batch {
            replies.push(apply(&mut tx, request).await?);
        }
        tx.commit().await?;
        Ok(replies)
    }

    async fn sweep(&mut self) -> Result<bool, Fault> {
        self.remove_expired().await
    }
}

async fn apply(tx: &mut SqliteConnection, request: &IdRequest) -> sqlx::Result<Claim> {
    let key = request.key.digest();
    let statement = sqlx::query(match request.action {
        Action::Claim | Action::Complete => WRITE,
        Action::Renew => RENEW,
        Action::Release => RELEASE,
    });
    let statement = statement.bind(&key[..]).bind(request.token);
    let statement = statement.bind(request.millis).bind(request.key.as_bytes());
    if statement.execute(&mut *tx).await?.rows_affected() == 1 {
        return Ok(Claim::Acquired);
    }
    let is_done = sqlx::query_scalar(IS_DONE).bind(&key[..]);
    Ok(match is_done.fetch_one(tx).await? {
        true => Claim::Done,
        false => Claim::InFlight,
    })
}
