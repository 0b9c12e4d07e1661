//! The checks that a database gets before it is opened. None of them writes anything.

use std::path::Path;

use rocksdb::{DB, DBWithThreadMode, ThreadMode};
use streambook_model::{Error, Place, Result};

use super::{
    edits::Edits,
    files::{FileNumbers, current_manifest, fault, log_path, size_of_required},
    records::{Chunk, RecordReader, can_follow, sequences},
    witness::{ManifestEnd, Progress},
};

/// How a database was written, which decides what a crash can have left of its write-ahead logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Writes {
    /// Each write was synced before the next, so only the very last can be torn.
    Synced,
    /// As `Synced`, but the database may be a checkpoint, which has no write-ahead log until it is
    /// opened.
    SyncedOrCheckpoint,
    /// Writes were not synced, so a power cut can leave holes anywhere.
    Unsynced,
}

/// Runs every check on a database that has no writer, and returns it as `open_read_only` opened it.
/// `witness` is the path of its [`Witness`](super::Witness), which need not exist.
///
/// # Errors
/// [`Error::Damaged`], a file could not be read, or `open_read_only` failed.
pub fn open_checked(
    path: &Path,
    writes: Writes,
    witness: &Path,
    open_read_only: impl FnOnce() -> Result<DB>,
) -> Result<DB> {
    let intact_logs = check_for_loss(path, writes, Some(witness))?;
    require_no_recycled_record(path, &intact_logs)?;
    let db = open_read_only()?;
    require_table_files(&db)?;
    require_recovered_tables(&db, witness)?;
    Ok(db)
}

/// Runs [`check`] and [`require_openable`] for the source log, which a reader may open even if it
/// has lost its end. Such a loss is returned as a value, and anything else as an error.
pub(crate) fn find_loss(path: &Path, writes: Writes) -> Result<Option<Error>> {
    let (intact_logs, loss) = match check_for_loss(path, writes, None) {
        Ok(intact_logs) => (intact_logs, None),
        Err(loss @ Error::Damaged { .. }) => (Vec::new(), Some(loss)),
        Err(error) => return Err(error),
    };
    require_no_recycled_record(path, &intact_logs)?;
    Ok(loss)
}

/// Checks that a database has lost nothing from its MANIFEST or its write-ahead logs, and that it
/// is not behind the [`Witness`](super::Witness) at `witness`, if that file exists. A writer may be
/// running.
///
/// # Errors
/// [`Error::Damaged`], or a file could not be read.
pub fn check(path: &Path, writes: Writes, witness: Option<&Path>) -> Result<()> {
    check_for_loss(path, writes, witness).map(drop)
}

/// Does the work of [`check`]. Returns the numbers of the write-ahead logs that it read to their
/// end without meeting a bad byte, so that no later check has to read them again.
fn check_for_loss(path: &Path, writes: Writes, witness: Option<&Path>) -> Result<Vec<u64>> {
    // The witness is read first, since a running writer may advance both it and the database.
    let witnessed = match witness {
        Some(witness) => Progress::read(witness)?,
        None => None,
    };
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
        return Ok(Vec::new());
    }

    let LogScan { last_sequence: last, intact_logs } = scan_logs(path, &logs, edits.last_sequence)?;
    match witnessed {
        Some(Progress { sequence, .. }) if sequence > last => Err(Error::damaged(
            Place::File(path.to_owned()),
            format_args!("it ends at change {last}, but its witness saw it reach {sequence}"),
        )),
        _ => Ok(intact_logs),
    }
}

/// Checks that RocksDB would finish opening a database, which must exist and have no writer. One
/// flipped bit can make a record look recycled, and RocksDB 11.8 then reads that record for ever.
///
/// # Errors
/// [`Error::Damaged`], or a file could not be read.
pub fn require_openable(path: &Path) -> Result<()> {
    require_no_recycled_record(path, &[])
}

/// Does the work of [`require_openable`]. It skips `intact_logs`, since a record that looks recycled
/// is a bad one.
fn require_no_recycled_record(path: &Path, intact_logs: &[u64]) -> Result<()> {
    let (_, manifest) = current_manifest(path)?;
    size_of_required(&manifest)?;
    let mut logs = FileNumbers::in_directory(path)?.logs;
    logs.retain(|number| !intact_logs.contains(number));
    for file in logs.into_iter().map(|number| log_path(path, number)).chain([manifest]) {
        if let Some(offset) = RecordReader::open(&file)?.find_recycled_header()? {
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
/// [`Error::Damaged`], or a file operation failed.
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
fn require_recovered_tables(db: &DB, witness: &Path) -> Result<()> {
    if Progress::read(witness)?.is_some() {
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

/// Returns the sequence number that the oldest write-ahead log starts with, if it starts with a
/// record.
fn first_sequence(database: &Path, logs: &[u64]) -> Result<Option<u64>> {
    let Some(&oldest) = logs.first() else { return Ok(None) };
    Ok(match RecordReader::open(&log_path(database, oldest))?.next().transpose()? {
        Some(Chunk::Record(batch)) => sequences(&batch).map(|changes| changes.start),
        Some(Chunk::Unreadable(_)) | None => None,
    })
}

struct LogScan {
    /// The sequence number of the database's last change.
    last_sequence: u64,
    /// The write-ahead logs that consist of whole records only.
    intact_logs: Vec<u64>,
}

/// Reads the write-ahead logs, and checks that no change is missing before their last one. The
/// tables hold the changes through `flushed`.
fn scan_logs(database: &Path, logs: &[u64], flushed: u64) -> Result<LogScan> {
    let mut intact_logs = Vec::new();
    let mut next: Option<u64> = None;
    for &number in logs {
        let path = log_path(database, number);
        let damaged = |cause: String| Error::damaged(Place::File(path.clone()), cause);
        let mut first_unreadable = None;
        let mut unreadable_bytes = 0;
        for chunk in RecordReader::open(&path)? {
            let changes = match chunk? {
                Chunk::Record(batch) => sequences(&batch),
                Chunk::Unreadable(bytes) => {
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
        if first_unreadable.is_none() {
            intact_logs.push(number);
        }
    }
    let last_sequence = next.map_or(0, |next| next.saturating_sub(1)).max(flushed);
    Ok(LogScan { last_sequence, intact_logs })
}
