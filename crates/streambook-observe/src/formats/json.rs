//! Reads event rows from JSON Lines and JSON arrays. Only the needed values of a record are kept.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use streambook_text::{printable, quoted};

use super::{
    chunks::{Chunks, Format},
    job::FileJob,
    json_paths::PathTree,
    json_sample::Sample,
    json_values::{Framing, Members, cell, describe_error, is_unfinished, without_non_finite},
    line_ends::count_lines,
};
use crate::{
    error::FileError,
    layout::{Layout, is_time_column_name},
    options::values::{Field, RowsPath, json_path_steps},
    scan::sink::RowSink,
    summary::feeds::FeedId,
    time::reader::join_date_and_time,
    warning::{Warning, WarningKind},
};

/// Several rows are sampled, since the first may be acknowledgements that lack an event's fields.
const SAMPLE_ROWS: usize = 8;

/// The slots of a row's values that follow those of the identity fields.
const TIME: usize = Field::Time as usize;
const DATE: usize = TIME + 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Json {
    framing: Framing,
    line_end: u8,
    layout: Layout,
    tree: PathTree,
    time_name: String,
}

impl Json {
    /// Finds the format, and skips to the first record. Returns `None` if there is no whole row.
    pub fn detect(
        chunks: &mut Chunks,
        framing: Framing,
        job: &FileJob,
    ) -> Result<Option<Self>, FileError> {
        let options = job.context.options;
        let line_end = chunks.line_end();
        chunks.skip(framing.prefix_length(chunks.head()));
        if framing.records(chunks.head(), 1, line_end).nth(SAMPLE_ROWS).is_none() {
            chunks.extend_head()?;
        }
        chunks.fill_records(|text| framing.complete_length(text))?;
        if let Some(path) = &options.rows {
            skip_empty_lists(chunks, framing, path)?;
        }

        let head = without_non_finite(chunks.head());
        let records = framing.records(&head, chunks.position().line, line_end);
        let rows: Vec<_> = match &options.rows {
            None => records.take(SAMPLE_ROWS).collect(),
            Some(path) => records
                .filter_map(|(line, record)| listed_rows(record, line, path, line_end).ok())
                .flatten()
                .take(SAMPLE_ROWS)
                .collect(),
        };
        let mut sample = Sample::default();
        let mut header_length = 0;
        for (number, (_, text)) in rows.iter().enumerate() {
            let Ok(Members(members)) = serde_json::from_slice(text) else { continue };
            let names = || members.iter().map(|(name, value)| name.is_none().then(|| cell(value)));
            if number == 0
                && options.rows.is_none()
                && names().flatten().any(|name| is_time_column_name(&name, options))
            {
                sample.header = names().flatten().map(Cow::into_owned).collect();
                header_length = text.as_ptr_range().end.addr() - head.as_ptr().addr();
            } else {
                sample.add(&[], members);
            }
        }
        let Some(&(line, first)) = rows.get(usize::from(header_length > 0)) else {
            return Ok(None);
        };
        if sample.columns.is_empty() {
            match serde_json::from_slice::<Members>(first) {
                Err(_) if rows.len() == 1 && is_unfinished(first) => return Ok(None),
                Err(error) => return Err(FileError::new(describe_error(&error)).at(line)),
                Ok(_) => {}
            }
        }
        sample.add_mapped(options, &rows);
        let layout = resolve_layout(&sample, job).map_err(|error| error.at(line))?;
        chunks.skip(header_length);
        Ok(Some(Self::new(framing, line_end, layout, &sample)))
    }

    fn new(framing: Framing, line_end: u8, layout: Layout, sample: &Sample) -> Self {
        let mut tree = PathTree::default();
        let columns = layout.identity.into_iter().chain([Some(layout.time), layout.date]);
        for (slot, column) in columns.enumerate() {
            if let Some(column) = column {
                tree.insert(&sample.paths[column], slot);
            }
        }
        let name = sample.columns[layout.time].name.as_ref();
        let time_name = name.map_or(format!("item {}", layout.time + 1), quoted);
        Self { framing, line_end, layout, tree, time_name }
    }

