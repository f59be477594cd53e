//! A connection of our own.
//!
//! It keeps nothing in the session, neither settings nor prepared statements, so a pooler may give
//! each transaction to any server connection. Most transactions are one message, commit included,
//! so a replica that freezes holds no lock that others need.

use limbo_verify::receiver::async_trait;
use sqlx::{AssertSqlSafe, PgConnection};

use crate::sql::{Column, Connection, Fault, Mode, Row, Table, failure};

/// Makes this transaction's commit wait for the disk, and leaves any stronger setting as it is.
pub(super) const DURABLY: &str = "SELECT WHERE CASE current_setting('synchronous_commit')
    WHEN 'off' THEN set_config('synchronous_commit', 'on', true) IS NULL END;";

/// Every statement of ours has an index to go by, and a table's statistics can be far behind it.
/// We wait briefly for a lock, so that one locked row holds up nothing else, and then ask again.
const SETTINGS: &str = "
    SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_hashjoin = off;
    SET LOCAL enable_mergejoin = off; SET LOCAL jit = off; SET LOCAL bytea_output = hex;
    SET LOCAL lock_timeout = '200ms'; SET LOCAL idle_in_transaction_session_timeout = '60s';";

pub(super) struct Session {
    connection: PgConnection,
    begin: String,
    is_open: bool,
}

impl Session {
    /// Also gives the tables' format.
    pub(super) async fn start(
        mut connection: PgConnection,
        schema: &str,
        tag: u64,
        replaces: bool,
    ) -> Result<(Self, i64), Fault> {
        let name = format!("'limbo-verify {tag:016x}'");
        if replaces {
            // A backend that waits, as for a lost standby, does not notice that its client is gone.
            let end = format!(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = {name}"
            );
            if let Err(error) = script(&mut connection, end).await {
                tracing::warn!(error = error.to_string(), "an abandoned call was not ended");
            }
        }
        let mut session = Self {
            connection,
            begin: format!(
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = {schema};
                 SET LOCAL application_name = {name}; {SETTINGS}"
            ),
            is_open: false,
        };
        let format = "SELECT max(version) FROM limbo_verify_format";
        let found = session.run(format.into(), None, Mode::Read).await?.pop();
        Ok((session, found.map_or(Ok(0), |mut row| row.next())?))
    }
}

#[async_trait]
impl Connection for Session {
    async fn run(
        &mut self,
        sql: String,
        bound: Option<&Table<'_>>,
        mode: Mode,
    ) -> Result<Vec<Row>, Fault> {
        let begin = if self.is_open { "" } else { &self.begin };
        let (durably, end) = match mode {
            Mode::Read => ("", "COMMIT"),
            Mode::Write => ("", ""),
            Mode::Commit => (DURABLY, "COMMIT"),
        };
        self.is_open = true;
        let connection = &mut self.connection;
        let rows = async {
            let Some(table) = bound else {
                return script(connection, format!("{begin}{sql};{durably}{end}")).await;
            };
            if !begin.is_empty() {
                script(connection, begin.into()).await?;
            }
            let query = sqlx::query(AssertSqlSafe(sql)).persistent(false);
            let query = table
                .0
                .iter()
                .fold(query, |query, (_, column)| match column {
                    Column::Ints(values) => query.bind(values),
                    Column::Bytes(values) => query.bind(values),
                });
            let rows = query.fetch_all(&mut *connection).await?;
            if !end.is_empty() {
                script(connection, format!("{durably}{end}")).await?;
            }
            Ok(rows)
        };
        let rows = rows.await.map_err(fault)?;
        self.is_open = mode == Mode::Write;
        Ok(rows.into_iter().map(Row::postgres).collect())
    }

    async fn roll_back(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.is_open) {
            script(&mut self.connection, "ROLLBACK".into()).await?;
        }
        Ok(())
    }
}

/// Sends statements as one message.
pub(super) async fn script(
    connection: &mut PgConnection,
    sql: String,
) -> sqlx::Result<Vec<sqlx::postgres::PgRow>> {
    sqlx::Executor::fetch_all(connection, sqlx::raw_sql(AssertSqlSafe(sql))).await
}

pub(super) fn fault(error: sqlx::Error) -> Fault {
    let error = failure(error);
    match error.sqlstate().map(|code| (code, code.get(..2))) {
        // A lock that was not had in time, or a deadlock.
        Some(("55P03", _) | (_, Some("40"))) => Fault::Locked(error),
        // Bad data, a constraint, a size limit, a trigger's exception.
        Some((_, Some("22" | "23" | "54" | "P0"))) => Fault::Refused(error),
        _ => Fault::Broken(error),
    }
}
