//! Noticing that a database was deleted or replaced under the process that writes it. The process
//! keeps its open files, so its writes and syncs would go on succeeding.

use std::{
    fs::{File, TryLockError},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use streambook_model::{Error, Place, Result};

use super::files::FileNumbers;
use crate::files::failed_to;

/// A database's directory, held open so that no other directory can get its identity.
#[derive(Debug)]
pub struct OpenDirectory {
    path: PathBuf,
    directory: File,
}

impl OpenDirectory {
    /// Locks a directory for one writer. RocksDB's own lock comes too late for the read-only check
    /// that precedes a writable open.
    ///
    /// # Errors
    /// Another writer holds it, or a file operation failed.
    pub fn hold(path: &Path) -> Result<Self> {
        let directory = File::open(path).map_err(failed_to("open", path))?;
        // Where a file system cannot lock a directory, RocksDB's lock still keeps two writers apart.
        if let Err(TryLockError::WouldBlock) = directory.try_lock() {
            return Err(Error::Locked { path: path.to_owned(), holder: "another writer".into() });
        }
        Ok(Self { path: path.to_owned(), directory })
    }

    /// Checks that the path still leads to this directory, and that it holds a database.
    ///
    /// # Errors
    /// [`Error::Damaged`] if not. Any other error means that the check could not be made.
    pub fn require_in_place(&self) -> Result<()> {
        let failed = failed_to("look at", &self.path);
        let held = self.directory.metadata().map_err(&failed)?;
        let is_same = match self.path.metadata() {
            Ok(found) => (found.dev(), found.ino()) == (held.dev(), held.ino()),
            Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => false,
            Err(cause) => return Err(failed(cause)),
        };

        if is_same
            && self.path.join("CURRENT").try_exists().map_err(&failed)?
            && self.has_write_ahead_log()?
        {
            return Ok(());
        }
        let cause = "it was deleted, moved or replaced while it was open";
        Err(Error::damaged(Place::File(self.path.clone()), cause))
    }

    fn has_write_ahead_log(&self) -> Result<bool> {
        // One listing may miss both logs while RocksDB goes from one to the next, but two cannot.
        for _ in 0..2 {
            if !FileNumbers::in_directory(&self.path)?.logs.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Drop for OpenDirectory {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the file.
        let _ = self.directory.unlock();
    }
}
