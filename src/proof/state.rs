//! The directory in which a signer or a monitor keeps heads.

use std::{path::Path, time::Duration};

use streambook_log::{Access, Lock, create_private_dir};
use streambook_model::{Error, Result};

const LOCK_WAIT: Duration = Duration::from_secs(30);

/// Makes `dir` if it is missing, and waits until no other thread or process uses it.
pub(super) fn lock(dir: &Path) -> Result<Lock> {
    if !dir.is_dir() {
        create_private_dir(dir)?;
    }
    Lock::acquire(dir, Access::ReadWrite, LOCK_WAIT).map_err(|error| match error {
        Error::Locked { holder, .. } => {
            Error::TimedOut(format!("{holder} to release {}", dir.display()))
        }
        other => other,
    })
}
