//! Reports the cells of a workbook whose saved value is not what their author saw or meant.

use calamine::CellErrorType;
use streambook_text::quoted;

use super::property::Property;
use crate::{
    error::FileError,
    warning::{Warning, WarningKind},
};

/// Why the text of a cell cannot be trusted.
pub(super) enum Flaw {
    /// It holds an error such as `#N/A`.
    Error(CellErrorType),
    /// It holds a formula whose result was not saved, so it reads as empty.
    Uncalculated,
    /// It holds a number or a date, which its format may show as other text.
    Formatted,
}

pub(super) struct FlawedCell {
    /// The row, from 1.
    row: u64,
    /// The column, from 0.
    column: usize,
    flaw: Flaw,
}

impl FlawedCell {
    /// Takes a position as `calamine` gives it, where both parts count from 0.
    pub fn new((row, column): (u32, u32), flaw: Flaw) -> Self {
        Self { row: u64::from(row) + 1, column: column as usize, flaw }
    }

    /// Returns the cell's name in a spreadsheet, such as `AB7`.
    fn name(&self) -> String {
        let mut name = self.row.to_string();
        let mut rest = self.column + 1;
        while rest > 0 {
            name.insert(0, char::from(b'A' + ((rest - 1) % 26) as u8));
            rest = (rest - 1) / 26;
        }
        name
    }
}

/// Refuses a cell without a value, and warns once for each column of names that has a formatted
/// number. Cells above the header, and those in columns that are not used, do not matter.
pub(super) fn check(
    cells: &[FlawedCell],
    (header_row, header): &(u64, Vec<String>),
) -> Result<Vec<Warning>, FileError> {
    let properties: Vec<_> = header.iter().map(|name| Property::named(name)).collect();
    let mut warned_columns = Vec::new();
    let mut warnings = Vec::new();
    for cell in cells {
        let property = properties.get(cell.column).copied().flatten();
        // A heading without a value could be that of any column.
        let is_read = cell.row == *header_row || (cell.row > *header_row && property.is_some());
        if !is_read {
            continue;
        }
        let refusal =
            |cause| FileError::new(format!("the cell {} {cause}", cell.name())).at(cell.row);
        match &cell.flaw {
            Flaw::Error(error) => {
                return Err(refusal(format!("holds the error {}", quoted(error.to_string()))));
            }
            Flaw::Uncalculated => {
                return Err(refusal(
                    "holds a formula without a saved value; open the workbook in a spreadsheet \
                     program, and save it again"
                        .to_owned(),
                ));
            }
            Flaw::Formatted => {
                if let Some(property) = property.filter(|it| it.is_name())
                    && !warned_columns.contains(&cell.column)
                {
                    warned_columns.push(cell.column);
                    let message = format!(
                        "the {} in the cell {} is a number or a date, and is read without its \
                         format; store that column as text",
                        property.name(),
                        cell.name()
                    );
                    warnings.push(Warning::new(WarningKind::FormattedName, message).at(cell.row));
                }
            }
        }
    }
    Ok(warnings)
}
