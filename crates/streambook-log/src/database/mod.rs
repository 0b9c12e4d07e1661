//! The checks that every RocksDB database of a store gets before it is opened for writing.
//!
//! RocksDB takes some damage for the torn end of a file, and opens. A writable open then deletes
//! the write-ahead logs and every table that the MANIFEST no longer lists, and with them the
//! evidence. So a writer first calls [`check`] and [`require_openable`], and then
//! [`require_table_files`] on a read-only open.

mod edits;
mod in_place;
mod records;
mod repair;
mod scan;
mod witness;

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use rocksdb::{DB, DBWithThreadMode, ThreadMode};
use streambook_model::{Error, Place, Result};

use self::{
    edits::Edits,
    records::can_follow,
    witness::{ManifestEnd, Reached},
};
pub use self::{
    in_place::OpenDirectory,
    records::{Piece, Pieces, sequences},
    repair::{repair_tables, replay_logs, table_names, witnessed_sequence},
    scan::read_all,
    witness::Witness,
};
use crate::files::{failed_to, read_if_present};

/// How a database was written, which decides what a crash can have left of its write-ahead logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// Each was synced before the next, so only the very last can be torn.
    Synced,
    /// As `Synced`, but it may be a checkpoint, which has no write-ahead log until it is opened.
    SyncedOrCheckpoint,
    /// They were not synced, so a power cut can leave holes anywhere.
    Unsynced,
}

/// Checks that a database has lost nothing from its MANIFEST or its write-ahead logs, and that it
/// is not behind the [`Witness`] at `witness`, if that file exists. It writes nothing.
///
/// # Errors
/// [`Error::Damaged`], or a file could not be read.
pub fn check(path: &Path, writes: Writes, witness: Option<&Path>) -> Result<()> {
    // The witness comes first, since a running writer may advance both.
    let witnessed = witness.map(Reached::read).transpose()?.flatten();
    let (number, manifest) = current_manifest(path)?;
    let bytes = size_of_required(&manifest)?;
    if witnessed.is_some_and(|it| it.manifest > ManifestEnd { number, bytes }) {
        let cause = "it is shorter or older than its witness saw it";
        return Err(Error::damaged(Place::File(manifest), cause));
    }

    let edits = Edits::read(&manifest)?;
    let FileNumbers { mut logs, tables } = FileNumbers::in_directory(path)?;
    logs.retain(|&log| log >= edits.oldest_log.start);
    if !logs.iter().any(|log| edits.oldest_log.contains(log)) {
        if let Some(&table) = tables.iter().find(|&&table| table >= edits.next_file) {
            let cause = format!("it has lost its last edits, and with them {table:06}.sst");
            return Err(Error::damaged(Place::File(manifest), cause));
        }
        let may_be_checkpoint = writes == Writes::SyncedOrCheckpoint && witnessed.is_none();
        if !may_be_checkpoint {
            let cause = "a write-ahead log that its MANIFEST needs is missing";
            return Err(Error::damaged(Place::File(path.to_owned()), cause));
        }
    }
    if writes == Writes::Unsynced {
        // A power cut can leave holes after the first record, but only a lost table leaves one
        // before it.
        if first_sequence(path, &logs)?.is_some_and(|first| first > edits.last_sequence + 1) {
            let cause = "it has lost its last edits, and with them a table";
            return Err(Error::damaged(Place::File(manifest), cause));
        }
        return Ok(());
    }

    let last = last_sequence(path, &logs, edits.last_sequence)?;
    match witnessed {
        Some(Reached { sequence, .. }) if sequence > last => Err(Error::damaged(
            Place::File(path.to_owned()),
            format_args!("it ends at change {last}, but its witness saw it reach {sequence}"),
        )),
        _ => Ok(()),
    }
}

/// Checks that RocksDB would finish opening a database, which must exist and have no writer. One
/// flipped bit can make a record look recycled, and RocksDB 11.8 then reads that record for ever.
///
/// # Errors
/// [`Error::Damaged`], or a file could not be read.
pub fn require_openable(path: &Path) -> Result<()> {
    let (_, manifest) = current_manifest(path)?;
    size_of_required(&manifest)?;
    let logs = FileNumbers::in_directory(path)?.logs;
    for file in logs.into_iter().map(|number| log_path(path, number)).chain([manifest]) {
        if let Some(offset) = Pieces::of(&file)?.find_recycled_header()? {
            let cause = format!("the record at byte {offset} is of a wrong kind");
            return Err(Error::damaged(Place::File(file), cause));
        }
    }
    Ok(())
}

