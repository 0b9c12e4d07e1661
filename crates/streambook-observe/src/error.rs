//! An error in a file. Readers record the line, and their caller adds the file's name.

use std::{
    fmt, io,
    panic::{AssertUnwindSafe, catch_unwind},
};

use streambook_model::Error;

/// An error, and the line of its file at which it occurred.
#[derive(Clone, Debug)]
pub(crate) struct FileError {
    error: Error,
    line: Option<u64>,
    /// What the message calls a line: "line" or "row".
    line_noun: &'static str,
}

impl FileError {
    pub fn new(cause: impl fmt::Display) -> Self {
        Error::invalid(cause.to_string()).into()
    }

    pub fn limit(what: &str, actual: u64, limit: u64) -> Self {
        Error::LimitExceeded { what: what.to_owned(), actual, limit }.into()
    }

    /// Sets the line, unless it is already set.
    pub fn at(self, line: u64) -> Self {
        Self { line: self.line.or(Some(line)), ..self }
    }

    /// Adds what else the user could try.
    pub fn with_hint(self, hint: &str) -> Self {
        match self.error {
            Error::InvalidArgument(cause) => {
                Self { error: Error::invalid(format!("{cause}; {hint}")), ..self }
            }
            _ => self,
        }
    }

    /// Reports the position as a row, since a file of columns or a workbook has no lines.
    pub fn in_rows(self) -> Self {
        Self { line_noun: "row", ..self }
    }

    /// Converts this into an error whose message names the file and the line.
    pub fn in_file(self, name: &str) -> Error {
        let place = match self.line {
            Some(line) => format!("{name}, {} {line}", self.line_noun),
            None => name.to_owned(),
        };
        match self.error {
            Error::InvalidArgument(cause) => Error::invalid(format!("{place}: {cause}")),
            Error::LimitExceeded { what, actual, limit } => {
                Error::LimitExceeded { what: format!("{what} ({place})"), actual, limit }
            }
            other => other,
        }
    }
}

impl From<Error> for FileError {
    fn from(error: Error) -> Self {
        Self { error, line: None, line_noun: "line" }
    }
}

impl From<io::Error> for FileError {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(error) => error.into(),
            Err(error) => Self::new(format!("cannot be read: {error}")),
        }
    }
}

/// Runs another crate's decoder, which may panic on damaged bytes, and turns a panic into an error.
pub(crate) fn catch_decoder_panic<T>(
    decode: impl FnOnce() -> Result<T, FileError>,
) -> Result<T, FileError> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(FileError::new("it is damaged")))
}
