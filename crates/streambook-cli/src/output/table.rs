//! Aligned columns, for any number of rows.

use unicode_width::UnicodeWidthStr;

use super::{Output, printable};
use crate::failure::Result;

/// Rows are aligned this many at a time, so that a long listing needs little memory.
const ROWS_HELD_MAX: usize = 10_000;
/// A longer cell pushes the rest of its own row along, and no other.
const COLUMN_WIDTH_MAX: usize = 80;

/// A table that prints nothing, not even its headings, unless it gets a row.
pub struct Table<'a> {
    out: &'a Output,
    /// Emptied once they are printed.
    headings: &'a [&'a str],
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl<'a> Table<'a> {
    pub fn new(out: &'a Output, headings: &'a [&'a str]) -> Self {
        Self { out, headings, widths: Vec::new(), rows: Vec::new() }
    }

    pub fn push(&mut self, cells: &[String]) -> Result<()> {
        if !self.headings.is_empty() {
            let headings = std::mem::take(&mut self.headings);
            self.hold(headings.iter().map(ToString::to_string).collect());
        }
        self.hold(cells.iter().map(|cell| printable(cell)).collect());
        if self.rows.len() < ROWS_HELD_MAX { Ok(()) } else { self.finish() }
    }

    /// Prints the rows that are held.
    pub fn finish(&mut self) -> Result<()> {
        for row in self.rows.drain(..) {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&self.widths) {
                line += cell;
                line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
            }
            self.out.line(line.trim_end())?;
        }
        Ok(())
    }

    fn hold(&mut self, row: Vec<String>) {
        self.widths.resize(row.len(), 0);
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = cell.width().clamp(*width, COLUMN_WIDTH_MAX);
        }
        self.rows.push(row);
    }
}
