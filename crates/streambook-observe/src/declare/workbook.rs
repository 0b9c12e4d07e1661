//! Reads the sheet of an xlsx workbook that holds declarations.

use std::io::{self, Cursor};

use calamine::{DataRef, Reader as _, Style, Xlsx, XlsxError};
use streambook_text::{printable, quoted};

use super::{
    flaws::{Flaw, FlawedCell},
    header::{TITLE_ROWS_MAX, is_header},
    options::DeclareOptions,
    sheets::Sheet,
};
use crate::{
    error::{FileError, catch_decoder_panic},
    limits::{COLUMNS_MAX, FEEDS_MAX},
    meter::ByteMeter,
};

const CELLS_MAX: usize = 32 * FEEDS_MAX;
/// A number is padded to at most this width, so that one format cannot make every cell huge.
const DIGITS_MAX: usize = 32;

type Workbook<'a> = Xlsx<Cursor<&'a [u8]>>;

/// The text of a sheet, and the cells whose text cannot be trusted.
#[derive(Default)]
pub(super) struct Worksheet {
    pub rows: Sheet,
    pub flawed: Vec<FlawedCell>,
}

impl Worksheet {
    /// Returns the number and the cells of the header row.
    pub fn header(&self, options: &DeclareOptions) -> Option<&(u64, Vec<String>)> {
        self.rows.iter().take(TITLE_ROWS_MAX + 1).find(|(_, cells)| is_header(cells, options))
    }
}

/// Returns the sheet that holds declarations. If none does, it returns the first that has rows, so
/// that the error can say what that sheet lacks.
pub(super) fn read(
    bytes: Vec<u8>,
    meter: &ByteMeter,
    options: &DeclareOptions,
) -> Result<Worksheet, FileError> {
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
            let sheet = sheet(&mut workbook, &name)?;
            if sheet.header(options).is_some() {
                with_header.push(name);
                chosen = Some(sheet);
            } else if !sheet.rows.is_empty() {
                chosen.get_or_insert(sheet);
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
fn sheet(workbook: &mut Workbook<'_>, name: &str) -> Result<Worksheet, FileError> {
    let mut flawed = match cells_without_value(workbook, name) {
        Err(XlsxError::NotAWorksheet(_)) => return Ok(Worksheet::default()),
        cells => cells.map_err(not_a_workbook)?,
    };
    check_cell_count(flawed.len())?;
    let mut reader = workbook.worksheet_cells_reader(name).map_err(not_a_workbook)?;
    let mut rows = Sheet::new();
    let mut cell_count = 0;
    while let Some((cell, style)) = reader.next_cell_with_style_id().map_err(not_a_workbook)? {
        let (row, column) = cell.get_position();
        let row = u64::from(row) + 1;
        let column = column as usize;
        let format = reader.styles().get(style).and_then(number_format);
        let text = cell_text(cell.get_value(), format);
        if text.trim().is_empty() || column >= COLUMNS_MAX {
            continue;
        }
        if is_shown_differently(cell.get_value(), format) {
            flawed.push(FlawedCell::new(cell.get_position(), Flaw::Formatted));
        }
        if rows.last().is_none_or(|(last, _)| *last != row) {
            rows.push((row, Vec::new()));
        }
        let Some((_, cells)) = rows.last_mut() else { continue };
        cell_count += (column + 1).saturating_sub(cells.len()).max(1);
        check_cell_count(cell_count)?;
        cells.resize(cells.len().max(column + 1), String::new());
        cells[column] = text;
    }
    Ok(Worksheet { rows, flawed })
}

fn check_cell_count(count: usize) -> Result<(), FileError> {
    if count > CELLS_MAX {
        return Err(FileError::limit("cells in a sheet", count as u64, CELLS_MAX as u64));
    }
    Ok(())
}

/// Finds the errors, and the formulas whose results were not saved. This is a pass of its own,
/// because `calamine` gives a cell with either its formula or its style.
fn cells_without_value(
    workbook: &mut Workbook<'_>,
    name: &str,
) -> Result<Vec<FlawedCell>, XlsxError> {
    let mut reader = workbook.worksheet_cells_reader(name)?;
    let mut cells = Vec::new();
    while let Some(cell) = reader.next_cell_with_formula_metadata()? {
        let flaw = match (cell.value, cell.formula) {
            (DataRef::Error(error), _) => Flaw::Error(error),
            (DataRef::Empty, Some(_)) => Flaw::Uncalculated,
            _ => continue,
        };
        cells.push(FlawedCell::new(cell.pos, flaw));
        if cells.len() > CELLS_MAX {
            break;
        }
    }
    Ok(cells)
}

/// Returns the format of a style's numbers, unless it shows them as they are.
fn number_format(style: &Style) -> Option<&str> {
    let code = style.number_format.as_ref()?.format_code.as_str();
    (code != "@" && !code.eq_ignore_ascii_case("general")).then_some(code)
}

/// Returns a whole number with the leading zeros that a format such as `00000` shows.
fn zero_padded(value: &DataRef, format: Option<&str>) -> Option<String> {
    let width = format.filter(|it| it.bytes().all(|byte| byte == b'0'))?.len();
    match value {
        DataRef::Float(number)
            if number.fract() == 0.0 && *number >= 0.0 && width <= DIGITS_MAX =>
        {
            Some(format!("{number:0width$}"))
        }
        _ => None,
    }
}

/// Returns whether a spreadsheet may show other text than [`cell_text`] gives.
fn is_shown_differently(value: &DataRef, format: Option<&str>) -> bool {
    match value {
        DataRef::Float(_) => format.is_some() && zero_padded(value, format).is_none(),
        DataRef::DateTime(_) => true,
        _ => false,
    }
}

fn cell_text(value: &DataRef, format: Option<&str>) -> String {
    if let Some(text) = zero_padded(value, format) {
        return text;
    }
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
