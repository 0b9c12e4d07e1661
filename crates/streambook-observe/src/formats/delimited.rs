//! Reads event rows from CSV, TSV and other delimited text.

use std::{borrow::Cow, ops::Range};

use serde::{Deserialize, Serialize};
use streambook_text::{decode_utf8, quoted};

use super::{
    chunks::{Chunks, Format},
    job::FileJob,
    records::{Dialect, Records, most_common},
    table::Table,
};
use crate::{
    error::FileError,
    layout::Layout,
    scan::{occurrences::Occurrences, sink::RowSink},
    summary::feeds::FeedId,
    time::reader::join_date_and_time,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Delimited {
    dialect: Dialect,
    layout: Layout,
    /// The range of the identity columns, if no other column lies between them.
    identity_span: Option<Range<usize>>,
    /// The number of fields in a typical row.
    width: usize,
    /// Whether the first rows all have a value in their last field.
    is_last_field_filled: bool,
    time_name: Option<Vec<u8>>,
    time_example: Vec<u8>,
}

impl Delimited {
    /// Finds the format, and skips to the data. Returns the format and the titles, or `None` if the
    /// text has no table.
    pub fn detect(
        chunks: &mut Chunks,
        job: &FileJob,
    ) -> Result<Option<(Self, Occurrences)>, FileError> {
        let options = job.context.options;
        let (mut dialect, mut sep_line_bytes) = Dialect::detect(chunks.head(), options.delimiter);
        if !chunks.is_all_read() && !dialect.holds_sample(&chunks.head()[sep_line_bytes..]) {
            chunks.extend_head()?;
            (dialect, sep_line_bytes) = Dialect::detect(chunks.head(), options.delimiter);
        }
        chunks.skip(sep_line_bytes);
        // The loop skips chunks that hold only blank rows.
        let table = loop {
            let complete = chunks.fill_records(|text| dialect.complete_length(text))?;
            let is_all_read = chunks.is_all_read();
            let head = if is_all_read { chunks.head() } else { &chunks.head()[..complete] };
            let table = Table::detect(head, dialect, options)?;
            if is_all_read
                || table.header.is_some()
                || !table.rows.is_empty()
                || table.titles.count > 0
            {
                break table;
            }
            chunks.skip(complete);
        };
        let Some(first) = table.header.as_ref().or(table.example()) else {
            return match &table.titles.first {
                Some((line, text)) => {
                    Err(FileError::new(format!("there is no table here, only {text}")).at(*line))
                }
                None => Ok(None),
            };
        };
        let layout = match Layout::resolve(&table.columns(), job.path_identity, options) {
            Ok(layout) => layout,
            // Without a row, a time column with an unconventional name cannot be recognised.
            Err(_)
                if chunks.is_all_read()
                    && table.rows.is_empty()
                    && job.fixed_key().is_some()
                    && first.cells.len() > 1 =>
            {
                return Ok(None);
            }
            Err(error) => return Err(error.at(first.line)),
        };
        chunks.skip(table.data_start);
        Ok(Some((Self::new(dialect, layout, &table), table.titles)))
    }

    fn new(dialect: Dialect, layout: Layout, table: &Table) -> Self {
        let widths = table.header.iter().chain(&table.rows).map(|row| row.cells.len());
        let time = |cells: &[Vec<u8>]| cells.get(layout.time).cloned();
        // The last sampled row may be half written, so it is left out.
        let earlier = table.rows.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let identity = || layout.identity.into_iter().flatten();
        let span = identity().min().unwrap_or(0)..identity().max().map_or(0, |last| last + 1);
        let is_contiguous = span.clone().all(|it| identity().any(|column| column == it));
        Self {
            dialect,
            identity_span: is_contiguous.then_some(span),
            width: most_common(widths).0,
            is_last_field_filled: !earlier.is_empty()
                && earlier.iter().all(|row| row.cells.last().is_some_and(|it| !it.is_empty())),
            time_name: table.header.as_ref().and_then(|row| time(&row.cells)),
            time_example: table.example().and_then(|row| time(&row.cells)).unwrap_or_default(),
            layout,
        }
    }

    #[inline(always)]
    fn time_cell<'a>(&self, record: &Records<'a>) -> Cow<'a, [u8]> {
        let time = record.cell(self.layout.time);
        match self.layout.date {
            Some(date) => join_date_and_time(&record.cell(date), &time).into(),
            None => time,
        }
    }

    /// Handles a record without a readable time that is blank, a header, a comment or too short.
    /// Returns false for any other record, which is a row with a bad time.
    #[cold]
    fn handle_non_row(&self, record: &Records, sink: &mut RowSink) -> bool {
        if record.is_blank() || self.is_repeated_header(record) {
            return true;
        }
        if record.is_comment() {
            sink.result.skipped_lines.add(record.line, || quoted(record.text()));
            return true;
        }
        if record.width() <= self.layout.time {
            sink.unreadable_row(record.line, || self.describe_width(record));
            return true;
        }
        false
    }

    /// Concatenated files repeat their header. Each may start with a byte order mark, which
    /// decoding removes.
    fn is_repeated_header(&self, record: &Records) -> bool {
        let cell = record.cell(self.layout.time);
        let name = decode_utf8(&cell).map_or(&*cell, str::as_bytes);
        !name.is_empty() && self.time_name.as_deref() == Some(name)
    }

    fn describe_width(&self, record: &Records) -> String {
        format!("the row has {} fields, where {} are usual", record.width(), self.width)
    }
}

