//! Why a document is refused, and where in it.

use std::fmt::{self, Write};

use itertools::Itertools;

use super::SpecKind;
use crate::{
    error::{Error, ErrorCode},
    secrets::messages::printable,
};

/// Any further mistakes are only counted.
const LISTED_MAX: usize = 20;
/// A longer key is cut short in a message.
const KEY_CHARS_MAX: usize = crate::limits::NAME_BYTES_MAX;

/// One thing in a document that is wrong, or that cannot be done to the catalog.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistake {
    /// The line, counted from 1, if the document's text is known.
    pub line: Option<usize>,
    /// The code that a single write would be refused with.
    pub code: ErrorCode,
    /// What is wrong, on one line.
    pub message: String,
    path: FieldPath,
}

/// The reasons why a whole document is refused. It prints one on each line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mistakes {
    /// The first 20.
    pub listed: Vec<Mistake>,
    /// How many more were found.
    pub more: usize,
}

/// Why there is no plan. Nothing was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The document has mistakes, or asks for what cannot be done.
    #[error(transparent)]
    Refused(#[from] Mistakes),
    /// The catalog could not be read, or the plan is too large.
    #[error(transparent)]
    Failed(#[from] Error),
}

impl PlanError {
    /// The stable code of the failure, or of the first mistake.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::Refused(mistakes) => mistakes.code(),
            Self::Failed(error) => error.code(),
        }
    }
}

/// The methods of [`Mistake`] that only Streambook's own crates may call.
pub trait MistakeInternals {
    /// A mistake in a field, whose line is not known yet.
    fn new(path: FieldPath, code: ErrorCode, message: &str) -> Self;

    /// The same, for the error that a single write would get.
    fn of(path: FieldPath, error: &Error) -> Self;

    /// The field that is at fault.
    fn path(&self) -> &FieldPath;
}

impl MistakeInternals for Mistake {
    fn new(path: FieldPath, code: ErrorCode, message: &str) -> Self {
        Self { line: None, code, message: printable(message), path }
    }

    fn of(path: FieldPath, error: &Error) -> Self {
        Self::new(path, error.code(), &error.to_string())
    }

    fn path(&self) -> &FieldPath {
        &self.path
    }
}

impl Mistake {
    /// The path to the field, such as `streams[3].partitions`. It is empty if no field is at fault.
    pub fn field(&self) -> String {
        self.path.to_string()
    }
}

impl fmt::Display for Mistake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        if !self.path.0.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.message)
    }
}

impl Mistakes {
    /// The code of the first mistake.
    pub fn code(&self) -> ErrorCode {
        self.listed.first().map_or(ErrorCode::InvalidArgument, |it| it.code)
    }

    pub(super) fn add(&mut self, mistake: Mistake) {
        if self.listed.len() < LISTED_MAX {
            self.listed.push(mistake);
        } else {
            self.more += 1;
        }
    }

    pub(super) fn into_result(self) -> Result<(), Self> {
        if self.listed.is_empty() { Ok(()) } else { Err(self) }
    }
}

impl From<Mistake> for Mistakes {
    fn from(mistake: Mistake) -> Self {
        Self { listed: vec![mistake], more: 0 }
    }
}

impl fmt::Display for Mistakes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.listed.iter().format("\n").fmt(f)?;
        if self.more > 0 { write!(f, "\nand {} more", self.more) } else { Ok(()) }
    }
}

impl std::error::Error for Mistakes {}

/// The way from the top of a document, or of an object, to one of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldPath(pub Vec<Segment>);

/// One step of a [`FieldPath`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    /// A field of an object, or a key of a map.
    Key(String),
    /// A position in a list.
    Index(usize),
}

impl FieldPath {
    /// The path to an object, by its position among those of its kind.
    pub(super) fn object(kind: SpecKind, position: usize) -> Self {
        let list = match kind {
            SpecKind::DefaultPolicy => return Self::default().key("default_policy"),
            SpecKind::TableCatalog => "table_catalogs",
            SpecKind::Namespace => "namespaces",
            SpecKind::Stream => "streams",
            SpecKind::Calendar => "calendars",
        };
        Self::default().key(list).index(position)
    }

    /// Adds a key.
    pub fn key(mut self, key: &str) -> Self {
        self.0.push(Segment::Key(key.chars().take(KEY_CHARS_MAX).collect()));
        self
    }

    /// Adds the keys of a dotted path, which may be empty.
    pub(super) fn field(self, dotted: &str) -> Self {
        dotted.split_terminator('.').fold(self, Self::key)
    }

    /// Adds a position in a list.
    pub fn index(mut self, index: usize) -> Self {
        self.0.push(Segment::Index(index));
        self
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_bare = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        for (position, segment) in self.0.iter().enumerate() {
            if position > 0 && matches!(segment, Segment::Key(_)) {
                f.write_char('.')?;
            }
            match segment {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Key(key) if !key.is_empty() && key.bytes().all(is_bare) => {
                    f.write_str(key)?;
                }
                Segment::Key(key) => write!(f, "{:?}", crate::secrets::redact("", key))?,
            }
        }
        Ok(())
    }
}
