//! Decides which columns hold the time and the identity, the same way for every format.

mod columns;
mod time;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use self::{columns::Columns, time::TimeColumns};
pub(crate) use self::{columns::SourceColumn, time::is_time_column_name};
use crate::{
    error::FileError,
    options::{
        observe::ObserveOptions,
        values::{Field, Identity},
    },
    warning::{Warning, WarningKind},
};

/// The column of each field, as an index into the file's [`SourceColumn`]s.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub time: usize,
    /// The date column, if `time` holds only the time of day.
    pub date: Option<usize>,
    pub identity: [Option<usize>; 4],
    /// The values of the identity fields that have no column.
    pub fixed: Identity,
    pub warnings: Vec<Warning>,
}

impl Layout {
    /// Finds each field: from `--column`, the path, a column of its name, or a constant, in that
    /// order.
    pub fn resolve(
        columns: &[SourceColumn],
        path_identity: &Identity,
        options: &ObserveOptions,
    ) -> Result<Self, FileError> {
        let columns = Columns(columns);
        let mut warnings = Vec::new();
        let TimeColumns { time, date } = TimeColumns::find(&columns, options, &mut warnings)?;
        let mut layout =
            Self { time, date, identity: [None; 4], fixed: options.constants(), warnings };
        let mut missing = Vec::new();
        for (index, field) in Field::IDENTITY.into_iter().enumerate() {
            let column = match (options.column(field), &path_identity[index]) {
                (Some(source), _) => Some(columns.find_mapped(field, source)?),
                (None, Some(value)) => {
                    layout.fixed[index] = Some(value.clone());
                    None
                }
                (None, None) => columns.find_by_name(&field.to_string())?,
            };
            match column {
                Some(column) => layout.use_column(field, column, &columns.0[column].sample),
                None if layout.fixed[index].is_none() => missing.push(field),
                None => {}
            }
        }
        if missing.is_empty() { Ok(layout) } else { Err(columns.missing_fields_error(&missing)) }
    }

    /// Returns the columns that must be read, in order and each once.
    pub fn columns(&self) -> Vec<usize> {
        let columns = self.identity.into_iter().chain([Some(self.time), self.date]).flatten();
        Vec::from_iter(BTreeSet::from_iter(columns))
    }

    fn use_column(&mut self, field: Field, column: usize, sample: &[u8]) {
        self.identity[field as usize] = Some(column);
        let constant = self.fixed[field as usize].take();
        if constant.is_some_and(|constant| !sample.is_empty() && constant.as_bytes() != sample) {
            let message =
                format!("{} is not used: the file has its own {field} column", field.flag());
            self.warnings.push(Warning::new(WarningKind::UnusedConstant, message));
        }
    }
}
