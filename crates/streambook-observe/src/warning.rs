//! Warnings, which tell a user about a problem that did not stop the work.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The kind of a [`Warning`]. Its snake-case name is the code that scripts see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WarningKind {
    /// The last record of a growing file was left out.
    HalfWritten,
    /// A file has no rows.
    NoRows,
    /// Titles or comments were skipped.
    NotData,
    /// Rows that could not be read were left out, as asked.
    BadRows,
    /// Rows were counted although they have too many or too few fields.
    RaggedRows,
    /// The time column was chosen by its values, not by its name.
    GuessedTimeColumn,
    /// A constant was not used, because the file has its own value.
    UnusedConstant,
    /// Files in a directory were not read.
    SkippedFiles,
    /// The cache could not be used or saved. The results do not depend on it.
    Cache,
    /// A feed was observed but never declared.
    Undeclared,
    /// A column of a declaration file is not recognised.
    UnknownColumn,
    /// A feed is declared twice in one file.
    Duplicate,
    /// A name in a workbook is a number or a date, so it may not be read as it is shown.
    FormattedName,
    /// Times were read as UTC, although their heading names another zone.
    AssumedUtc,
    /// A JSON document counts as one row, although it holds a list of rows.
    NestedRows,
    /// Two files have the same rows, or two members of an archive have the same name.
    RepeatedFile,
}

/// Something that a user should know. It displays as one line that is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Warning {
    /// The kind of problem.
    pub kind: WarningKind,
    /// The file that it concerns.
    pub file: Option<String>,
    /// The line in that file, from 1.
    pub line: Option<u64>,
    /// What happened.
    pub message: String,
}

impl Warning {
    pub(crate) fn new(kind: WarningKind, message: impl Into<String>) -> Self {
        Self { kind, file: None, line: None, message: message.into() }
    }

    pub(crate) fn at(self, line: u64) -> Self {
        Self { line: Some(line), ..self }
    }

    /// Adds the file's name. A name that is already set is that of a member of the archive `name`.
    pub(crate) fn in_file(self, name: &str) -> Self {
        let file = self.file.map_or(name.to_owned(), |member| format!("{name}/{member}"));
        Self { file: Some(file), ..self }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}, line {line}: {}", self.message),
            (Some(file), None) => write!(f, "{file}: {}", self.message),
            (None, _) => f.write_str(&self.message),
        }
    }
}
