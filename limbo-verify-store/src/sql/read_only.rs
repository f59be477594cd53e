//! Reading a database without changing it, not even by a migration, which would stop the replicas
//! of an older version.

use std::sync::Arc;

use limbo_verify::receiver::async_trait;

use super::{Connection, Database, Dialect, Fault, Mode, Row, Table};
use crate::Error;

pub(crate) struct ReadOnly(pub(crate) Arc<dyn Database>);

#[async_trait]
impl Database for ReadOnly {
    fn dialect(&self) -> Dialect {
        self.0.dialect()
    }

    async fn settle(&self, may_create: bool) -> Result<&str, Error> {
        if may_create {
            return Err(refusal());
        }
        self.connect_as_found().await?;
        Ok("")
    }

    async fn connect(&self, _: u64, _: bool) -> Result<Box<dyn Connection>, Fault> {
        let (connection, format) = self.connect_as_found().await?;
        let views = (format == 1).then(|| views_of_format_1(self.dialect()));
        Ok(Box::new(Reader { connection, views }))
    }

    async fn connect_as_found(&self) -> Result<(Box<dyn Connection>, i64), Fault> {
        self.0.connect_as_found().await
    }

    async fn listen(&self, _: &(dyn for<'a> Fn(&'a str) + Sync)) {}
}

struct Reader {
    connection: Box<dyn Connection>,
    views: Option<String>,
}

#[async_trait]
impl Connection for Reader {
    async fn run(
        &mut self,
        mut sql: String,
        bound: Option<&Table<'_>>,
        mode: Mode,
    ) -> Result<Vec<Row>, Fault> {
        if mode != Mode::Read {
            return Err(Fault::Refused(refusal()));
        }
        if let Some(views) = &self.views {
            sql = sql.replacen("SELECT", &format!("WITH {views} SELECT"), 1);
            // A view has no index to name.
            for index in ["arrival", "open", "parked", "tenants"] {
                sql = sql.replace(&format!("INDEXED BY limbo_verify_inbox_{index}"), "");
            }
        }
        self.connection.run(sql, bound, mode).await
    }

    async fn roll_back(&mut self) -> Result<(), Fault> {
        self.connection.roll_back().await
    }
}

/// What a search would find in today's tables just after the migration, under their names.
fn views_of_format_1(sql: Dialect) -> String {
    let (schema, list) = match sql {
        Dialect::Sqlite => ("main.", "NULL"),
        Dialect::Postgres => ("", "NULL::bigint[]"),
    };
    format!(
        "limbo_verify_inbox AS NOT MATERIALIZED (
             SELECT number, key, endpoint, provider, state, due_at, attempts, received_at, retention,
                    last_error, tenant, id, kind, body, 0 AS replays, 0 AS dropped, '' AS body_gone,
                    nullif(due_at, due_at) AS reopened_at, nullif(due_at, due_at) AS finished_at,
                    nullif(key, key) AS record, nullif(key, key) AS status
             FROM {schema}limbo_verify_inbox),
         limbo_verify_sources AS (
             SELECT endpoint, provider, max(received_at) AS last_received_at
             FROM limbo_verify_inbox GROUP BY 1, 2),
         limbo_verify_leases AS NOT MATERIALIZED (
             SELECT {} AS expires_at, {list} AS numbers, {list} AS begun)",
        sql.now()
    )
}

fn refusal() -> Error {
    Error::Setup("this inbox was opened only to be read".into())
}
