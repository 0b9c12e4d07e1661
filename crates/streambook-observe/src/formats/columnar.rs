//! What the readers of Parquet and Feather share: typed cells, and how they become rows.

use std::io::{self, Write};

use streambook_text::normalize_name;

use super::job::FileJob;
use crate::{
    error::FileError,
    layout::{Layout, SourceColumn},
    limits::{EXPANSION_FREE_ROWS, EXPANSION_MAX},
    scan::sink::RowSink,
    time::reader::{ParsedTime, TimeError, TimeReader, join_date_and_time},
};

/// This many rows are turned into cells at once.
pub(super) const BATCH_ROWS: usize = 8192;
/// A column's first value is looked for in this many rows.
const SAMPLE_ROWS_MAX: usize = 1 << 20;

/// Refuses a file that would take long to read for its size. Regular rows take almost no room.
pub(super) fn check_rows(file_bytes: u64, rows: u64) -> Result<(), FileError> {
    let limit = file_bytes.saturating_mul(EXPANSION_MAX).max(EXPANSION_FREE_ROWS);
    if rows <= limit {
        return Ok(());
    }
    Err(FileError::limit(&format!("rows, over {EXPANSION_MAX} for each byte"), rows, limit))
}

/// Finds the layout. `sample` takes columns and a number of rows. For each column, it returns the
/// first value in those rows that is not null, as text.
pub(super) fn resolve_layout(
    names: impl Iterator<Item = String>,
    job: &FileJob,
    sample: impl Fn(&[usize], usize) -> Result<Vec<Option<Vec<u8>>>, FileError>,
) -> Result<Layout, FileError> {
    let resolve = |columns: &[_]| Layout::resolve(columns, job.path_identity, job.context.options);
    let mut columns: Vec<_> =
        names.map(|name| SourceColumn { name: Some(name), sample: Vec::new() }).collect();
    let is_named_date =
        |it: &SourceColumn| it.name.as_deref().is_some_and(|name| normalize_name(name) == "date");
    // Every column is sampled only if the names alone do not determine the layout.
    let needed = match resolve(&columns) {
        Ok(layout) if !columns.iter().any(is_named_date) => layout.columns(),
        _ => (0..columns.len()).collect(),
    };
    let mut resolve_within = |rows| -> Result<_, FileError> {
        for (index, value) in needed.iter().zip(sample(&needed, rows)?) {
            columns[*index].sample = value.unwrap_or_default();
        }
        resolve(&columns)
    };
    // The first row is tried alone, so that a column that is seldom set is not taken for the time.
    resolve_within(1).or_else(|_| resolve_within(SAMPLE_ROWS_MAX))
}

/// Adds a batch of rows, the first of which has the number `first_row`. `cells` returns the batch's
/// cells in one of the layout's columns, all of which have the same length.
pub(super) fn add_rows<'a, T: AsRef<[u8]> + 'a>(
    cells: impl Fn(usize) -> &'a [Cell<T>],
    first_row: u64,
    layout: &Layout,
    sink: &mut RowSink,
) {
    let times = &sink.context.times;
    let identity = layout.identity.map(|column| column.map(&cells));
    let dates = layout.date.map(&cells);
    let mut scratch: [Vec<u8>; 6] = Default::default();
    let [time_scratch, date_scratch, identity_scratch @ ..] = &mut scratch;
    for (index, cell) in cells(layout.time).iter().enumerate() {
        let row = first_row.saturating_add(index as u64);
        let mut texts = [&[][..]; 4];
        for ((text, cells), scratch) in texts.iter_mut().zip(identity).zip(&mut *identity_scratch) {
            *text = cells.map_or(&[], |cells| cells[index].text(scratch));
        }
        if let Some(dates) = dates {
            let text = join_date_and_time(dates[index].text(date_scratch), cell.text(time_scratch));
            sink.row(row, texts, times.read(&text), &text);
            continue;
        }
        match cell.time(times, time_scratch) {
            // Spelling a time costs more than reading it, and only a message needs the spelling.
            time @ Ok(ParsedTime::Instant(_) | ParsedTime::Numeric(..)) => {
                sink.row(row, texts, time, &[])
            }
            time => sink.row(row, texts, time, cell.text(time_scratch)),
        }
    }
}

/// One value of a column. `T` holds the bytes of a text.
#[derive(Clone)]
pub(super) enum Cell<T> {
    Null,
    Text(T),
    Integer(i64),
    Float(f64),
    /// A 32-bit float, which holds a time only to about two minutes.
    ShortFloat(f32),
    Decimal {
        unscaled: i128,
        scale: i32,
    },
    Uuid(u128),
    Time {
        ms: i64,
        is_utc: bool,
    },
    Date {
        days: i64,
    },
    TimeOfDay {
        ms: i64,
    },
}

impl<T: AsRef<[u8]>> Cell<T> {
    pub fn integer(number: impl Into<i128>) -> Self {
        let unscaled = number.into();
        i64::try_from(unscaled).map_or(Self::Decimal { unscaled, scale: 0 }, Self::Integer)
    }

    /// Returns the text of the first of `cells` that is not null.
    pub fn first_text(cells: &[Self]) -> Option<Vec<u8>> {
        let cell = cells.iter().find(|cell| !matches!(cell, Self::Null))?;
        Some(cell.text(&mut Vec::new()).to_vec())
    }

    /// Returns the value as a CSV file would have it. `scratch` holds the text if it must be
    /// formatted.
    fn text<'a>(&'a self, scratch: &'a mut Vec<u8>) -> &'a [u8] {
        scratch.clear();
        // Writing to a vector cannot fail.
        let _ = match *self {
            Self::Null => Ok(()),
            Self::Text(ref text) => return text.as_ref().trim_ascii(),
            Self::Integer(number) => write!(scratch, "{number}"),
            Self::Float(number) => write!(scratch, "{number}"),
            Self::ShortFloat(number) => write!(scratch, "{}", f64::from(number)),
            Self::Uuid(bits) => write!(scratch, "{}", uuid::Uuid::from_u128(bits)),
            Self::Decimal { unscaled, scale } => {
                let scale = scale.clamp(0, 80) as usize;
                let width = scale + 1;
                let digits = format!("{unscaled:0width$}");
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                write!(scratch, "{whole}{}{fraction}", if scale > 0 { "." } else { "" })
            }
            Self::Time { ms, is_utc: true } => write_time(scratch, ms, "%FT%T%.fZ"),
            Self::Time { ms, is_utc: false } => write_time(scratch, ms, "%FT%T%.f"),
            Self::Date { days } => write_time(scratch, days.saturating_mul(86_400_000), "%F"),
            Self::TimeOfDay { ms } => write_time(scratch, ms, "%T%.f"),
        };
        scratch
    }

    fn time(&self, times: &TimeReader, scratch: &mut Vec<u8>) -> Result<ParsedTime, TimeError> {
        match *self {
            Self::Time { ms, is_utc } => times.read_typed(ms, is_utc),
            Self::Date { days } => times.read_typed(days.saturating_mul(86_400_000), false),
            Self::Integer(number) => {
                times.read_integer(number).map_or_else(|| times.read(self.text(scratch)), Ok)
            }
            Self::ShortFloat(_) => times.read_rounded(self.text(scratch)),
            _ => times.read(self.text(scratch)),
        }
    }
}

fn write_time(to: &mut Vec<u8>, ms: i64, format: &str) -> io::Result<()> {
    match jiff::Timestamp::from_millisecond(ms) {
        Ok(time) => write!(to, "{}", time.strftime(format)),
        Err(_) => write!(to, "{ms} ms"),
    }
}
