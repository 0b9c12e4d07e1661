//! Consistent copies of the database. One appears under its name only when it is complete.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rocksdb::{DB, checkpoint::Checkpoint};
use streambook_model::{Error, ObjectKind, Result};

use super::open::create_private;

/// Copies a database that is being written to.
pub(super) fn of_live(db: &DB, target: &Path) -> Result<()> {
    publish(target, |target, _| {
        let copy = Checkpoint::new(db).and_then(|copy| copy.create_checkpoint(target));
        copy.map_err(io::Error::other)
    })
}

/// Copies a read-only database, file by file. RocksDB's checkpoint would leave out its WAL.
pub(super) fn of_idle(db: &DB, target: &Path) -> Result<()> {
    publish(target, |target, staging| {
        fs::create_dir(staging)?;
        let copied = copy_files(db.path(), staging).and_then(|()| fs::rename(staging, target));
        copied.inspect_err(|_| drop(fs::remove_dir_all(staging)))
    })
}

fn publish(target: &Path, copy: impl FnOnce(&Path, &Path) -> io::Result<()>) -> Result<()> {
    let target: PathBuf = target.components().collect();
    // RocksDB stages its copy here too, and would delete whatever it finds.
    let staging = target.with_added_extension("tmp");
    if let Some(taken) = [&target, &staging].into_iter().find(|it| it.symlink_metadata().is_ok()) {
        let name = taken.display().to_string();
        return Err(Error::AlreadyExists { kind: ObjectKind::Path, name });
    }
    (copy(&target, &staging).and_then(|()| create_private(&target))).map_err(|error| {
        Error::io(format!("copy the partition logs to {}", target.display()), error)
    })
}

fn copy_files(from: &Path, to: &Path) -> io::Result<()> {
    create_private(to)?;
    for file in fs::read_dir(from)? {
        let file = file?;
        if file.path().is_file() {
            let mut copy = File::create_new(to.join(file.file_name()))?;
            io::copy(&mut File::open(file.path())?, &mut copy)?;
            copy.sync_all()?;
        }
    }
    #[cfg(unix)]
    File::open(to)?.sync_all()?;
    Ok(())
}
