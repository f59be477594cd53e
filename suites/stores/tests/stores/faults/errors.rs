//! An error keeps the driver's own as its source, and the database's code.

use std::error::Error as _;

use limbo_verify::receiver::{EventKey, Inbox, Store, Token};
use limbo_verify_store::{Error, TxError, sqlx};

use super::service::{Runs, either};
use crate::db::{Db, SqlStore};
use crate::events::{HOUR, event, raw};

on!(sql: every_kind_of_call_keeps_the_cause);

async fn every_kind_of_call_keeps_the_cause(db: Db) {
    let handle = SqlStore::replica(&db).await;
    db.execute("DROP TABLE limbo_verify_inbox; DROP TABLE limbo_verify_effects")
        .await;
    let (key, token) = (EventKey::new("labyrinthe", None, "a"), Token::random());
    let claim = either!(&handle, store => store.claim(key, token, HOUR).await);
    let put = handle.inbox().put(&raw("a"), HOUR).await;
    let once = handle.clone().once(Runs::default(), event("a")).await;
    let Err(TxError::Store(once)) = once else {
        panic!("{once:?}")
    };

    let no_such_table = if db.is_sqlite() { "1" } else { "42P01" };
    for error in [
        *claim.unwrap_err().downcast::<Error>().unwrap(),
        *put.unwrap_err().downcast().unwrap(),
        handle.inbox().counts().await.unwrap_err(),
        once,
    ] {
        assert_eq!(error.sqlstate(), Some(no_such_table), "{error}");
        let cause = error.source().unwrap().downcast_ref::<sqlx::Error>();
        let code = cause.unwrap().as_database_error().unwrap().code();
        assert_eq!(code.unwrap(), no_such_table);
    }
}
