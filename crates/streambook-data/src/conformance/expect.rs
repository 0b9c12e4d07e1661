//! Waiting for a call, and comparing what it gave with what was expected.

use std::{fmt::Debug, time::Duration};

use futures_lite::future::block_on;
use streambook_model::{BoxError, Error, ErrorCode, Result};
use streambook_sync::timeout;

use crate::call::Call;

const CALL_TIMEOUT: Duration = Duration::from_mins(2);

/// The error is the detail of a violation.
pub(super) type Outcome<T = ()> = std::result::Result<T, BoxError>;

/// Waits with a time limit, so that a storage that never answers cannot hang the suite.
pub(super) trait InTime<T> {
    fn in_time(self) -> Result<T>;
}

impl<T> InTime<T> for Call<T> {
    fn in_time(self) -> Result<T> {
        let outcome = block_on(timeout(CALL_TIMEOUT, self));
        outcome.unwrap_or_else(|| Err(Error::TimedOut("the storage to answer".to_owned())))
    }
}

pub(super) fn expect_eq<T: Debug + PartialEq>(what: &str, found: T, expected: T) -> Outcome {
    if found == expected {
        return Ok(());
    }
    Err(format!("{what}: expected {expected:?}, found {found:?}").into())
}

pub(super) fn expect_code<T>(what: &str, call: Call<T>, expected: ErrorCode) -> Outcome {
    expect_eq(what, call.in_time().map(drop).map_err(|error| error.code()), Err(expected))
}

/// Accepts any error but a timeout, for refusals whose code the contract leaves open.
pub(super) fn expect_refused<T: Debug>(what: &str, call: Call<T>) -> Outcome {
    match call.in_time() {
        found @ (Ok(_) | Err(Error::TimedOut(_))) => {
            Err(format!("{what}: expected a refusal, found {found:?}").into())
        }
        Err(_) => Ok(()),
    }
}

/// Whether a call of an optional method succeeded, rather than giving `unsupported`.
pub(super) fn is_supported<T>(call: Call<T>) -> Outcome<bool> {
    match call.in_time() {
        Ok(_) => Ok(true),
        Err(Error::Unsupported(_)) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
