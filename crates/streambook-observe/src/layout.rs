//! Decides which columns hold the time and the identity, the same way for every format.

use serde::{Deserialize, Serialize};
use streambook_text::{is_time_of_day, normalize_name, quoted};

use crate::{
    error::FileError,
    options::{
        observe::ObserveOptions,
        values::{Column, Field, Identity},
    },
    time::reader::TimeReader,
    warning::{Warning, WarningKind},
};

/// The conventional names of the time column, normalized. The first that a file has is used.
const TIME_NAMES: [&str; 15] = [
    "timestamp",
    "ts",
    "time",
    "eventtime",
    "eventtimestamp",
    "eventts",
    "tsevent",
    "datetime",
    "timestampms",
    "timestampus",
    "timestampns",
    "tsms",
    "timems",
    "opentime",
    "transacttime",
];

/// Two columns whose values are this close hold times of the same event. An id that only looks like
/// a time is usually further off.
const SAME_EVENT_MS: u64 = 32 * DAY_MS;
const DAY_MS: u64 = 86_400_000;

/// Returns whether a header cell names the time column.
pub(crate) fn is_time_column_name(name: &str, options: &ObserveOptions) -> bool {
    match options.column(Field::Time) {
        Some(Column::Name(given)) => normalize_name(given) == normalize_name(name),
        _ => TIME_NAMES.iter().chain(&["date"]).any(|known| *known == normalize_name(name)),
    }
}

/// A column of a file.
#[derive(Clone, Debug, Default)]
pub(crate) struct SourceColumn {
    /// The name, if the file gives one. A nested column has a dotted path.
    pub name: Option<String>,
    /// The column's first value. It is empty if none is known.
    pub sample: Vec<u8>,
}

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
        let time = match options.column(Field::Time) {
            Some(source) => columns.find_mapped(Field::Time, source)?,
            None => columns.find_time(&mut warnings)?,
        };
        let date =
            columns.find_by_name("date")?.filter(|_| is_time_of_day(&columns.0[time].sample));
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

    /// Returns the columns that must be read.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.identity.into_iter().chain([Some(self.time), self.date]).flatten()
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

struct Columns<'a>(&'a [SourceColumn]);

impl Columns<'_> {
    /// Finds the column with exactly this name, or else with the same normalized name.
    fn find_by_name(&self, wanted: &str) -> Result<Option<usize>, FileError> {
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

    fn find_mapped(&self, field: Field, source: &Column) -> Result<usize, FileError> {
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

    /// Finds the time column by a conventional name, or else by the values that look like times.
    fn find_time(&self, warnings: &mut Vec<Warning>) -> Result<usize, FileError> {
        for name in TIME_NAMES {
            if let Some(column) = self.find_by_name(name)? {
                return Ok(column);
            }
        }
        let mut candidates = Vec::new();
        for (index, column) in self.0.iter().enumerate() {
            if let Some(ms) = TimeReader::approximate_ms(&column.sample) {
                candidates.push((index, ms));
            }
        }
        if let Some(date) = self.find_by_name("date")? {
            // A date alone would put every event at midnight, so it is the last resort.
            let is_midnight = |ms: u64| ms.is_multiple_of(DAY_MS);
            let times_of_day: Vec<_> =
                (0..self.0.len()).filter(|it| is_time_of_day(&self.0[*it].sample)).collect();
            match times_of_day[..] {
                [column] => return Ok(column),
                [] if candidates.iter().all(|(index, ms)| *index == date || is_midnight(*ms)) => {
                    return Ok(date);
                }
                _ => candidates.extend(times_of_day.iter().map(|column| (*column, 0))),
            }
        }
        match candidates[..] {
            [] => Err(FileError::new(format!(
                "no column looks like a time; name it with --column time=SOURCE; {}",
                self.describe()
            ))),
            [(only, _)] => {
                let hints = ["time", "date", "ts", "_at"];
                let name = self.0[only].name.as_deref().map(str::to_lowercase);
                if name.is_some_and(|name| !hints.iter().any(|hint| name.contains(hint))) {
                    let label = self.label(only);
                    let message =
                        format!("took the time from {label}; confirm it with --column time=SOURCE");
                    warnings.push(Warning::new(WarningKind::GuessedTimeColumn, message));
                }
                Ok(only)
            }
            // Without names, the convention is that the time comes first.
            [(0, first), ref others @ ..]
                if self.0[0].name.is_none()
                    && others.iter().all(|(_, other)| other.abs_diff(first) <= SAME_EVENT_MS) =>
            {
                Ok(0)
            }
            _ => Err(FileError::new(format!(
                "several columns look like times ({}); choose one with --column time=SOURCE",
                self.labels(candidates.iter().map(|(index, _)| *index))
            ))),
        }
    }

    fn missing_fields_error(&self, fields: &[Field]) -> FileError {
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

    fn describe(&self) -> String {
        if self.0.iter().all(|column| column.name.is_none()) {
            return format!("the file has {} columns and no header", self.0.len());
        }
        format!("the file has {}", self.labels(0..self.0.len()))
    }

    fn labels(&self, indexes: impl ExactSizeIterator<Item = usize>) -> String {
        const SHOWN: usize = 16;
        let more = if indexes.len() > SHOWN { ", ..." } else { "" };
        indexes.take(SHOWN).map(|index| self.label(index)).collect::<Vec<_>>().join(", ") + more
    }

    fn label(&self, index: usize) -> String {
        self.0[index].name.as_ref().map_or(format!("column {}", index + 1), quoted)
    }
}
