//! What someone else with access to the database does.

use limbo_verify_store::sqlx::{self, AssertSqlSafe, Connection};

use crate::db::Db;

/// A transaction that was left open.
pub(super) enum Lock {
    Sqlite(sqlx::SqliteConnection),
    Postgres(sqlx::PgConnection),
}

impl Lock {
    /// Runs `sql` on PostgreSQL. SQLite has only the one lock, on the whole file.
    pub(super) async fn by(db: &Db, sql: &str) -> Self {
        Self::at(&db.url, sql).await
    }

    pub(super) async fn at(url: &str, sql: &str) -> Self {
        let (mut lock, sql) = match url.starts_with("sqlite:") {
            true => (
                Self::Sqlite(sqlx::SqliteConnection::connect(url).await.unwrap()),
                "PRAGMA busy_timeout = 100000; BEGIN IMMEDIATE".into(),
            ),
            false => (
                Self::Postgres(sqlx::PgConnection::connect(url).await.unwrap()),
                format!("BEGIN; {sql}"),
            ),
        };
        lock.run(&sql).await;
        lock
    }

    /// As `CREATE INDEX` does.
    pub(super) async fn tables(db: &Db, names: &[&str]) -> Self {
        let names: Vec<_> = names.iter().map(|n| format!("limbo_verify_{n}")).collect();
        Self::by(db, &format!("LOCK {} IN SHARE MODE", names.join(", "))).await
    }

    pub(super) async fn end(mut self) {
        self.run("COMMIT").await;
    }

    async fn run(&mut self, sql: &str) {
        let sql = sqlx::raw_sql(AssertSqlSafe(sql));
        match self {
            Self::Sqlite(connection) => drop(sql.execute(connection).await.unwrap()),
            Self::Postgres(connection) => drop(sql.execute(connection).await.unwrap()),
        }
    }
}

/// The connections to a database made by [`Db::apart`], but for the one that counts them.
pub(super) const BACKENDS: &str = "pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";

pub(super) async fn end_backends(db: &Db) {
    db.execute(&format!("SELECT pg_terminate_backend(pid) FROM {BACKENDS}"))
        .await;
}

/// `url` with the host and port of another.
pub(super) fn through(url: &str, address: &str) -> String {
    url.replacen(self::address(url), address, 1)
}

pub(super) fn address(url: &str) -> &str {
    url.split(['@', '/']).nth(3).unwrap()
}
