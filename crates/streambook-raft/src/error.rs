//! Errors that several parts of a member report.

use streambook::Error;

const ADVICE: &str = "to replace this member, move its directory aside and start it on an empty \
                      one, which needs a majority of the other members";

/// Appends to a report of damage how to replace the member. Other errors pass unchanged.
pub(crate) fn with_advice(error: Error) -> Error {
    match error {
        Error::Damaged { place, cause, .. } => Error::damaged(place, format!("{cause}; {ADVICE}")),
        other => other,
    }
}

/// Returns the error with which a halted member refuses reads. It is not `damaged`, because another
/// member can answer, and because a server hides the cause of damage from its clients.
pub(crate) fn halted_by(cause: &str) -> Error {
    Error::Unavailable(format!("{cause}; {ADVICE}"))
}

pub(crate) fn closed() -> Error {
    Error::Closed("the store".into())
}
