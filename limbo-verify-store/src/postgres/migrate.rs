//! Finds the tables, and brings them to today's format.

use std::time::Duration;

use backon::{ConstantBuilder, RetryableWithContext};
use sqlx::{PgConnection, Row};

use super::PostgresStore;
use super::connection::{DURABLY, fault, script};
use crate::Error;
use crate::sql::{Fault, Link, SILENCE, failure, pending};

/// The longest that a migration may take, or wait for another replica's.
const PATIENCE: Duration = Duration::from_secs(1800);

const FIND: &str = "
    SELECT (SELECT relnamespace::regnamespace::text FROM pg_catalog.pg_class
            WHERE relname = 'limbo_verify_format' AND pg_table_is_visible(oid)),
           quote_ident(current_schema()), current_setting('fsync')::bool,
           current_setting('server_version_num')::int";

/// Gives whether the tables exist, and their schema, quoted.
pub(super) async fn find(
    connection: &mut PgConnection,
    may_create: bool,
) -> Result<(bool, String), Error> {
    let found = tokio::time::timeout(SILENCE, script(connection, FIND.into())).await;
    let row = found
        .map_err(|_| Link::silent(SILENCE))?
        .map_err(failure)?
        .remove(0);
    let column = |place| row.try_get::<Option<String>, _>(place).map_err(failure);
    if row.try_get::<i32, _>(3).map_err(failure)? < 130_000 {
        return Err(Error::Setup(
            "limbo-verify-store needs PostgreSQL 13 or later".into(),
        ));
    }
    if !row.try_get::<bool, _>(2).map_err(failure)? {
        tracing::warn!("PostgreSQL runs with fsync off, so a power cut can lose events");
    }
    Ok(match (column(0)?, column(1)?) {
        (Some(schema), _) => (true, schema),
        (None, Some(schema)) if may_create => (false, schema),
        (None, _) if may_create => {
            return Err(Error::Setup(
                "the connection's search_path has no schema that exists and that this role has USAGE on".into(),
            ));
        }
        (None, _) => return Err(crate::sql::no_tables()),
    })
}

/// Gives the tables' schema, quoted.
pub(super) async fn settle(
    mut connection: PgConnection,
    may_create: bool,
) -> Result<String, Error> {
    let (exists, schema) = find(&mut connection, may_create).await?;

    // While a migration waits for a lock, deliveries wait behind it. So it lets them by in turns.
    let place = schema.as_str();
    let attempt = |mut connection: PgConnection| async move {
        let result = migrate(&mut connection, place, exists).await;
        if matches!(result, Err(Fault::Locked(_))) {
            tracing::warn!("the tables are locked, and start-up is waiting for them");
            let _ = script(&mut connection, "ROLLBACK".into()).await;
        }
        (connection, result)
    };
    let attempts = attempt.retry(ConstantBuilder::new().without_max_times());
    let attempts = attempts
        .context(connection)
        .when(|fault| matches!(fault, Fault::Locked(_)));
    tokio::time::timeout(PATIENCE, attempts)
        .await
        .map_err(|_| Link::silent(PATIENCE))?
        .1?;
    Ok(schema)
}

async fn migrate(connection: &mut PgConnection, schema: &str, exists: bool) -> Result<(), Fault> {
    let begin = format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {schema};
         SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '1s';
         SET LOCAL client_min_messages = warning;"
    );
    let mut found = 0;
    if exists {
        let format =
            format!("{begin} SELECT coalesce(max(version), 0) FROM limbo_verify_format; COMMIT");
        found = script(connection, format).await.map_err(fault)?[0].try_get(0)?;
    }
    let pending = pending(PostgresStore::MIGRATIONS, found)?;
    if pending.is_empty() {
        return Ok(());
    }
    // One message and one transaction, so a kill leaves all of it or none. Each file does nothing
    // if another replica was first. The lock's number is "limbover" in ASCII.
    let files: String = pending.iter().map(|migration| migration.sql).collect();
    let all = format!(
        "{begin} SELECT pg_advisory_xact_lock(7811895310389372274); {files} {DURABLY} COMMIT"
    );
    match script(connection, all).await.map_err(fault) {
        Err(Fault::Broken(error)) if error.sqlstate() == Some("42501") => {
            let files =
                crate::sql::separated(pending.iter().map(|migration| migration.file), " and ");
            Err(Fault::Broken(Error::Setup(format!(
                "this role may not create or change the tables ({error}): have their owner run \
                 {files} from limbo-verify-store, with the search_path {schema}"
            ))))
        }
        result => result.map(drop),
    }
}
