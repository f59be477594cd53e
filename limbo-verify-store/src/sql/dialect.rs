//! The pieces of SQL that differ between the two databases.
//!
//! No outside text is ever written into a statement: it goes as hex digits, or is bound. Bodies
//! are always bound, since a server logs the text of a statement that fails.

use std::fmt::{Display, Write};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Dialect {
    #[cfg_attr(not(feature = "sqlite"), allow(dead_code))]
    Sqlite,
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    Postgres,
}
use Dialect::{Postgres, Sqlite};

/// Rows for a statement to read under the name `given`, as named columns.
pub(crate) struct Table<'a>(pub(crate) Vec<(&'static str, Column<'a>)>);

pub(crate) enum Column<'a> {
    Ints(Vec<Option<i64>>),
    Bytes(Vec<Option<&'a [u8]>>),
}

impl<'a> Column<'a> {
    pub(crate) fn ints<R, T: Into<Option<i64>>>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Self {
        Self::Ints(rows.iter().map(|row| field(row).into()).collect())
    }

    pub(crate) fn bytes<R, T>(rows: &'a [R], field: impl Fn(&'a R) -> T) -> Self
    where
        T: Into<Option<&'a [u8]>>,
    {
        Self::Bytes(rows.iter().map(|row| field(row).into()).collect())
    }
}

impl Table<'_> {
    pub(crate) fn rows(&self) -> usize {
        match &self.0[0].1 {
            Column::Ints(values) => values.len(),
            Column::Bytes(values) => values.len(),
        }
    }
}

impl Dialect {
    fn pick<T>(self, sqlite: T, postgres: T) -> T {
        match self {
            Sqlite => sqlite,
            Postgres => postgres,
        }
    }

