//! Columns for a terminal.

use console::{Alignment, Term, measure_text_width, pad_str};

use crate::failure::Failure;
use crate::output::{self, escape_controls};

const GAP: &str = "  ";
/// No cell is wider, so that one odd event does not spoil the table.
const WIDEST: usize = 64;
/// The last column is cut to fit the terminal, but to no less than this.
const NARROWEST: usize = 24;

/// A heading, and how to get its cell from a row.
pub(super) type Column<T> = (&'static str, fn(&T) -> Option<String>);

/// Prints `rows` under headings, less the columns in which none has a value.
pub(super) fn print<T>(columns: &[Column<T>], rows: &[T]) -> Result<(), Failure> {
    let mut columns: Vec<Vec<String>> = columns
        .iter()
        .filter(|(_, cell)| rows.iter().any(|row| cell(row).is_some()))
        .map(|(heading, cell)| {
            let cells = rows
                .iter()
                .map(|row| cell(row).map_or("-".into(), escape_controls));
            [heading.to_string()].into_iter().chain(cells).collect()
        })
        .collect();
    let Some(last) = columns.pop() else {
        return Ok(());
    };
    let width = |column: &Vec<String>| {
        let widths = column.iter().map(|cell| measure_text_width(cell));
        widths.max().unwrap_or(0).min(WIDEST)
    };
    let mut widths: Vec<_> = columns.iter().map(width).collect();
    let used = widths.iter().map(|width| width + GAP.len()).sum();
    let screen = usize::from(Term::stdout().size().1);
    widths.push(screen.saturating_sub(used).max(NARROWEST));
    columns.push(last);

    let mut table = String::new();
    for row in 0..=rows.len() {
        let cells = columns.iter().zip(&widths);
        let cells =
            cells.map(|(column, &width)| pad_str(&column[row], width, Alignment::Left, Some("…")));
        table += cells.collect::<Vec<_>>().join(GAP).trim_end();
        table.push('\n');
    }
    output::write(table.as_bytes())
}
