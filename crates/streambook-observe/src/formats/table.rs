//! Finds where the titles and the header of a delimited file end, and its data begins.

use streambook_text::quoted;

use super::records::{Dialect, Records, SAMPLE_RECORDS, most_common};
use crate::{
    error::FileError,
    layout::{SourceColumn, is_time_column_name},
    options::{observe::ObserveOptions, values::Header},
    scan::occurrences::Occurrences,
    time::{number::Number, reader::TimeReader},
};

/// One of the first records that are not blank.
pub(super) struct SampleRow {
    pub line: u64,
    pub cells: Vec<Vec<u8>>,
    start: usize,
    end: usize,
    is_comment: bool,
    /// The first cell that looks like a time.
    first_time: Option<usize>,
}

impl SampleRow {
    fn filled_cells(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn has_time(&self) -> bool {
        self.first_time.is_some()
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| Number::parse(cell).is_some())
    }
}

/// The start of a delimited file, divided into titles, header and data.
pub(super) struct Table {
    pub header: Option<SampleRow>,
    /// The first rows of data.
    pub rows: Vec<SampleRow>,
    pub titles: Occurrences,
    /// Where the data starts in the text.
    pub data_start: usize,
}

impl Table {
    pub fn detect(
        head: &[u8],
        dialect: Dialect,
        options: &ObserveOptions,
    ) -> Result<Self, FileError> {
        let mut rows = sample(head, dialect, options)?;
        let (header, first_data) = locate_header(&rows, options);
        let data = rows.split_off(first_data);
        let data_start = rows.last().map_or(0, |row| row.end);
        let header = header.map(|index| rows.remove(index));
        let mut titles = Occurrences::default();
        for title in rows {
            titles.add(title.line, || quoted(&head[title.start..title.end]));
        }
        let rows = data.into_iter().filter(|row| !row.is_comment).collect();
        Ok(Self { header, rows, titles, data_start })
    }

    /// Returns a row whose values are representative of the data.
    pub fn example(&self) -> Option<&SampleRow> {
        self.rows.iter().find(|row| row.has_time()).or(self.rows.first())
    }

    pub fn columns(&self) -> Vec<SourceColumn> {
        let header = self.header.as_ref();
        let example = self.example();
        let width = header.into_iter().chain(example).map(|row| row.cells.len()).max();
        let cell = |row: Option<&SampleRow>, index: usize| row?.cells.get(index).cloned();
        let column = |index| SourceColumn {
            name: cell(header, index).map(|name| String::from_utf8_lossy(&name).into_owned()),
            sample: cell(example, index).unwrap_or_default(),
        };
        (0..width.unwrap_or(0)).map(column).collect()
    }
}

/// Returns the first records that are not blank. Comments do not count toward the sample's size.
fn sample(
    head: &[u8],
    dialect: Dialect,
    options: &ObserveOptions,
) -> Result<Vec<SampleRow>, FileError> {
    let mut records = Records::new(head, 1, dialect);
    let mut rows = Vec::new();
    let mut wanted = SAMPLE_RECORDS;
    while rows.len() < wanted && records.advance() {
        match records.error {
            Some(error) if rows.is_empty() => return Err(FileError::new(error).at(records.line)),
            Some(_) => break,
            None if records.is_blank() => continue,
            None => {}
        }
        let start = records.start();
        let is_comment = records.is_comment();
        let cells: Vec<Vec<u8>> = records.cells().map(Into::into).collect();
        let first_time =
            cells.iter().position(|cell| TimeReader::approximate_ms(cell, options).is_some());
        rows.push(SampleRow {
            line: records.line,
            cells,
            start,
            end: start + records.text().len(),
            is_comment,
            first_time,
        });
        wanted += usize::from(is_comment);
    }
    Ok(rows)
}

/// The most common number of cells in a row, and of cells that are not empty.
struct TypicalRow {
    width: usize,
    filled_cells: usize,
}

impl TypicalRow {
    fn of(rows: &[SampleRow]) -> Self {
        let most_common = |size: fn(&SampleRow) -> usize| {
            most_common(rows.iter().filter(|it| !it.is_comment).map(size)).0
        };
        Self {
            width: most_common(|row| row.cells.len()),
            filled_cells: most_common(SampleRow::filled_cells),
        }
    }

    /// A spreadsheet pads its titles with empty cells, so only the filled cells tell a title from a
    /// row.
    fn is_mostly_filled(&self, row: &SampleRow) -> bool {
        2 * row.filled_cells() > self.filled_cells
    }

    fn is_full(&self, row: &SampleRow) -> bool {
        !row.is_comment && row.cells.len() >= self.width && self.is_mostly_filled(row)
    }

    /// A title such as `Exported,2024-03-15` is as wide as a table of two columns, so in such a
    /// table only a row that starts with a time is certain to be data.
    fn is_surely_data(&self, row: &SampleRow) -> bool {
        let starts_with_time = row.first_time == Some(0);
        self.is_full(row) && (starts_with_time || (self.width > 2 && row.has_time()))
    }
}

/// Returns the indexes of the header and of the first row of data.
fn locate_header(rows: &[SampleRow], options: &ObserveOptions) -> (Option<usize>, usize) {
    if options.header == Some(Header::Absent) {
        return (None, 0);
    }
    let typical = TypicalRow::of(rows);
    let is_time_name =
        |cell: &Vec<u8>| is_time_column_name(&String::from_utf8_lossy(cell), options);
    let names_time_column = |row: &SampleRow| !row.has_time() && row.cells.iter().any(is_time_name);
    let named_header = (rows.iter().take_while(|row| !typical.is_surely_data(row)))
        .position(|row| typical.is_mostly_filled(row) && names_time_column(row));
    // A row with a number in it may be damaged data, and must not pass for a header or a title.
    let is_only_words = |row: &SampleRow| !row.has_time() && !row.has_number();
    let first_data = rows.iter().position(|row| typical.is_full(row) && !is_only_words(row));
    let above = &rows[..first_data.unwrap_or(rows.len())];
    let could_be_header =
        |row: &SampleRow| !row.is_comment && typical.is_mostly_filled(row) && is_only_words(row);
    // Under a header of several rows, pandas names the index in a row that is otherwise empty.
    let index_header = above.len().checked_sub(1).filter(|last| {
        *last > 0 && above[*last].cells.len() >= typical.width && names_time_column(&above[*last])
    });
    let header = named_header.or(index_header).or_else(|| match (options.header, first_data) {
        (Some(_), _) => rows.iter().position(|row| typical.is_full(row)),
        (None, Some(_)) => above.iter().rposition(could_be_header),
        (None, None) => above.iter().position(could_be_header),
    });
    let titles = above.iter().take_while(|row| row.is_comment || is_only_words(row)).count();
    (header, header.map_or(titles, |header| header + 1))
}
