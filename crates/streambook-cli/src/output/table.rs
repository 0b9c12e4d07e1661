//! Prints aligned columns, for any number of rows.

use std::collections::BTreeMap;

use serde::Serialize;
use streambook::{Digest, ProjectionName};
use streambook_operations::problem::Problem;
use unicode_width::UnicodeWidthStr;

use super::{Output, text::printable};
use crate::failure::Result;

/// Rows are aligned this many at a time, so that a long listing needs little memory.
const BUFFERED_ROWS_MAX: usize = 10_000;
/// A longer cell pushes the rest of its own row along, and no other.
const COLUMN_WIDTH_MAX: usize = 80;

impl Output {
    /// Prints items as they come, and returns how many there were. With `--json` each is a line of
    /// JSON, and otherwise its `cells` are a row of a table.
    pub fn list<T: Serialize, const N: usize>(
        &self,
        items: impl IntoIterator<Item = Result<T, Problem>>,
        headings: [&str; N],
        mut cells: impl FnMut(&T) -> [String; N],
    ) -> Result<u64> {
        let mut table = Table::new(self, &headings);
        let mut count = 0;
        for item in items {
            if self.is_closed() {
                break;
            }
            match item {
                Ok(item) if self.json => self.json(&item)?,
                Ok(item) => table.push(&cells(&item))?,
                Err(problem) => {
                    // The rows that were read before the problem are still shown.
                    table.finish()?;
                    return Err(problem.into());
                }
            }
            count += 1;
        }
        table.finish()?;
        Ok(count)
    }

    /// Prints each projection's digest, after an empty line.
    pub fn digests(&self, digests: &BTreeMap<ProjectionName, Digest>) -> Result<()> {
        if !digests.is_empty() {
            self.say("")?;
        }
        self.list(digests.iter().map(Ok), ["PROJECTION", "DIGEST"], |(name, digest)| {
            [name.to_string(), digest.to_string()]
        })?;
        Ok(())
    }
}

/// A table that prints nothing, not even its headings, unless it gets a row.
pub struct Table<'a> {
    out: &'a Output,
    /// The headings, until the first row has been added.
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
            self.buffer(headings.iter().map(ToString::to_string).collect());
        }
        self.buffer(cells.iter().map(|cell| printable(cell)).collect());
        if self.rows.len() < BUFFERED_ROWS_MAX { Ok(()) } else { self.finish() }
    }

    /// Prints the buffered rows.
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

    fn buffer(&mut self, row: Vec<String>) {
        self.widths.resize(row.len(), 0);
        for (width, cell) in self.widths.iter_mut().zip(&row) {
            *width = cell.width().clamp(*width, COLUMN_WIDTH_MAX);
        }
        self.rows.push(row);
    }
}
