//! Event rows from CSV, TSV and their kin.

use std::{borrow::Cow, ops::Range};

use super::{
    chunks::{Chunks, Format},
    records::{Dialect, Records, commonest},
    table::Table,
};
use crate::{
    fault::{Fault, quoted},
    file::Job,
    layout::Layout,
    summary::{FeedId, Sink, Tally},
};

pub(super) fn read(mut chunks: Chunks, job: &Job) -> Result<Tally, Fault> {
    let options = job.context.options;
    let (dialect, stated) = Dialect::of(chunks.head(), options.delimiter);
    chunks.skip(stated);
    let (table, is_all) = loop {
        let whole = chunks.fill_records(|text| dialect.whole_records(text))?;
        let is_all = chunks.is_all_read();
        let head = if is_all { chunks.head() } else { &chunks.head()[..whole] };
        let table = Table::of(head, dialect, options)?;
        if is_all || table.header.is_some() || !table.rows.is_empty() || table.titles.count > 0 {
            break (table, is_all);
        }
        chunks.skip(whole);
    };
    let Some(first) = table.header.as_ref().or(table.example()) else {
        return match &table.titles.first {
            Some((line, text)) => {
                Err(Fault::new(format!("there is no table here, only {text}")).at(*line))
            }
            None => Ok(chunks.without_rows(false)),
        };
    };
    let layout = match Layout::resolve(&table.columns(), job.from_path, options) {
        Ok(layout) => layout,
        // Without a row, a time column with an unconventional name cannot be told.
        Err(_)
            if is_all
                && table.rows.is_empty()
                && job.whole_key().is_some()
                && first.cells.len() > 1 =>
        {
            return Ok(chunks.without_rows(false));
        }
        Err(fault) => return Err(fault.at(first.line)),
    };
    let format = Delimited::new(dialect, layout, &table);
    chunks.skip(table.data_start);
    let mut tally = chunks.read(&format, job);
    tally.not_data.merge(table.titles);
    Ok(tally)
}

struct Delimited {
    dialect: Dialect,
    layout: Layout,
    /// The identity columns, if no other lies between them.
    identity_span: Option<Range<usize>>,
    /// Fields in an ordinary row.
    width: usize,
    /// Whether the first rows all have a value in their last field.
    ends_filled: bool,
    time_name: Option<Vec<u8>>,
    time_example: Vec<u8>,
}

impl Delimited {
    fn new(dialect: Dialect, layout: Layout, table: &Table) -> Self {
        let widths = table.header.iter().chain(&table.rows).map(|row| row.cells.len());
        let time = |cells: &[Vec<u8>]| cells.get(layout.time).cloned();
        let earlier = table.rows.split_last().map_or(&[][..], |(_, earlier)| earlier);
        let identity = || layout.identity.into_iter().flatten();
        let span = identity().min().unwrap_or(0)..identity().max().map_or(0, |last| last + 1);
        Self {
            dialect,
            identity_span: span
                .clone()
                .all(|it| identity().any(|column| column == it))
                .then_some(span),
            width: commonest(widths).0,
            ends_filled: !earlier.is_empty()
                && earlier.iter().all(|row| row.cells.last().is_some_and(|it| !it.is_empty())),
            time_name: table.header.as_ref().and_then(|row| time(&row.cells)),
            time_example: table.example().and_then(|row| time(&row.cells)).unwrap_or_default(),
            layout,
        }
    }

    #[inline]
    fn time_cell<'a>(&self, record: &Records<'a>) -> Cow<'a, [u8]> {
        let time = record.cell(self.layout.time);
        match self.layout.date {
            Some(date) => [record.cell(date), time].join(&b' ').into(),
            None => time,
        }
    }

    /// Deals with a record that has no time, if it is not meant to be a row.
    #[cold]
    fn passes_over(&self, record: &Records, sink: &mut Sink) -> bool {
        let cell = record.cell(self.layout.time);
        // Files that were joined repeat their header.
        let name = cell.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&cell);
        if record.is_blank()
            || self.time_name.as_deref().is_some_and(|it| !it.is_empty() && it == name)
        {
            return true;
        } else if record.is_remark() {
            sink.tally.not_data.add(record.line, || quoted(record.text()));
            return true;
        } else if record.width() <= self.layout.time {
            sink.unreadable_row(record.line, || self.describe_width(record));
            return true;
        }
        false
    }

    fn describe_width(&self, record: &Records) -> String {
        format!("the row has {} fields, where {} are usual", record.width(), self.width)
    }
}

impl Format for Delimited {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn whole_records(&self, text: &[u8]) -> usize {
        self.dialect.whole_records(text)
    }

    fn parse(&self, text: &[u8], line: u64, sink: &mut Sink) {
        let mut record = Records::new(text, line, self.dialect);
        while record.advance() {
            if let Some(flaw) = record.flaw {
                return sink.tally.fail(Fault::new(flaw).at(record.line));
            }
            let time_cell = self.time_cell(&record);
            let time = sink.context.times.read(&time_cell);
            if time.is_err() && self.passes_over(&record, sink) {
                continue;
            }
            let width = record.width();
            if width != self.width
                && (width < self.width || record.cells().skip(self.width).any(|it| !it.is_empty()))
            {
                sink.tally.ragged.add(record.line, || self.describe_width(&record));
            }
            let cells =
                || self.layout.identity.map(|it| it.map(|it| record.cell(it)).unwrap_or_default());
            match &self.identity_span {
                Some(span) => {
                    sink.spelled_row(record.line, record.span(span), cells, time, &time_cell)
                }
                None => {
                    sink.row(record.line, cells().each_ref().map(AsRef::as_ref), time, &time_cell)
                }
            }
        }
    }

    /// Many finished files lack a last line end, so this looks for a sign that the row is cut.
    fn is_half_written(&self, tail: &[u8], feeds: &[FeedId], job: &Job) -> bool {
        let mut record = Records::new(tail, 1, self.dialect);
        if !record.advance() || record.is_blank() || record.is_remark() {
            return false;
        } else if record.flaw.is_some() {
            // An open quote on an earlier line hides whole rows, which is an error.
            return !tail.contains(&self.dialect.line_end);
        }
        let last = record.width() - 1;
        let cell = record.cell(last);
        if record.width() < self.width || (cell.is_empty() && self.ends_filled) {
            return true;
        } else if last == self.layout.time {
            let is_unreadable = job.context.times.read(&self.time_cell(&record)).is_err();
            return is_unreadable || is_cut_short(&cell, &self.time_example);
        }
        self.layout.identity.iter().position(|column| *column == Some(last)).is_some_and(|field| {
            let known = job.context.feeds.values(feeds, field);
            let known = || known.iter().map(String::as_bytes);
            known().any(|it| it.starts_with(&cell)) && known().all(|it| it != &*cell)
        })
    }
}

/// Whether a time that can be read is still only the start of one spelled like `example`.
fn is_cut_short(time: &[u8], example: &[u8]) -> bool {
    let without_fraction = |time: &[u8]| -> Vec<u8> {
        let point = time.iter().rposition(|byte| *byte == b'.').filter(|point| *point >= 9);
        let (whole, rest) = time.split_at(point.unwrap_or(time.len()));
        let rest = rest.iter().skip(1).skip_while(|byte| byte.is_ascii_digit());
        whole
            .iter()
            .chain(rest)
            .map(|byte| if byte.is_ascii_digit() { b'0' } else { *byte })
            .collect()
    };
    let (time, example) = (without_fraction(time), without_fraction(example));
    time.len() < example.len() && example.starts_with(&time)
}
