//! Recognises the header row of a table of declarations.

use super::{options::DeclareOptions, property::Property};
use crate::{error::FileError, options::values::Field};

/// This many rows may stand above the header.
pub(super) const TITLE_ROWS_MAX: usize = 100;

/// Returns whether `cells` name a known column, and every identity field that has no constant.
pub(super) fn is_header(cells: &[String], options: &DeclareOptions) -> bool {
    missing_fields(cells, options).is_empty()
        && cells.iter().any(|cell| Property::named(cell).is_some())
}

/// Explains why none of `rows` is a header, using the row that comes closest.
pub(super) fn no_header_error(rows: &[(u64, Vec<String>)], options: &DeclareOptions) -> FileError {
    let Some((line, cells)) =
        rows.iter().min_by_key(|(_, cells)| missing_fields(cells, options).len())
    else {
        return FileError::new("the file is empty");
    };
    let missing = missing_fields(cells, options);
    let names: Vec<_> = missing.iter().map(Field::to_string).collect();
    let flags: Vec<_> = missing.iter().map(|field| format!("{} VALUE", field.flag())).collect();
    let cause = match missing[..] {
        [] => "there is no header row".to_owned(),
        _ => format!(
            "there is no {} column; name it in a header row, or pass {}",
            names.join(" or "),
            flags.join(" ")
        ),
    };
    FileError::new(cause).at(*line)
}

/// Returns the identity fields that neither these names nor the options give.
fn missing_fields(names: &[String], options: &DeclareOptions) -> Vec<Field> {
    let is_named =
        |field| names.iter().any(|name| Property::named(name) == Some(Property::Identity(field)));
    Field::IDENTITY
        .into_iter()
        .filter(|field| !is_named(*field) && options.constant(*field).is_none())
        .collect()
}
