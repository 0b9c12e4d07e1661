//! Rows of text cells, from each format that declarations come in.

use std::io::{self, Cursor};

use calamine::{DataRef, Reader as _, Xlsx};
use serde::de::IgnoredAny;

use super::{DeclareOptions, TITLE_ROWS_MAX, is_header, row::Property};
use crate::{
    Delimiter,
    fault::{Fault, contained, printable, quoted},
    formats::{
        count_lines,
        json_values::{Framing, Members, cell, describe},
        line_end,
        records::{Dialect, Records},
    },
    limits::{COLUMNS_MAX, FEEDS_MAX},
    source::Meter,
};

/// Rows that are not blank, each with its number.
pub(super) type Sheet = Vec<(u64, Vec<String>)>;
/// The members of an object, or those of an array without names.
type Record = (u64, Vec<(Option<String>, String)>);

pub(super) fn delimited(
    text: &[u8],
    delimiter: Option<Delimiter>,
) -> impl Iterator<Item = Result<(u64, Vec<String>), Fault>> {
    let (dialect, stated) = Dialect::of(text, delimiter);
    let mut records = Records::new(&text[stated..], 1, dialect);
    std::iter::from_fn(move || {
        while records.advance() {
            if let Some(flaw) = records.flaw {
                return Some(Err(Fault::new(flaw).at(records.line)));
            } else if !records.is_blank() && !records.is_remark() {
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
) -> Result<impl Iterator<Item = Result<Record, Fault>>, Fault> {
    // An object that only wraps the list, as in {"feeds": [...]}.
    let wrapped = serde_json::from_slice::<Members>(text).ok().and_then(|Members(members)| {
        let is_row = members.iter().any(|(name, _)| {
            name.as_deref()
                .is_none_or(|it| matches!(Property::named(it), Some(Property::Identity(_))))
        });
        let lists: Vec<_> =
            members.iter().map(|(_, value)| value.get()).filter(|it| it.starts_with('[')).collect();
        (!is_row && lists.len() == 1).then(|| lists[0].as_bytes())
    });
    let (list, framing) = wrapped.map_or((text, framing), |list| (list, Framing::Array));
    if framing == Framing::Array {
        // A list that was cut short must not release the feeds that it lost.
        for value in serde_json::Deserializer::from_slice(list).into_iter::<IgnoredAny>() {
            value.map_err(|error| Fault::new(describe(&error)).at(error.line() as u64))?;
        }
    }
    let (opening, line_end) = (framing.opening(list), line_end(text));
    let before = &text[..list.as_ptr().addr() - text.as_ptr().addr() + opening];
    let line = 1 + count_lines(before, line_end);
    Ok(framing.records(&list[opening..], line, line_end).map(|(line, record)| {
        let Members(members) =
            serde_json::from_slice(record).map_err(|it| Fault::new(describe(&it)).at(line))?;
        Ok((
            line,
            members.into_iter().map(|(name, value)| (name, cell(value).into_owned())).collect(),
        ))
    }))
}

/// The sheet that holds declarations, or else the first, so that the error can say what it lacks.
pub(super) fn workbook(
    bytes: Vec<u8>,
    meter: &Meter,
    options: &DeclareOptions,
) -> Result<Sheet, Fault> {
    // The workbook's reader keeps whole parts in memory, so first see that none is a bomb.
    let mut archive = zip::ZipArchive::new(Cursor::new(&bytes)).map_err(not_a_workbook)?;
    for index in 0..archive.len() {
        io::copy(
            &mut meter.expanded(archive.by_index(index).map_err(not_a_workbook)?),
            &mut io::sink(),
        )?;
    }
    contained(|| {
        let mut workbook = Xlsx::new(Cursor::new(&bytes[..])).map_err(not_a_workbook)?;
        let names = workbook.sheet_names();
        let listed = |names: &[String]| names.iter().map(quoted).collect::<Vec<_>>().join(", ");
        if let Some(wanted) = &options.sheet {
            let missing = || {
                Fault::new(format!("there is no sheet {}, only {}", quoted(wanted), listed(&names)))
            };
            let name =
                names.iter().find(|name| name.eq_ignore_ascii_case(wanted)).ok_or_else(missing)?;
            return sheet(&mut workbook, name);
        }
        let (mut chosen, mut holding) = (None, Vec::new());
        for name in names {
            let rows = sheet(&mut workbook, &name)?;
            if rows.iter().take(TITLE_ROWS_MAX).any(|(_, cells)| is_header(cells, options)) {
                holding.push(name);
                chosen = Some(rows);
            } else if !rows.is_empty() {
                chosen.get_or_insert(rows);
            }
        }
        if holding.len() > 1 {
            let cause = format!(
                "several sheets hold declarations ({}); choose one with --sheet",
                listed(&holding)
            );
            return Err(Fault::new(cause));
        }
        Ok(chosen.unwrap_or_default())
    })
}

/// Reads cell by cell, since a dense range would be huge for one stray cell in a far corner.
fn sheet(workbook: &mut Xlsx<Cursor<&[u8]>>, name: &str) -> Result<Sheet, Fault> {
    const CELLS_MAX: usize = 32 * FEEDS_MAX;
    let mut reader = match workbook.worksheet_cells_reader(name) {
        Err(calamine::XlsxError::NotAWorksheet(_)) => return Ok(Sheet::new()),
        reader => reader.map_err(not_a_workbook)?,
    };
    let (mut rows, mut cell_count) = (Sheet::new(), 0);
    while let Some(cell) = reader.next_cell().map_err(not_a_workbook)? {
        let (row, column) = cell.get_position();
        let (row, column, text) = (u64::from(row) + 1, column as usize, text(cell.get_value()));
        if text.trim().is_empty() || column >= COLUMNS_MAX {
            continue;
        } else if rows.last().is_none_or(|(last, _)| *last != row) {
            rows.push((row, Vec::new()));
        }
        let Some((_, cells)) = rows.last_mut() else { continue };
        cell_count += (column + 1).saturating_sub(cells.len());
        if cell_count > CELLS_MAX {
            return Err(Fault::limit("cells in a sheet", cell_count as u64, CELLS_MAX as u64));
        }
        cells.resize(cells.len().max(column + 1), String::new());
        cells[column] = text;
    }
    Ok(rows)
}

fn text(value: &DataRef) -> String {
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

fn not_a_workbook(error: impl ToString) -> Fault {
    Fault::new(format!(
        "it is not an xlsx workbook that can be read: {}",
        printable(&error.to_string())
    ))
}
