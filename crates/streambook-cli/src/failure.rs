//! How a command ends: its exit status, and the error that explains it.

use std::fmt;

use serde::{Serialize, Serializer, ser::SerializeStruct};
use streambook::{Error, ErrorCode, LogIndex, audit::Verdict};
use streambook_operations::problem::{Code, Problem};

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    /// The command succeeded, even if its result is false or null.
    Done = 0,
    /// The command was refused, or a check found a fault.
    Refused = 1,
    /// The usage was wrong, or an input was unreadable.
    Usage = 2,
    /// The work or the check could not be done.
    Fault = 3,
}

impl Exit {
    pub fn of(code: Code) -> Self {
        if code.is_refusal() { Self::Refused } else { Self::Fault }
    }

    pub fn of_verdict(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ok => Self::Done,
            Verdict::Mismatch => Self::Refused,
            _ => Self::Fault,
        }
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

/// The result of a command. If it is `Ok`, the command has printed all of its output.
pub type Outcome = Result<Exit>;

impl Failure {
    /// Returns the failure of a command line that asks for something that makes no sense.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::input(Error::invalid(message))
    }

    /// Returns the failure of an input that could not be read or understood.
    pub fn input(error: Error) -> Self {
        Self { exit: Exit::Usage, ..error.into() }
    }
}

/// If the failure is damage in the log, adds how to read or keep the part before the damage.
pub fn with_recovery_hint(failure: impl Into<Failure>) -> Failure {
    let mut failure = failure.into();
    // Taking the index keeps the hint from being added twice.
    if let Some(index) = failure.index.take()
        && failure.code == ErrorCode::Damaged
    {
        let last_good = index.previous();
        failure.message += &format!(
            "; --at-index {last_good} reads what comes before, and `log salvage` keeps it"
        );
    }
    failure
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
