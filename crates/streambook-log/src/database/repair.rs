//! Rebuilding a damaged database in scratch space, from its tables and its write-ahead logs,
//! whatever its MANIFEST says. The original is only read.

use std::{os::unix::fs::symlink, path::Path};

use rocksdb::{DB, DEFAULT_COLUMN_FAMILY_NAME, Options, WriteBatch};
use streambook_model::{Error, Result};

use super::{
    edits::Edits,
    files::{FileNumbers, current_manifest, log_path},
    records::{Chunk, RecordReader, can_follow, sequences},
    witness::Progress,
};
use crate::files::failed_to;

/// Makes a database in the empty directory `scratch` from the tables of `original`. RocksDB leaves
/// out a whole table if one of its blocks is damaged.
///
/// `families` are the column families besides the default one, in the order of their creation.
///
/// # Errors
/// A file operation failed.
pub fn repair_tables(
    original: &Path,
    scratch: &Path,
    mut options: Options,
    families: &[&str],
) -> Result<DB> {
    let absolute = std::path::absolute(original).map_err(failed_to("find", original))?;
    for name in table_names(original)? {
        // Tables never change, and moving or deleting a link leaves its target alone.
        symlink(absolute.join(&name), scratch.join(name)).map_err(failed_to("fill", scratch))?;
    }
    options.set_disable_auto_compactions(true);
    options.create_missing_column_families(true);
    DB::repair(&options, scratch).map_err(failed)?;
    // The binding would give the default family other options, unless it is named.
    let names = [DEFAULT_COLUMN_FAMILY_NAME].iter().chain(families);
    let families = names.map(|name| (name, options.clone()));
    DB::open_cf_with_opts(&options, scratch, families).map_err(failed)
}

/// Applies every whole record of the write-ahead logs of `original` to its repaired tables, and
/// returns the last sequence number that was reached. It calls `at_gap` wherever records may be
/// missing.
///
/// RocksDB's own repair would give up the rest of a 32 KiB block after a bad record.
///
/// # Errors
/// A file operation failed.
pub fn replay_logs(original: &Path, repaired: &DB, mut at_gap: impl FnMut()) -> Result<u64> {
    // A compaction may have erased the sequence numbers in the tables.
    let edits = current_manifest(original).and_then(|(_, manifest)| Edits::read(&manifest));
    let flushed = edits.map_or(0, |it| it.last_sequence).max(repaired.latest_sequence_number());
    let logs = files_of(original)?.logs;
    if logs.is_empty() {
        at_gap();
    }
    let mut next: Option<u64> = None;
    for number in logs {
        // Any number of changes may be lost before the first record of a file.
        let mut unreadable_bytes = u64::MAX;
        for chunk in RecordReader::open(&log_path(original, number))? {
            let batch = match chunk? {
                Chunk::Record(batch) => batch,
                Chunk::Unreadable(bytes) => {
                    unreadable_bytes = unreadable_bytes.saturating_add(bytes.end - bytes.start);
                    at_gap();
                    continue;
                }
            };
            let Some(changes) = sequences(&batch) else { continue };
            if next.is_some_and(|next| !can_follow(changes.start, next, unreadable_bytes)) {
                at_gap();
                continue;
            }
            if changes.start > next.unwrap_or(flushed + 1) {
                at_gap();
            }
            repaired.write_without_wal(WriteBatch::from_data(&batch)).map_err(failed)?;
            next = Some(changes.end);
            unreadable_bytes = 0;
        }
    }
    Ok(next.map_or(0, |next| next.saturating_sub(1)).max(flushed))
}

/// Returns the sequence number that a database reached, if its witness is readable.
pub fn witnessed_sequence(witness: &Path) -> Option<u64> {
    Progress::read(witness).ok()?.map(|progress| progress.sequence)
}

/// Lists the table files in a directory. A missing directory has none.
///
/// # Errors
/// It cannot be listed.
pub fn table_names(database: &Path) -> Result<Vec<String>> {
    Ok(files_of(database)?.tables.iter().map(|number| format!("{number:06}.sst")).collect())
}

fn files_of(database: &Path) -> Result<FileNumbers> {
    if !database.try_exists().map_err(failed_to("find", database))? {
        return Ok(FileNumbers::default());
    }
    FileNumbers::in_directory(database)
}

fn failed(cause: rocksdb::Error) -> Error {
    Error::io_from("repair a database in scratch space", cause)
}
