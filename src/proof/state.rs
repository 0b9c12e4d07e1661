//! The directory in which a signer or a monitor keeps heads.

use std::{path::Path, time::Duration};

use streambook_log::{Access, Lock, create_private_dir};
use streambook_model::{Error, Result};

const LOCK_WAIT: Duration = Duration::from_secs(30);

/// Makes `dir` if it is missing, and waits until no other thread or process uses it.
pub(super) fn lock(dir: &Path) -> Result<Lock> {
    lock_within(dir, LOCK_WAIT).map_err(|error| match error {
        Error::Locked { holder, .. } => {
            Error::TimedOut(format!("{holder} to release {}", dir.display()))
        }
        other => other,
    })
}

/// Makes `dir` if it is missing, and refuses one that cannot be written. It waits for nobody.
pub(super) fn require_writable(dir: &Path) -> Result<()> {
    match lock_within(dir, Duration::ZERO) {
        Ok(_) | Err(Error::Locked { .. }) => Ok(()),
        Err(fault) => Err(fault),
    }
}

fn lock_within(dir: &Path, timeout: Duration) -> Result<Lock> {
    if !dir.is_dir() {
        create_private_dir(dir)?;
    }
    Lock::acquire(dir, Access::ReadWrite, timeout)
}
