//! Temporary files and directories, which a program can remove when a signal ends it.
//!
//! Each is removed when it is dropped, but a process that dies of a signal runs no destructor.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
};

use streambook_model::{Error, Result};
use tempfile::{Builder, NamedTempFile, TempDir};

use crate::files::parent_of;

/// Every path that was handed out and may still exist.
static PATHS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Makes a directory under `TMPDIR`.
///
/// # Errors
/// A file operation failed.
pub fn directory() -> Result<TempDir> {
    register(|| Builder::new().prefix("streambook-").tempdir())
        .map_err(|cause| Error::io_from("set up scratch space", cause))
}

/// Makes a file beside `target`, to be renamed to that once it is complete.
///
/// # Errors
/// A file operation failed.
pub fn file_beside(target: &Path) -> io::Result<NamedTempFile> {
    register(|| Builder::new().prefix(".streambook-partial-").tempfile_in(parent_of(target)))
}

/// Removes every temporary file and directory, even those in use, and lets no other be made until
/// `exit` returns. `exit` gets their paths, since a thread that is still using one may create it
/// again.
pub fn remove_all_then(exit: impl FnOnce(&[PathBuf])) {
    let paths = paths();
    for path in paths.iter() {
        let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    }
    exit(&paths);
}

fn register<T: AsRef<Path>>(make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let mut paths = paths();
    let made = make()?;
    paths.push(made.as_ref().to_owned());
    Ok(made)
}

/// Locks the registry, and forgets the paths that are gone.
fn paths() -> MutexGuard<'static, Vec<PathBuf>> {
    let mut paths = PATHS.lock().unwrap_or_else(PoisonError::into_inner);
    paths.retain(|path| path.exists());
    paths
}
