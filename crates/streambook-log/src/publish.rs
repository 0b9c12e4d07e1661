//! Write, then rename: a file or a directory gets its name only once it is complete and durable.
//!
//! A crash leaves the old content or the new under that name, and at worst a stray staged copy.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use streambook_model::{Error, ObjectKind, Result};
use tempfile::NamedTempFile;

use crate::files::{failed_to, parent_of, sync_dir, sync_dir_name};

/// Renames `staged` to `target`, and makes the new name durable. `staged` is a file or a directory
/// whose content is already synced. A file replaces any file at `target`.
///
/// # Errors
/// The rename failed, which `rename_failed` describes, or the sync failed.
pub fn rename_into_place(
    staged: &Path,
    target: &Path,
    rename_failed: impl FnOnce(io::Error) -> Error,
) -> Result<()> {
    // `tempfile` renames with a raw system call, which the crash tests' simulated disk cannot see.
    fs::rename(staged, target).map_err(rename_failed)?;
    if target.is_dir() { sync_dir_name(target) } else { sync_dir(parent_of(target)) }
}

/// Durably creates or replaces the file at `path`. Only one writer may do so at a time.
///
/// # Errors
/// A file operation failed.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let failed = failed_to("write", path);
    // The name is fixed, so that any number of crashes leaves one stray file at most.
    let staged = path.with_added_extension("new");
    let mut file = File::create(&staged).map_err(&failed)?;
    file.write_all(content).map_err(&failed)?;
    file.sync_all().map_err(&failed)?;
    drop(file);
    rename_into_place(&staged, path, failed)
}

/// Syncs a temporary file, and durably gives it the name `target` unless that name is taken.
///
/// # Errors
/// `already_exists`, or a file operation failed.
pub fn persist_new(staged: NamedTempFile, target: &Path) -> Result<File> {
    let failed = failed_to_create(target);
    staged.as_file().sync_all().map_err(&failed)?;
    let file = staged.persist_noclobber(target).map_err(|refusal| failed(refusal.error))?;
    sync_dir(parent_of(target))?;
    Ok(file)
}

/// Returns a function that wraps an I/O error as a failure to write a new file at `path`.
pub fn failed_to_create(path: &Path) -> impl Fn(io::Error) -> Error {
    move |cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => {
            Error::AlreadyExists { kind: ObjectKind::Path, name: path.display().to_string() }
        }
        _ => failed_to("write", path)(cause),
    }
}