    /// The database's time. SQLite's is in milliseconds since 1970.
    pub(crate) fn now(self) -> &'static str {
        self.pick("CAST(unixepoch('subsec') * 1000 AS INTEGER)", "now()")
    }

    pub(crate) fn span(self, millis: impl Display) -> String {
        format!("{millis}{}", self.pick("", " * interval '1 millisecond'"))
    }

    pub(crate) fn after(self, millis: impl Display) -> String {
        format!("{} + {}", self.now(), self.span(millis))
    }

    /// The first time that can be stored which is not before `micros` since 1970.
    pub(crate) fn time(self, micros: i64) -> String {
        match self {
            Sqlite => (micros + 999).div_euclid(1000).to_string(),
            // PostgreSQL's calendar begins later than ours.
            Postgres => format!(
                "(timestamptz 'epoch' + {} * interval '1 microsecond')",
                micros.max(0)
            ),
        }
    }

    /// Reads a time or a span as microseconds.
    pub(crate) fn micros(self, value: &str) -> String {
        match self {
            Sqlite => format!("({value}) * 1000"),
            Postgres => format!("(date_part('epoch', {value}) * 1000000)::bigint"),
        }
    }

    pub(crate) fn bytes(self, value: impl AsRef<[u8]>) -> String {
        let hex = const_hex::encode(value);
        match self {
            Sqlite => format!("x'{hex}'"),
            Postgres => format!(r"E'\\x{hex}'::bytea"),
        }
    }

    /// For the names of endpoints and providers, which hold no NUL.
    pub(crate) fn text(self, value: &str) -> String {
        self.to_text(&self.bytes(value))
    }

    pub(crate) fn to_text(self, bytes: &str) -> String {
        match self {
            Sqlite => format!("CAST({bytes} AS TEXT)"),
            Postgres => format!("convert_from({bytes}, 'UTF8')"),
        }
    }

    pub(crate) fn to_bytes(self, value: &str) -> String {
        match self {
            Sqlite => format!("CAST({value} AS BLOB)"),
            Postgres => format!("convert_to({value}::text, 'UTF8')"),
        }
    }

    pub(crate) fn joined(self, first: &str, second: &str) -> String {
        format!(
            "CAST({first} || {second} AS {})",
            self.pick("BLOB", "bytea")
        )
    }

    pub(crate) fn contains(self, bytes: &str, part: &str) -> String {
        match self {
            Sqlite => format!("instr({bytes}, {part}) > 0"),
            Postgres => format!("position({part} IN {bytes}) > 0"),
        }
    }

    /// A list of integers, as a lease stores them.
    pub(crate) fn list(self, items: impl IntoIterator<Item = impl Display>) -> String {
        let (open, close) = self.pick(("'[", "]'"), ("'{", "}'::bigint[]"));
        format!("{open}{}{close}", separated(items, ","))
    }

    /// The aggregate that makes such a list.
    pub(crate) fn list_of(self) -> &'static str {
        self.pick("json_group_array", "array_agg")
    }

    /// A query for every item in the list `column` of the leases that meet `condition`.
    pub(crate) fn leased(self, column: &str, condition: &str) -> String {
        let (each, item) = self.pick(("json_each", "item.value"), ("unnest", "item"));
        format!(
            "SELECT {item} FROM limbo_verify_leases, {each}({column}) AS item WHERE {condition}"
        )
    }

    /// Follows a column, to test it against a query's results by look-ups in its index.
    pub(crate) fn among(self, query: &str) -> String {
        match self {
            Sqlite => format!("IN ({query})"),
            Postgres => format!("= ANY (ARRAY({query}))"),
        }
    }

    pub(crate) fn one_of(self, items: impl IntoIterator<Item = impl Display>) -> String {
        let list = self.list(items);
        match self {
            Sqlite => format!("IN (SELECT value FROM json_each({list}))"),
            Postgres => format!("= ANY ({list})"),
        }
    }

    /// The inbox, to be read through this index. SQLite has no statistics to choose one by.
    pub(crate) fn inbox_by(self, index: &str) -> String {
        match self {
            Sqlite => format!("limbo_verify_inbox INDEXED BY limbo_verify_inbox_{index}"),
            Postgres => "limbo_verify_inbox".into(),
        }
    }

    /// Ends a query that is to lock its rows, and pass over those that another has locked.
    pub(crate) fn unless_locked(self) -> &'static str {
        self.pick("", " FOR UPDATE SKIP LOCKED")
    }

    /// A condition that holds for those events whose number passes `test`, and which are not locked.
    pub(crate) fn unlocked(self, test: &str) -> String {
        let query = format!("SELECT number FROM limbo_verify_inbox WHERE number {test}");
        match self {
            Sqlite => format!("number {test}"),
            Postgres => format!("number {}", self.among(&(query + self.unless_locked()))),
        }
    }

    /// Statements that make this transaction the only one to change a queue's leases.
    pub(crate) fn lock_queue(self, queue: i64) -> String {
        let lock = format!(
            "SET LOCAL lock_timeout = '5s'; SELECT WHERE pg_advisory_xact_lock({queue}) IS NULL;
             SET LOCAL lock_timeout = '200ms';"
        );
        self.pick(String::new(), lock)
    }

    /// A statement that keeps a queue's leases as they are until the commit. Many can do so at once.
    pub(crate) fn freeze_queue(self, queue: i64) -> String {
        let lock = format!("SELECT WHERE pg_advisory_xact_lock_shared({queue}) IS NULL;");
        self.pick(String::new(), lock)
    }

    /// A statement that tells other processes of `words` at the commit, where that can be done.
    pub(crate) fn announce(self, words: impl Display) -> String {
        self.pick(String::new(), format!("NOTIFY limbo_verify, '{words}';"))
    }

    /// A write that changes nothing, and so makes the commit wait for any synchronous standby.
    pub(crate) fn await_standby(self) -> &'static str {
        self.for_postgres("DO $$ BEGIN PERFORM FROM limbo_verify_format FOR KEY SHARE; END $$;")
    }

    /// Statements that only PostgreSQL needs.
    pub(crate) fn for_postgres(self, sql: &'static str) -> &'static str {
        self.pick("", sql)
    }

    /// `table`, written out.
    pub(crate) fn given(self, table: &Table<'_>) -> String {
        let cell = |column: &Column<'_>, row: usize| match (column, self) {
            (Column::Ints(values), _) => values[row].map(|value| value.to_string()),
            (Column::Bytes(values), Sqlite) => values[row].map(|value| self.bytes(value)),
            (Column::Bytes(values), Postgres) => {
                values[row].map(|value| format!(r"\\\\x{}", const_hex::encode(value)))
            }
        };
        let cell = |column: &Column<'_>, row| cell(column, row).unwrap_or_else(|| "NULL".into());
        self.table(table, cell, |_, column| {
            let cells = (0..table.rows()).map(|row| cell(column, row));
            format!("E'{{{}}}'", separated(cells, ","))
        })
    }

    /// `table`, as parameters.
    pub(crate) fn bound(self, table: &Table<'_>) -> String {
        self.table(table, |_, _| "?", |place, _| format!("${}", place + 1))
    }

    /// SQLite takes rows of cells, and PostgreSQL an array for each column.
    fn table<T: Display>(
        self,
        table: &Table<'_>,
        cell: impl Fn(&Column<'_>, usize) -> T,
        array: impl Fn(usize, &Column<'_>) -> String,
    ) -> String {
        let columns = || table.0.iter().enumerate();
        match self {
            Sqlite => {
                let names =
                    columns().map(|(place, (name, _))| format!("column{} AS {name}", place + 1));
                let row = |row| separated(table.0.iter().map(|(_, column)| cell(column, row)), ",");
                let rows = separated((0..table.rows()).map(row), "),(");
                format!(
                    "(SELECT {} FROM (VALUES ({rows}))) AS given",
                    separated(names, ", ")
                )
            }
            Postgres => {
                let arrays = columns().map(|(place, (_, column))| match column {
                    Column::Ints(_) => array(place, column) + "::bigint[]",
                    Column::Bytes(_) => array(place, column) + "::bytea[]",
                });
                let names = separated(table.0.iter().map(|(name, _)| name), ", ");
                format!("unnest({}) AS given ({names})", separated(arrays, ", "))
            }
        }
    }
}

pub(crate) fn separated(items: impl IntoIterator<Item = impl Display>, by: &str) -> String {
    let mut text = String::new();
    for (place, item) in items.into_iter().enumerate() {
        let _ = write!(text, "{}{item}", if place == 0 { "" } else { by });
    }
    text
}
