//! How a command ends: its exit status, and the error that explains it.

use std::fmt;

use serde::{Serialize, Serializer, ser::SerializeStruct};
use streambook::{Error, ErrorCode, LogIndex};
use streambook_operations::problem::{Code, Problem};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// Done. A false or null result is still this.
    Done = 0,
    /// Refused, or a check found a fault.
    Refused = 1,
    /// Wrong usage or unreadable input.
    Usage = 2,
    /// Could not be done or checked.
    Fault = 3,
}

impl Exit {
    pub fn of(code: Code) -> Self {
        if code.is_refusal() { Self::Refused } else { Self::Fault }
    }
}

/// An error that ends a command. Its JSON form is `{"ok":false,"error":{"code","message"}}`.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: Code,
    pub message: String,
    /// The entry that it is about.
    pub index: Option<LogIndex>,
    pub exit: Exit,
}

/// The result of a step of a command.
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// The result of a command. With `Ok`, it has itself printed all that there is to say.
pub type Outcome = Result<Exit>;

impl Failure {
    /// The command line asks for something that makes no sense.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::input(Error::invalid(message))
    }

    /// An input could not be read or understood.
    pub fn input(error: Error) -> Self {
        Self { exit: Exit::Usage, ..error.into() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Problem::from(error).into()
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        let Problem { code, index, .. } = problem;
        let advice =
            if code == ErrorCode::NoSuchStore { " (`streambook init` makes one)" } else { "" };
        Self { code, message: format!("{problem}{advice}"), index, exit: Exit::of(code) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let error = serde_json::json!({"code": self.code, "message": self.to_string()});
        let mut object = serializer.serialize_struct("Failure", 2)?;
        object.serialize_field("ok", &false)?;
        object.serialize_field("error", &error)?;
        object.end()
    }
}