impl Format for Delimited {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn complete_length(&self, text: &[u8]) -> usize {
        self.dialect.complete_length(text)
    }

    fn parse(&self, text: &[u8], line: u64, sink: &mut RowSink) {
        let mut record = Records::new(text, line, self.dialect);
        while record.advance() {
            if let Some(error) = record.error {
                sink.result.fail(FileError::new(error).at(record.line));
                return;
            }
            let time_cell = self.time_cell(&record);
            let time = sink.context.times.read(&time_cell);
            if time.is_err() && self.handle_non_row(&record, sink) {
                continue;
            }
            let width = record.width();
            if width != self.width
                && (width < self.width || record.cells().skip(self.width).any(|it| !it.is_empty()))
            {
                sink.result.ragged_rows.add(record.line, || self.describe_width(&record));
            }
            let cells =
                || self.layout.identity.map(|it| it.map(|it| record.cell(it)).unwrap_or_default());
            match &self.identity_span {
                Some(span) => sink.row_with_raw_identity(
                    record.line,
                    record.span(span),
                    cells,
                    time,
                    &time_cell,
                ),
                None => {
                    sink.row(record.line, cells().each_ref().map(AsRef::as_ref), time, &time_cell)
                }
            }
        }
    }

    /// Many finished files lack a final line end, so this looks for a sign that the row is
    /// truncated.
    fn is_half_written(&self, tail: &[u8], feeds: &[FeedId], job: &FileJob) -> bool {
        let mut record = Records::new(tail, 1, self.dialect);
        if !record.advance() || record.is_blank() || record.is_comment() {
            return false;
        }
        if record.error.is_some() {
            // An open quote on an earlier line hides whole rows, which is an error.
            return !tail.contains(&self.dialect.line_end);
        }
        let last = record.width() - 1;
        let cell = record.cell(last);
        if record.width() < self.width || (cell.is_empty() && self.is_last_field_filled) {
            return true;
        }
        if last == self.layout.time {
            // A time in the future is a bad row, which a cached run knows to read again later.
            let time = job.context.times.read(&self.time_cell(&record));
            let is_unreadable = time.is_err_and(|error| error.future_ms().is_none());
            return is_unreadable || is_truncated_time(&cell, &self.time_example);
        }
        let Some(field) = self.layout.identity.iter().position(|column| *column == Some(last))
        else {
            return false;
        };
        // An identity is truncated if it is new, and is the start of one that the file has.
        let known = job.context.feeds.values(feeds, field);
        let is_prefix = known.iter().any(|value| value.as_bytes().starts_with(&cell));
        let is_known = known.iter().any(|value| value.as_bytes() == &*cell);
        is_prefix && !is_known
    }
}

/// Returns whether a readable time is only the start of one that is written like `example`.
fn is_truncated_time(time: &[u8], example: &[u8]) -> bool {
    // The shape of a time is its text without the fraction of a second, with every digit as 0.
    let shape = |time: &[u8]| -> Vec<u8> {
        let point = time.iter().rposition(|byte| *byte == b'.').filter(|point| *point >= 9);
        let (start, rest) = time.split_at(point.unwrap_or(time.len()));
        let rest = rest.iter().skip(1).skip_while(|byte| byte.is_ascii_digit());
        start
            .iter()
            .chain(rest)
            .map(|byte| if byte.is_ascii_digit() { b'0' } else { *byte })
            .collect()
    };
    let time = shape(time);
    let example = shape(example);
    time.len() < example.len() && example.starts_with(&time)
}
