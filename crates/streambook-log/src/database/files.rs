//! Finding the files of a RocksDB database, and classifying RocksDB's errors about them.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use streambook_model::{Error, Place, Result};

use crate::files::{failed_to, read_if_present};

/// The numbers of a database's write-ahead logs and tables, in ascending order.
#[derive(Default)]
pub(super) struct FileNumbers {
    pub(super) logs: Vec<u64>,
    pub(super) tables: Vec<u64>,
}

impl FileNumbers {
    pub(super) fn in_directory(path: &Path) -> Result<Self> {
        let mut numbers = Self::default();
        for entry in std::fs::read_dir(path).map_err(failed_to("list", path))? {
            let name = entry.map_err(failed_to("list", path))?.file_name();
            match name.to_str().and_then(|name| name.split_once('.')) {
                Some((number, "log")) => numbers.logs.extend(number.parse::<u64>()),
                Some((number, "sst")) => numbers.tables.extend(number.parse::<u64>()),
                _ => {}
            }
        }
        numbers.logs.sort_unstable();
        numbers.tables.sort_unstable();
        Ok(numbers)
    }
}

pub(super) fn log_path(database: &Path, number: u64) -> PathBuf {
    database.join(format!("{number:06}.log"))
}

/// Returns the number and the path of the MANIFEST that `CURRENT` names.
pub(super) fn current_manifest(database: &Path) -> Result<(u64, PathBuf)> {
    let path = database.join("CURRENT");
    let Some(content) = read_if_present(&path)? else {
        return Err(Error::damaged(Place::File(database.to_owned()), "the database is missing"));
    };
    let name = str::from_utf8(&content).ok().and_then(|it| it.strip_suffix('\n'));
    let number = name.and_then(|it| it.strip_prefix("MANIFEST-")?.parse().ok());
    match (name, number) {
        (Some(name), Some(number)) => Ok((number, database.join(name))),
        _ => Err(Error::damaged(Place::File(path), "it names no MANIFEST")),
    }
}

/// Returns the size of a file whose absence is damage.
pub(super) fn size_of_required(path: &Path) -> Result<u64> {
    match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            Err(Error::damaged(Place::File(path.to_owned()), "it is missing"))
        }
        metadata => Ok(metadata.map_err(failed_to("read", path))?.len()),
    }
}

/// Converts RocksDB's error about `place` into [`Error::Damaged`] or [`Error::Io`].
pub fn fault(place: Place, cause: &rocksdb::Error) -> Error {
    // RocksDB calls a lost table file an I/O error, though no retry brings it back, and its binding
    // gives nothing but the text.
    let is_lost = cause.as_ref().ends_with(".sst: No such file or directory");
    if is_lost || cause.kind() == rocksdb::ErrorKind::Corruption {
        Error::damaged(place, cause)
    } else {
        Error::io_from(format_args!("access {place}"), cause.clone())
    }
}
