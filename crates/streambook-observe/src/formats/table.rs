//! Finds where the titles and the header of a delimited file end, and its data begins.

use super::records::{Dialect, Records, SAMPLE_RECORDS, commonest};
use crate::{
    Header, ObserveOptions,
    fault::{Fault, Occurrences, quoted},
    layout::{Offered, names_time},
    time::{Number, TimeReader},
};

/// One of the first records that are not blank.
pub(super) struct Row {
    pub line: u64,
    pub cells: Vec<Vec<u8>>,
    start: usize,
    end: usize,
    is_remark: bool,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn has_time(&self) -> bool {
        self.cells.iter().any(|cell| TimeReader::glance(cell).is_some())
    }

    fn has_number(&self) -> bool {
        self.cells.iter().any(|cell| Number::parse(cell).is_some())
    }
}

pub(super) struct Table {
    pub header: Option<Row>,
    /// The first rows of data.
    pub rows: Vec<Row>,
    pub titles: Occurrences,
    /// Where the data starts in the text.
    pub data_start: usize,
}

impl Table {
    pub fn of(head: &[u8], dialect: Dialect, options: &ObserveOptions) -> Result<Self, Fault> {
        let mut rows = sample(head, dialect)?;
        let (header, first_data) = locate(&rows, options);
        let data = rows.split_off(first_data);
        let data_start = rows.last().map_or(0, |row| row.end);
        let header = header.map(|index| rows.remove(index));
        let mut titles = Occurrences::default();
        for title in rows {
            titles.add(title.line, || quoted(&head[title.start..title.end]));
        }
        let rows = data.into_iter().filter(|row| !row.is_remark).collect();
        Ok(Self { header, rows, titles, data_start })
    }

    /// The row that shows what data looks like.
    pub fn example(&self) -> Option<&Row> {
        self.rows.iter().find(|row| row.has_time()).or(self.rows.first())
    }

    pub fn columns(&self) -> Vec<Offered> {
        let (header, example) = (self.header.as_ref(), self.example());
        let width = header.into_iter().chain(example).map(|row| row.cells.len()).max();
        let cell = |row: Option<&Row>, index: usize| row?.cells.get(index).cloned();
        let column = |index| Offered {
            name: cell(header, index).map(|name| String::from_utf8_lossy(&name).into_owned()),
            sample: cell(example, index).unwrap_or_default(),
        };
        (0..width.unwrap_or(0)).map(column).collect()
    }
}

fn sample(head: &[u8], dialect: Dialect) -> Result<Vec<Row>, Fault> {
    let mut records = Records::new(head, 1, dialect);
    let (mut rows, mut wanted) = (Vec::new(), SAMPLE_RECORDS);
    while rows.len() < wanted && records.advance() {
        match records.flaw {
            Some(flaw) if rows.is_empty() => return Err(Fault::new(flaw).at(records.line)),
            Some(_) => break,
            None if records.is_blank() => continue,
            None => {}
        }
        let (start, is_remark) = (records.start(), records.is_remark());
        let cells = records.cells().map(Into::into).collect();
        rows.push(Row {
            line: records.line,
            cells,
            start,
            end: start + records.text().len(),
            is_remark,
        });
        wanted += usize::from(is_remark);
    }
    Ok(rows)
}

/// What most rows look like.
struct Usual {
    width: usize,
    filled: usize,
}

impl Usual {
    fn of(rows: &[Row]) -> Self {
        let commonest =
            |size: fn(&Row) -> usize| commonest(rows.iter().filter(|it| !it.is_remark).map(size)).0;
        Self { width: commonest(|row| row.cells.len()), filled: commonest(Row::filled) }
    }

    /// A spreadsheet pads its titles with empty cells, so it is the others that count.
    fn is_well_filled(&self, row: &Row) -> bool {
        2 * row.filled() > self.filled
    }

    fn is_full(&self, row: &Row) -> bool {
        !row.is_remark && row.cells.len() >= self.width && self.is_well_filled(row)
    }

    /// `Exported,2024-03-15` above a table of two columns is as wide as a row, but is none.
    fn is_surely_data(&self, row: &Row) -> bool {
        let starts_with_time = TimeReader::glance(&row.cells[0]).is_some();
        self.is_full(row) && (starts_with_time || (self.width > 2 && row.has_time()))
    }
}

/// The indexes of the header and of the first row of data.
fn locate(rows: &[Row], options: &ObserveOptions) -> (Option<usize>, usize) {
    if options.header == Some(Header::Absent) {
        return (None, 0);
    }
    let usual = Usual::of(rows);
    let names_time = |cell: &Vec<u8>| names_time(&String::from_utf8_lossy(cell), options);
    let is_named = |row: &Row| {
        usual.is_well_filled(row) && !row.has_time() && row.cells.iter().any(names_time)
    };
    let named = rows.iter().take_while(|row| !usual.is_surely_data(row)).position(is_named);
    // A row with a number in it may be damaged data, and must not pass for a header or a title.
    let is_words = |row: &Row| !row.has_time() && !row.has_number();
    let first_data = rows.iter().position(|row| usual.is_full(row) && !is_words(row));
    let above = &rows[..first_data.unwrap_or(rows.len())];
    let is_heading = |row: &Row| !row.is_remark && usual.is_well_filled(row) && is_words(row);
    let header = named.or_else(|| match (options.header, first_data) {
        (Some(_), _) => rows.iter().position(|row| usual.is_full(row)),
        (None, Some(_)) => above.iter().rposition(is_heading),
        (None, None) => above.iter().position(is_heading),
    });
    let titles = above.iter().take_while(|row| row.is_remark || is_words(row)).count();
    (header, header.map_or(titles, |header| header + 1))
}
