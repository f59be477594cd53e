//! Columns for a terminal.

use console::{Alignment, Term, measure_text_width, pad_str};

use crate::failure::Failure;
use crate::output::{self, escape_controls};

const GAP: &str = "  ";
/// The columns that are cut to fit the terminal, the widest first.
const CUT: [&str; 5] = ["TENANT", "TYPE", "STATUS", "ID", "LAST ERROR"];
const NARROWEST: usize = 14;
/// The columns that are left out, in this order, where cutting is not enough.
const SPARE: [&str; 7] = [
    "DROPPED", "DONE", "PROVIDER", "TRIES", "TENANT", "ID", "RECEIVED",
];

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
    if columns.is_empty() {
        return Ok(());
    }
    let widths = fit(&mut columns, Term::stdout().size().1.into());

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

/// Leaves out the columns for which `screen` has no room, and gives the widths of the rest.
fn fit(columns: &mut Vec<Vec<String>>, screen: usize) -> Vec<usize> {
    let widths = |columns: &[Vec<String>], limit: usize| -> Vec<usize> {
        let width = |column: &Vec<String>| {
            let widths = column.iter().map(|cell| measure_text_width(cell));
            let is_cut = CUT.contains(&&*column[0]);
            widths
                .max()
                .unwrap_or(0)
                .min(if is_cut { limit } else { screen })
        };
        columns.iter().map(width).collect()
    };
    let fits = |widths: &Vec<usize>| {
        widths.iter().map(|width| width + GAP.len()).sum::<usize>() <= screen + GAP.len()
    };
    for spare in SPARE {
        // The first column says what a row is about.
        if !fits(&widths(columns, NARROWEST)) && columns[0][0] != spare {
            columns.retain(|column| column[0] != spare);
        }
    }
    let wider = (NARROWEST..=screen).map(|limit| widths(columns, limit));
    let widest = wider.take_while(fits).last();
    widest.unwrap_or_else(|| widths(columns, NARROWEST))
}
