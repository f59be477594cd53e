//! The inbox, through this crate's names alone.

use std::time::Duration;

use labyrinthe_verify::sqlx::{self, SqliteConnection, SqlitePool};
use labyrinthe_verify::{
    Current, Event, InboxReceiver, Labyrinthe, Secret, SqliteStore, Verdict, Verifier,
};
use limbo_verify_sender::Sample;

async fn save(event: Event, tx: &mut SqliteConnection) -> sqlx::Result<Verdict> {
    let Some(Current { status, .. }) = event.current() else {
        return Ok(Verdict::GiveUp("it is about no message".into()));
    };
    let insert = sqlx::query("INSERT INTO seen VALUES ($1)").bind(status.as_str());
    insert.execute(tx).await.map(|_| Verdict::Done)
}

#[tokio::test]
async fn a_late_status_comes_with_the_current_one() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let url = format!("sqlite:{}", folder.path().join("sms.db").display());
    let (db, secret) = (
        SqliteStore::connect(&url, "sms").await?,
        Secret::new("only_for_this_test")?,
    );
    let pool = SqlitePool::connect(&url).await?;
    sqlx::raw_sql("CREATE TABLE seen (status text)")
        .execute(&pool)
        .await?;
    let receiver: InboxReceiver = db
        .receive(Verifier::new(secret.clone()))
        .in_tx(save)
        .await?;

    for status in ["delivered", "sent"] {
        let sample = Sample::<Labyrinthe>::new("message.status_changed");
        let sample = sample
            .set("data.message_id", "m1")?
            .set("data.status", status)?;
        let signed = sample.sign(&secret);
        assert_eq!(
            receiver
                .receive(signed.body(), signed.signature())
                .await
                .status(),
            200
        );
    }
    tokio::time::timeout(Duration::from_secs(120), db.idle()).await??;
    let seen: Vec<String> = sqlx::query_scalar("SELECT status FROM seen")
        .fetch_all(&pool)
        .await?;
    assert_eq!(seen, ["delivered", "delivered"]);
    Ok(())
}
