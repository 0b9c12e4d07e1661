//! The report of derived state that an open had to rebuild.

use std::fmt;

use streambook_model::ProjectionName;

/// Derived state that was thrown away on open, and is made again from the log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// The projection, or `None` for all of them.
    pub projection: Option<ProjectionName>,
    /// What was wrong.
    pub cause: RepairCause,
}

/// What was wrong with derived state.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RepairCause {
    /// It was not there.
    Missing,
    /// It could not be read, for this reason.
    Damaged(String),
    /// Another version of its applier made it.
    Outdated,
    /// Its cursor is not in the log.
    OtherHistory,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.projection {
            Some(name) => write!(f, "the projection {name} ")?,
            None => f.write_str("the derived state ")?,
        }
        f.write_str("is rebuilt from the log, because it ")?;
        match &self.cause {
            RepairCause::Missing => f.write_str("was missing"),
            RepairCause::Damaged(cause) => write!(f, "was unreadable: {cause}"),
            RepairCause::Outdated => f.write_str("was made by another version"),
            RepairCause::OtherHistory => {
                f.write_str("followed a history that the log does not hold")
            }
        }
    }
}
