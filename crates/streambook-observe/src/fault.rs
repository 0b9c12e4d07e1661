//! What is wrong with a file, before it is known by which name to call that file.

use std::{
    fmt, io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use streambook_model::Error;

/// A cause, and where in its file it lies.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    error: Error,
    line: Option<u64>,
    /// What `line` counts.
    noun: &'static str,
}

impl Fault {
    pub fn new(cause: impl fmt::Display) -> Self {
        Error::invalid(cause.to_string()).into()
    }

    pub fn limit(what: &str, actual: u64, limit: u64) -> Self {
        Error::LimitExceeded { what: what.to_owned(), actual, limit }.into()
    }

    /// Places the fault on a line, unless it has one.
    pub fn at(self, line: u64) -> Self {
        Self { line: self.line.or(Some(line)), ..self }
    }

    /// For a file that has rows but no lines.
    pub fn counting_rows(self) -> Self {
        Self { noun: "row", ..self }
    }

    pub fn in_file(self, name: &str) -> Error {
        let place = match self.line {
            Some(line) => format!("{name}, {} {line}", self.noun),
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

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, line: None, noun: "line" }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(error) => error.into(),
            Err(error) => Self::new(format!("cannot be read: {error}")),
        }
    }
}

/// Runs another crate's decoder, which may panic on damaged bytes.
pub(crate) fn contained<T>(decode: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(Fault::new("it is damaged")))
}

/// A value from a file, quoted, shortened and safe to print.
pub(crate) fn quoted(value: impl AsRef<[u8]>) -> String {
    const SHOWN_BYTES: usize = 80;
    let value = value.as_ref();
    let shown = String::from_utf8_lossy(&value[..value.len().min(SHOWN_BYTES)]);
    format!("{shown:?}{}", if value.len() > SHOWN_BYTES { "..." } else { "" })
}

/// Text whose control characters cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() {
            safe.extend(character.escape_debug());
        } else {
            safe.push(character);
        }
    }
    safe
}

pub(crate) fn path_name(path: &Path) -> String {
    printable(&path.to_string_lossy())
}

/// Something that may happen on many lines: how often, and the first time.
#[derive(Debug, Default)]
pub(crate) struct Occurrences {
    pub count: u64,
    pub first: Option<(u64, String)>,
}

impl Occurrences {
    pub fn add(&mut self, line: u64, describe: impl FnOnce() -> String) {
        self.count += 1;
        if self.first.as_ref().is_none_or(|(first, _)| line < *first) {
            self.first = Some((line, describe()));
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.count += other.count;
        self.first = self.first.take().into_iter().chain(other.first).min();
    }
}

/// Such as "1 row" or "2 rows".
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
