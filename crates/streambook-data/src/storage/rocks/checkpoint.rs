//! Consistent copies of the database. One appears under its name only when it is complete.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rocksdb::{DB, checkpoint::Checkpoint};
use streambook_log::{copy_files, create_private_dir, rename_into_place};
use streambook_model::{BoxError, Error, ObjectKind, Result};

/// Copies a database that is being written to.
pub(super) fn of_writable(db: &DB, target: &Path) -> Result<()> {
    copy_to_free_path(target, |target, _| {
        let copy = Checkpoint::new(db).and_then(|copy| copy.create_checkpoint(target));
        copy.map_err(|cause| failed(target, cause))
    })
}

/// Copies a read-only database, file by file. RocksDB's checkpoint would leave out its WAL.
pub(super) fn of_read_only(db: &DB, target: &Path) -> Result<()> {
    copy_to_free_path(target, |target, staging| {
        fs::create_dir(staging).map_err(|cause| failed(target, cause))?;
        let copied = copy_files(db.path(), staging, &Default::default())
            .and_then(|()| rename_into_place(staging, target, |cause| failed(target, cause)));
        if copied.is_err() {
            let _ = fs::remove_dir_all(staging);
        }
        copied
    })
}

/// Checks that `target` and its staging path are free, runs `copy` with the two, and makes the
/// result private.
fn copy_to_free_path(target: &Path, copy: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
    let target: PathBuf = target.components().collect();
    // RocksDB stages its copy here too, and would delete whatever it finds.
    let staging = target.with_added_extension("tmp");
    if let Some(taken) = [&target, &staging].into_iter().find(|it| it.symlink_metadata().is_ok()) {
        let name = taken.display().to_string();
        return Err(Error::AlreadyExists { kind: ObjectKind::Path, name });
    }
    copy(&target, &staging)?;
    create_private_dir(&target)
}

fn failed(target: &Path, cause: impl Into<BoxError>) -> Error {
    Error::io_from(format!("copy the partition logs to {}", target.display()), cause)
}
