use limbo_verify::Timestamp;
use sqlx::Row as _;

use super::{Digest, Fault};

/// A row from either database, whose columns are read in their order.
pub(crate) struct Row {
    inner: Inner,
    next: usize,
}

enum Inner {
    #[cfg(feature = "sqlite")]
    Sqlite(sqlx::sqlite::SqliteRow),
    #[cfg(feature = "postgres")]
    Postgres(sqlx::postgres::PgRow),
}

/// A type that a column can be read as.
pub(crate) trait Field: Sized {
    fn read(row: &mut Row) -> Result<Self, Fault>;
}

impl Row {
    #[cfg(feature = "sqlite")]
    pub(crate) fn sqlite(row: sqlx::sqlite::SqliteRow) -> Self {
        let inner = Inner::Sqlite(row);
        Self { inner, next: 0 }
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres(row: sqlx::postgres::PgRow) -> Self {
        let inner = Inner::Postgres(row);
        Self { inner, next: 0 }
    }

    pub(crate) fn next<T: Field>(&mut self) -> Result<T, Fault> {
        T::read(self)
    }

    /// The first column of each of `rows`.
    pub(crate) fn firsts<T: Field, C: FromIterator<T>>(rows: Vec<Self>) -> Result<C, Fault> {
        rows.into_iter().map(|mut row| row.next()).collect()
    }
}

macro_rules! fields {
    ($($field:ty: $stored:ty => $convert:expr;)*) => {$(
        impl Field for Option<$field> {
            fn read(row: &mut Row) -> Result<Self, Fault> {
                row.next += 1;
                let stored: Option<$stored> = match &row.inner {
                    #[cfg(feature = "sqlite")]
                    Inner::Sqlite(inner) => inner.try_get_unchecked(row.next - 1)?,
                    #[cfg(feature = "postgres")]
                    Inner::Postgres(inner) => inner.try_get_unchecked(row.next - 1)?,
                };
                Ok(stored.map($convert))
            }
        }

        /// Null reads as zero or empty.
        impl Field for $field {
            fn read(row: &mut Row) -> Result<Self, Fault> {
                Ok(row.next::<Option<Self>>()?.unwrap_or_default())
            }
        }
    )*};
}

fields! {
    i64: i64 => |value| value;
    u64: i64 => i64::unsigned_abs;
    u32: i64 => |value| value.try_into().unwrap_or(u32::MAX);
    Timestamp: i64 => |micros| Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MAX);
    Vec<u8>: Vec<u8> => |bytes| bytes;
    Digest: Vec<u8> => |bytes| bytes.try_into().unwrap_or_default();
    // Text is always read as bytes, since it may hold NUL.
    String: Vec<u8> => |bytes| String::from_utf8_lossy(&bytes).into_owned();
}
