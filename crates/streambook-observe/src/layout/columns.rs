//! Looks a file's columns up, and names them in messages.

use streambook_text::{normalize_name, quoted};

use crate::{
    error::FileError,
    options::values::{Column, Field},
};

/// A column of a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceColumn {
    /// The name, if the file gives one. A nested column has a dotted path.
    pub name: Option<String>,
    /// The column's first value. It is empty if none is known.
    pub sample: Vec<u8>,
}

pub(super) struct Columns<'a>(pub &'a [SourceColumn]);

impl Columns<'_> {
    /// Finds the column with exactly this name, or else with the same normalized name.
    pub fn find_by_name(&self, wanted: &str) -> Result<Option<usize>, FileError> {
        let matching = |is_wanted: &dyn Fn(&str) -> bool| -> Vec<usize> {
            (0..self.0.len())
                .filter(|it| self.0[*it].name.as_deref().is_some_and(is_wanted))
                .collect()
        };
        let mut found = matching(&|name| name == wanted);
        if found.is_empty() {
            let wanted = normalize_name(wanted);
            found = matching(&|name| !wanted.is_empty() && normalize_name(name) == wanted);
        }
        match found[..] {
            [first, second, ..] if self.0[first].sample != self.0[second].sample => {
                Err(FileError::new(format!(
                    "columns {} and {} are both named {}; choose one with --column FIELD=POSITION",
                    first + 1,
                    second + 1,
                    quoted(wanted)
                )))
            }
            _ => Ok(found.first().copied()),
        }
    }

    pub fn find_mapped(&self, field: Field, source: &Column) -> Result<usize, FileError> {
        let found = match source {
            Column::Name(name) => self.find_by_name(name)?,
            Column::Position(position) => Some(position.get() - 1).filter(|it| *it < self.0.len()),
        };
        found.ok_or_else(|| {
            FileError::new(format!(
                "--column {field}={source} names no column; {}",
                self.describe()
            ))
        })
    }

    pub fn missing_fields_error(&self, fields: &[Field]) -> FileError {
        let names: Vec<_> = fields.iter().map(Field::to_string).collect();
        let flags: Vec<_> = fields.iter().map(|field| format!("{} VALUE", field.flag())).collect();
        FileError::new(format!(
            "there is no {} column; pass {}, or use --column {}=SOURCE or --path-pattern; {}",
            names.join(" or "),
            flags.join(" "),
            names[0],
            self.describe()
        ))
    }

    pub fn describe(&self) -> String {
        if self.0.iter().all(|column| column.name.is_none()) {
            return format!("the file has {} columns and no header", self.0.len());
        }
        format!("the file has {}", self.labels(0..self.0.len()))
    }

    pub fn labels(&self, indexes: impl ExactSizeIterator<Item = usize>) -> String {
        const SHOWN: usize = 16;
        let more = if indexes.len() > SHOWN { ", ..." } else { "" };
        indexes.take(SHOWN).map(|index| self.label(index)).collect::<Vec<_>>().join(", ") + more
    }

    pub fn label(&self, index: usize) -> String {
        self.0[index].name.as_ref().map_or(format!("column {}", index + 1), quoted)
    }
}
