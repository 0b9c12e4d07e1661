//! Reads rows of text cells from each format that declarations come in.

use std::io::{self, Cursor};

use calamine::{DataRef, Reader as _, Xlsx};
use serde::de::IgnoredAny;
use streambook_text::{printable, quoted};

use super::{
    header::{TITLE_ROWS_MAX, is_header},
    options::DeclareOptions,
    property::Property,
};
use crate::{
    error::{FileError, catch_decoder_panic},
    formats::{
        json_values::{Framing, Members, cell, describe_error},
        line_ends::{count_lines, detect_line_end},
        records::{Dialect, Records},
    },
    limits::{COLUMNS_MAX, FEEDS_MAX},
    meter::ByteMeter,
    options::values::Delimiter,
};

/// Rows that are not blank, each with its number.
pub(super) type Sheet = Vec<(u64, Vec<String>)>;
/// A JSON record's line and its members. The items of an array have no names.
type Record = (u64, Vec<(Option<String>, String)>);

pub(super) fn delimited(
    text: &[u8],
    delimiter: Option<Delimiter>,
) -> impl Iterator<Item = Result<(u64, Vec<String>), FileError>> {
    let (dialect, sep_line_bytes) = Dialect::detect(text, delimiter);
    let mut records = Records::new(&text[sep_line_bytes..], 1, dialect);
    std::iter::from_fn(move || {
        while records.advance() {
            if let Some(error) = records.error {
                return Some(Err(FileError::new(error).at(records.line)));
            }
            if !records.is_blank() && !records.is_comment() {
                let cells = records.cells().map(|cell| String::from_utf8_lossy(&cell).into_owned());
                return Some(Ok((records.line, cells.collect())));
            }
        }
        None
    })
}

pub(super) fn json(
    text: &[u8],
    framing: Framing,
) -> Result<impl Iterator<Item = Result<Record, FileError>>, FileError> {
    let (list, framing) = match wrapped_list(text) {
        Some(list) => (list, Framing::Array),
        None => (text, framing),
    };
    if framing == Framing::Array {
        // A truncated list is refused, or a sync would release the feeds that it lost.
        for value in serde_json::Deserializer::from_slice(list).into_iter::<IgnoredAny>() {
            value
                .map_err(|error| FileError::new(describe_error(&error)).at(error.line() as u64))?;
        }
    }
    let prefix_length = framing.prefix_length(list);
    let line_end = detect_line_end(text);
    let before = &text[..list.as_ptr().addr() - text.as_ptr().addr() + prefix_length];
    let line = 1 + count_lines(before, line_end);
    Ok(framing.records(&list[prefix_length..], line, line_end).map(|(line, record)| {
        let Members(members) = serde_json::from_slice(record)
            .map_err(|it| FileError::new(describe_error(&it)).at(line))?;
        Ok((
            line,
            members.into_iter().map(|(name, value)| (name, cell(value).into_owned())).collect(),
        ))
    }))
}

/// Returns the list inside an object that only wraps it, as in `{"feeds": [...]}`.
fn wrapped_list(text: &[u8]) -> Option<&[u8]> {
    let Members(members) = serde_json::from_slice(text).ok()?;
    let mut lists = Vec::new();
    for (name, value) in members {
        // An array is not a wrapper, and an object with an identity field is itself a declaration.
        let name = name?;
        if let Some(Property::Identity(_)) = Property::named(&name) {
            return None;
        }
        if value.get().starts_with('[') {
            lists.push(value.get().as_bytes());
        }
    }
    if let [list] = lists[..] { Some(list) } else { None }
}

/// Returns the sheet that holds declarations. If none does, it returns the first that has rows, so
/// that the error can say what that sheet lacks.
pub(super) fn workbook(
    bytes: Vec<u8>,
    meter: &ByteMeter,
    options: &DeclareOptions,
) -> Result<Sheet, FileError> {
    // `calamine` keeps whole parts in memory, so each is first checked against the expansion limit.
    let mut archive = zip::ZipArchive::new(Cursor::new(&bytes)).map_err(not_a_workbook)?;
    for index in 0..archive.len() {
        io::copy(
            &mut meter.expanded(archive.by_index(index).map_err(not_a_workbook)?),
            &mut io::sink(),
        )?;
    }
    catch_decoder_panic(|| {
        let mut workbook = Xlsx::new(Cursor::new(&bytes[..])).map_err(not_a_workbook)?;
        let names = workbook.sheet_names();
        let listed = |names: &[String]| names.iter().map(quoted).collect::<Vec<_>>().join(", ");
        if let Some(wanted) = &options.sheet {
            let missing = || {
                FileError::new(format!(
                    "there is no sheet {}, only {}",
                    quoted(wanted),
                    listed(&names)
                ))
            };
            let name =
                names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).ok_or_else(missing)?;
            return sheet(&mut workbook, name);
        }
        let mut chosen = None;
        let mut with_header = Vec::new();
        for name in names {
            let rows = sheet(&mut workbook, &name)?;
            if rows.iter().take(TITLE_ROWS_MAX).any(|(_, cells)| is_header(cells, options)) {
                with_header.push(name);
                chosen = Some(rows);
            } else if !rows.is_empty() {
                chosen.get_or_insert(rows);
            }
        }
        if with_header.len() > 1 {
            let cause = format!(
                "several sheets hold declarations ({}); choose one with --sheet",
                listed(&with_header)
            );
            return Err(FileError::new(cause));
        }
        Ok(chosen.unwrap_or_default())
    })
}

/// Reads a sheet cell by cell, since one stray cell in a far corner would make a dense range huge.
fn sheet(workbook: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> Result<Sheet, FileError> {
    const CELLS_MAX: usize = 32 * FEEDS_MAX;
    let mut reader = match workbook.worksheet_cells_reader(name) {
        Err(calamine::XlsxError::NotAWorksheet(_)) => return Ok(Sheet::new()),
        reader => reader.map_err(not_a_workbook)?,
    };
    let mut rows = Sheet::new();
    let mut cell_count = 0;
    while let Some(cell) = reader.next_cell().map_err(not_a_workbook)? {
        let (row, column) = cell.get_position();
        let row = u64::from(row) + 1;
        let column = column as usize;
        let text = cell_text(cell.get_value());
        if text.trim().is_empty() || column >= COLUMNS_MAX {
            continue;
        }
        if rows.last().is_none_or(|(last, _)| *last != row) {
            rows.push((row, Vec::new()));
        }
        let Some((_, cells)) = rows.last_mut() else { continue };
        cell_count += (column + 1).saturating_sub(cells.len());
        if cell_count > CELLS_MAX {
            return Err(FileError::limit("cells in a sheet", cell_count as u64, CELLS_MAX as u64));
        }
        cells.resize(cells.len().max(column + 1), String::new());
        cells[column] = text;
    }
    Ok(rows)
}

fn cell_text(value: &DataRef) -> String {
    match value {
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            format!("{}ms", (time.as_f64() * 86_400_000.0).round())
        }
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, ms) = time.to_ymd_hms_milli();
            format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{ms:03}")
        }
        other => calamine::Data::from(other.clone()).to_string(),
    }
}

fn not_a_workbook(error: impl ToString) -> FileError {
    FileError::new(format!(
        "it is not an xlsx workbook that can be read: {}",
        printable(&error.to_string())
    ))
}
