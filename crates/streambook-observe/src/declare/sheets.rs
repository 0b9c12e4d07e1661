//! Reads rows of text cells from delimited text and from JSON.

use serde::de::IgnoredAny;

use super::property::Property;
use crate::{
    error::FileError,
    formats::{
        json_values::{Framing, Members, cell, describe_error},
        line_ends::{count_lines, detect_line_end},
        records::{Dialect, Records},
    },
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
