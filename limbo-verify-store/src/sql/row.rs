use limbo_verify::Timestamp;
use sqlx::Row as _;

use super::{Digest, Fault};
use crate::Error;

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
    /// Many rows, and `next` counts bytes. A value is a number and a comma, and then that many
    /// bytes unless it is an integer. Null has no number.
    Packed(Vec<u8>),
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

    pub(super) fn packed(values: Vec<u8>) -> Self {
        let inner = Inner::Packed(values);
        Self { inner, next: 0 }
    }

    pub(super) fn has_more(&self) -> bool {
        matches!(&self.inner, Inner::Packed(values) if self.next < values.len())
    }

    pub(crate) fn next<T: Field>(&mut self) -> Result<T, Fault> {
        T::read(self)
    }

    /// The first column of each of `rows`.
    pub(crate) fn firsts<T: Field, C: FromIterator<T>>(rows: Vec<Self>) -> Result<C, Fault> {
        rows.into_iter().map(|mut row| row.next()).collect()
    }
}

/// One of the two types that values are stored as.
trait Unpack: Sized {
    /// Takes a value off the front, if one is there.
    fn unpack(rest: &mut &[u8]) -> Option<Option<Self>>;
}

impl Unpack for i64 {
    fn unpack(rest: &mut &[u8]) -> Option<Option<Self>> {
        let comma = rest.iter().position(|&byte| byte == b',')?;
        match &rest.split_off(..=comma)?[..comma] {
            [] => Some(None),
            digits => str::from_utf8(digits).ok()?.parse().ok().map(Some),
        }
    }
}

impl Unpack for Vec<u8> {
    fn unpack(rest: &mut &[u8]) -> Option<Option<Self>> {
        Some(match i64::unpack(rest)? {
            Some(length) => Some(rest.split_off(..length.try_into().ok()?)?.to_vec()),
            None => None,
        })
    }
}

fn unpack<T: Unpack>(values: &[u8], next: &mut usize) -> Result<Option<T>, Error> {
    let mut rest = &values[*next..];
    let value = T::unpack(&mut rest);
    *next = values.len() - rest.len();
    value.ok_or_else(|| Error::database("a column holds a value of the wrong type"))
}

macro_rules! fields {
    ($($field:ty: $stored:ty => $convert:expr;)*) => {$(
        impl Field for Option<$field> {
            fn read(row: &mut Row) -> Result<Self, Fault> {
                let stored: Option<$stored> = match &row.inner {
                    #[cfg(feature = "sqlite")]
                    Inner::Sqlite(inner) => inner.try_get_unchecked(row.next)?,
                    #[cfg(feature = "postgres")]
                    Inner::Postgres(inner) => inner.try_get_unchecked(row.next)?,
                    Inner::Packed(values) => return Ok(unpack::<$stored>(values, &mut row.next)?.map($convert)),
                };
                row.next += 1;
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
    String: Vec<u8> => |bytes| String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
}
