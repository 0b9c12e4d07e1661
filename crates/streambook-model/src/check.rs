//! Checks of values against the bounds in [`limits`](crate::limits).

use std::time::Duration;

use crate::{
    error::{Error, Result},
    format::Format,
    limits::NAME_BYTES_MAX,
};

/// Refuses `actual` if it is above `limit`. `what` names the quantity, as in "bytes in a payload".
///
/// # Errors
/// [`Error::LimitExceeded`].
pub fn check_limit(what: &str, actual: usize, limit: usize) -> Result<()> {
    if actual <= limit {
        return Ok(());
    }
    Err(Error::LimitExceeded { what: what.to_owned(), actual: actual as u64, limit: limit as u64 })
}

/// Refuses a name that is empty or too long.
///
/// # Errors
/// [`Error::InvalidArgument`] or [`Error::LimitExceeded`].
#[inline]
pub fn check_name(what: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::invalid(format!("the {what} is empty"))),
        1..=NAME_BYTES_MAX => Ok(()),
        length => check_limit(&format!("bytes in the {what}"), length, NAME_BYTES_MAX),
    }
}

/// Refuses a duration above `limit`. `what` names it, as in "a lease".
///
/// # Errors
/// [`Error::LimitExceeded`].
pub fn check_duration(what: &str, actual: Duration, limit: Duration) -> Result<()> {
    let ms = |duration: Duration| usize::try_from(duration.as_millis()).unwrap_or(usize::MAX);
    check_limit(&format!("milliseconds in {what}"), ms(actual), ms(limit))
}

/// Refuses what needs a later format than the store has.
///
/// # Errors
/// [`Error::UpgradeRequired`].
pub fn require_format(required: Format, current: Format) -> Result<()> {
    if required > current { Err(Error::UpgradeRequired { required, current }) } else { Ok(()) }
}

/// The whole milliseconds in `duration`, or `u64::MAX` if there are more.
pub fn whole_ms(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
