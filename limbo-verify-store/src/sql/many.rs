//! Reading a thousand rows at once, in the way that each database is quickest at.

use super::{Column, Connection, Dialect, Fault, Mode, Row, Table, separated};

/// More bytes than this are worth the round trips that it takes to have them in binary.
const LARGE: u64 = 32 << 10;

/// An expression to select, by its type.
pub(crate) enum Selected<'a> {
    Int(&'a str),
    Bytes(&'a str),
}

impl dyn Connection + '_ {
    /// Gives what `read` makes of each row, in any order. `source` is a `FROM` that ends in a
    /// condition, and `bytes` about how much it holds.
    pub(crate) async fn read_many<T>(
        &mut self,
        sql: Dialect,
        columns: &[Selected<'_>],
        source: &str,
        bytes: u64,
        read: impl Fn(&mut Row) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        if sql == Dialect::Sqlite {
            // The driver allocates for each value and wakes this thread for each row, at more cost
            // than the query's. So all come as one value.
            let columns = columns.iter().map(|column| match column {
                Selected::Int(value) => format!("CAST({value} AS INTEGER), ','"),
                Selected::Bytes(value) => format!("octet_length({value}), ',', {value}"),
            });
            let columns = separated(columns, ", ");
            let query = format!("SELECT group_concat(concat({columns}), '') FROM {source}");
            let mut all = Row::packed(self.read(query).await?.remove(0).next()?);
            let rows = std::iter::from_fn(|| all.has_more().then(|| read(&mut all)));
            return rows.collect();
        }
        let columns = columns
            .iter()
            .map(|(Selected::Int(value) | Selected::Bytes(value))| value);
        let mut query = format!("SELECT {} FROM {source}", separated(columns, ", "));
        let one = Table(vec![("one", Column::Ints(vec![Some(1)]))]);
        let parameter = (bytes > LARGE).then_some(&one);
        if parameter.is_some() {
            query += &format!(" AND 1 = (SELECT one FROM {})", sql.bound(&one));
        }
        let rows = self.run(query, parameter, Mode::Read).await?;
        rows.into_iter().map(|mut row| read(&mut row)).collect()
    }
}