    fn parse_row(&self, row: &[u8], line: u64, sink: &mut RowSink) {
        let cells = match self.tree.extract(row) {
            Ok(values) if values[TIME].is_some() => values.map(|value| value.map(cell)),
            Ok(_) => {
                return sink
                    .unreadable_row(line, || format!("the record has no {}", self.time_name));
            }
            Err(error) => return sink.unreadable_row(line, || describe_error(&error)),
        };
        let bytes = |slot: usize| cells[slot].as_deref().unwrap_or_default().as_bytes();
        let time: Cow<[u8]> = match cells[DATE] {
            Some(_) => join_date_and_time(bytes(DATE), bytes(TIME)).into(),
            None => bytes(TIME).into(),
        };
        sink.row(line, [0, 1, 2, 3].map(bytes), sink.context.times.read(&time), &time);
    }
}

impl Format for Json {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn complete_length(&self, text: &[u8]) -> usize {
        self.framing.complete_length(text)
    }

    fn parse(&self, text: &[u8], line: u64, sink: &mut RowSink) {
        for (line, record) in self.framing.records(&without_non_finite(text), line, self.line_end) {
            let Some(path) = &sink.context.options.rows else {
                self.parse_row(record, line, sink);
                continue;
            };
            match listed_rows(record, line, path, self.line_end) {
                Ok(rows) => rows.for_each(|(line, row)| self.parse_row(row, line, sink)),
                Err(cause) => sink.unreadable_row(line, || cause),
            }
        }
    }

    fn is_half_written(&self, tail: &[u8], _: &[FeedId], _: &FileJob) -> bool {
        match self.framing.records(tail, 1, self.line_end).next() {
            Some((_, record)) => is_unfinished(record),
            None => self.framing == Framing::Array && !tail.trim_ascii().ends_with(b"]"),
        }
    }
}

/// Finds the layout. If the records may only wrap the rows, its error or a warning names `--rows`.
fn resolve_layout(sample: &Sample, job: &FileJob) -> Result<Layout, FileError> {
    let options = job.context.options;
    let layout = Layout::resolve(&sample.columns, job.path_identity, options);
    let Some(list) = sample.list_with_times(options).filter(|_| options.rows.is_none()) else {
        return layout;
    };
    let list = printable(list);
    let hint = format!("if the rows are in {list}, pass --rows {list}");
    let mut layout = layout.map_err(|error| error.with_hint(&hint))?;
    if options.column(Field::Time).is_none() {
        let message =
            format!("each record counts as one row; {hint}, and else --column time=SOURCE");
        layout.warnings.push(Warning::new(WarningKind::NestedRows, message));
    }
    Ok(layout)
}

/// Skips to the first record that lists a row, since only a row shows the columns.
fn skip_empty_lists(
    chunks: &mut Chunks,
    framing: Framing,
    path: &RowsPath,
) -> Result<(), FileError> {
    loop {
        let complete = chunks.fill_records(|text| framing.complete_length(text))?;
        let head = without_non_finite(chunks.head());
        let head = if chunks.is_all_read() { &head } else { &head[..complete] };
        let mut first_error = None;
        for (line, record) in framing.records(head, chunks.position().line, chunks.line_end()) {
            match listed_rows(record, line, path, chunks.line_end()).map(|mut rows| rows.next()) {
                Ok(Some(_)) => return Ok(()),
                Err(cause) if !is_unfinished(record) => {
                    first_error.get_or_insert(FileError::new(cause).at(line));
                }
                _ => {}
            }
        }
        if let Some(error) = first_error {
            return Err(error);
        }
        chunks.skip(complete);
        if chunks.is_all_read() {
            return Ok(());
        }
    }
}

/// Returns each row of the list at `path` with its line, given the line that `record` starts on.
fn listed_rows<'a>(
    record: &'a [u8],
    line: u64,
    path: &RowsPath,
    line_end: u8,
) -> Result<impl Iterator<Item = (u64, &'a [u8])> + use<'a>, String> {
    let missing = || format!("the record has no list at --rows {path}");
    let mut value = record;
    for step in json_path_steps(&path.0) {
        if !matches!(value, [b'{' | b'[', ..]) {
            return Err(missing());
        }
        let Members(members) = serde_json::from_slice(value).map_err(|it| describe_error(&it))?;
        let found = members.iter().enumerate().find(|(index, (key, _))| match key {
            Some(key) => key == step,
            None => step.parse() == Ok(*index),
        });
        let (_, (_, member)) = found.ok_or_else(missing)?;
        value = member.get().as_bytes();
    }
    let items = value.strip_prefix(b"[").ok_or_else(missing)?;
    let before = &record[..items.as_ptr().addr() - record.as_ptr().addr()];
    Ok(Framing::Array.records(items, line + count_lines(before, line_end), line_end))
}