/// Checks that each table of a database is there, at its full size. RocksDB opens most of them only
/// when a row in one is read.
///
/// # Errors
/// [`Error::Damaged`], or the file system refused.
pub fn require_table_files<T: ThreadMode>(db: &DBWithThreadMode<T>) -> Result<()> {
    let tables = db.live_files().map_err(|cause| fault(Place::File(db.path().into()), &cause))?;
    for table in tables {
        let path = db.path().join(table.name.trim_start_matches('/'));
        let bytes = size_of_required(&path)?;
        if bytes != table.size as u64 {
            let cause = format!("it has {bytes} bytes, and should have {}", table.size);
            return Err(Error::damaged(Place::File(path), cause));
        }
    }
    Ok(())
}

/// Checks that a database's MANIFEST lists the tables that its last writable open made. That open
/// also made the only write-ahead log, so [`check`] misses their loss unless there is a `witness`.
///
/// # Errors
/// [`Error::Damaged`], or the file system refused.
pub fn require_recovered_tables(db: &DB, witness: &Path) -> Result<()> {
    if Reached::read(witness)?.is_some() {
        return Ok(());
    }
    let (_, manifest) = current_manifest(db.path())?;
    let edits = Edits::read(&manifest)?;
    if !edits.may_end_in_recovery {
        return Ok(());
    }
    let listed = db.live_files().map_err(|cause| fault(Place::File(db.path().into()), &cause))?;
    for table in FileNumbers::in_directory(db.path())?.tables {
        let name = format!("{table:06}.sst");
        let is_listed = listed.iter().any(|it| it.name.trim_start_matches('/') == name);
        if (edits.oldest_log.start..edits.next_file).contains(&table) && !is_listed {
            let cause = format!("it has lost its last edits, and with them {name}");
            return Err(Error::damaged(Place::File(manifest), cause));
        }
    }
    Ok(())
}

/// RocksDB's error about `place`, as damage or as a failure to get at it.
pub fn fault(place: Place, cause: &rocksdb::Error) -> Error {
    // RocksDB calls a lost table file an I/O error, though no retry brings it back, and its binding
    // gives nothing but the text.
    let is_lost = cause.as_ref().ends_with(".sst: No such file or directory");
    if is_lost || cause.kind() == rocksdb::ErrorKind::Corruption {
        Error::damaged(place, cause)
    } else {
        Error::io(format_args!("access {place}"), cause)
    }
}

/// The sequence number that the oldest write-ahead log starts with, if it starts with a record.
fn first_sequence(database: &Path, logs: &[u64]) -> Result<Option<u64>> {
    let Some(&oldest) = logs.first() else { return Ok(None) };
    Ok(match Pieces::of(&log_path(database, oldest))?.next().transpose()? {
        Some(Piece::Record(batch)) => sequences(&batch).map(|changes| changes.start),
        Some(Piece::Unreadable(_)) | None => None,
    })
}

fn log_path(database: &Path, number: u64) -> PathBuf {
    database.join(format!("{number:06}.log"))
}

/// The sequence number of the last change, provided that none before it is missing. The tables hold
/// those through `flushed`.
fn last_sequence(database: &Path, logs: &[u64], flushed: u64) -> Result<u64> {
    let mut next: Option<u64> = None;
    for &number in logs {
        let path = log_path(database, number);
        let damaged = |cause: String| Error::damaged(Place::File(path.clone()), cause);
        let (mut first_unreadable, mut unreadable_bytes) = (None, 0);
        for piece in Pieces::of(&path)? {
            let changes = match piece? {
                Piece::Record(batch) => sequences(&batch),
                Piece::Unreadable(bytes) => {
                    first_unreadable.get_or_insert(bytes.start);
                    unreadable_bytes += bytes.end - bytes.start;
                    continue;
                }
            };
            let Some(changes) = changes else { continue };
            let expected = next.unwrap_or(flushed + 1);
            if let Some(offset) = first_unreadable {
                if !can_follow(changes.start, expected, unreadable_bytes) {
                    continue;
                }
                return Err(damaged(format!("whole records follow a bad one at byte {offset}")));
            }
            if changes.start > expected {
                let last = changes.start - 1;
                return Err(damaged(format!(
                    "the changes {expected} to {last} before it are lost"
                )));
            }
            next = Some(changes.end);
        }
    }
    Ok(next.map_or(0, |next| next.saturating_sub(1)).max(flushed))
}

/// The number and the path of the MANIFEST that `CURRENT` names.
fn current_manifest(database: &Path) -> Result<(u64, PathBuf)> {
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

fn size_of_required(path: &Path) -> Result<u64> {
    match path.metadata() {
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            Err(Error::damaged(Place::File(path.to_owned()), "it is missing"))
        }
        metadata => Ok(metadata.map_err(failed_to("read", path))?.len()),
    }
}

/// The numbers of a database's files, in order.
#[derive(Default)]
struct FileNumbers {
    logs: Vec<u64>,
    tables: Vec<u64>,
}

impl FileNumbers {
    fn in_directory(path: &Path) -> Result<Self> {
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
