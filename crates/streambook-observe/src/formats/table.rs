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

/// The indexes of the header and of the first row of data.
fn locate(rows: &[Row], options: &ObserveOptions) -> (Option<usize>, usize) {
    let (width, _) = commonest(rows.iter().filter(|row| !row.is_remark).map(|row| row.cells.len()));
    let (filled, _) = commonest(rows.iter().filter(|row| !row.is_remark).map(Row::filled));
    let is_full =
        |row: &Row| !row.is_remark && row.cells.len() >= width && 2 * row.filled() > filled;
    if options.header == Some(Header::Absent) {
        return (None, 0);
    }
    let is_named = |row: &Row| {
        2 * row.filled() > filled
            && !row.has_time()
            && row.cells.iter().any(|cell| names_time(&String::from_utf8_lossy(cell), options))
    };
    // A row with a number in it may be damaged data, and must not pass for a title.
    let first_data =
        rows.iter().position(|row| is_full(row) && (row.has_time() || row.has_number()));
    let above = &rows[..first_data.unwrap_or(rows.len())];
    let header = match options.header {
        Some(_) => above.iter().position(is_named).or_else(|| rows.iter().position(is_full)),
        // An export's details, such as `Exported,2024-03-15`, can be as wide as a narrow table.
        None => (rows.iter().position(is_named))
            .filter(|index| {
                rows[..*index].iter().all(|row| {
                    !is_full(row)
                        || TimeReader::glance(&row.cells[0]).is_none()
                            && (width <= 2 || !row.has_time())
                })
            })
            .or_else(|| {
                let mut wordy = (0..above.len())
                    .filter(|it| !above[*it].is_remark && 2 * above[*it].filled() > filled);
                if first_data.is_some() { wordy.next_back() } else { wordy.next() }
            }),
    };
    let is_title =
        |row: &Row| row.is_remark || row.cells.len() == 1 || !(row.has_time() || row.has_number());
    (
        header,
        header.map_or_else(|| above.iter().take_while(|row| is_title(row)).count(), |it| it + 1),
    )
}
