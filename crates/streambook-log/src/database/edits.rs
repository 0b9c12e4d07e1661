//! What a RocksDB MANIFEST says of the write-ahead logs that its database needs.
//!
//! RocksDB deletes a write-ahead log only after the edit that replaces it with a table is durable.
//! So a MANIFEST that has lost its last edits asks for a log that is gone.

use std::{ops::Range, path::Path};

use streambook_model::{Error, Place, Result};

use super::records::{Chunk, RecordReader};

/// The combined effect of all whole edits in a MANIFEST.
#[derive(Debug, Default)]
pub(super) struct Edits {
    /// The highest sequence number in any table.
    pub(super) last_sequence: u64,
    /// No edit knows of a file with this number or a higher one.
    pub(super) next_file: u64,
    /// At least one write-ahead log with a number in this range is still needed. Those with lower
    /// numbers are obsolete.
    pub(super) oldest_log: Range<u64>,
    /// An open starts a MANIFEST with edits that list the tables it made from the write-ahead logs,
    /// and only the last of them raises `next_file`. This is set if no edit has done so.
    pub(super) may_end_in_recovery: bool,
}

impl Edits {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let damaged = |cause: String| Error::damaged(Place::File(path.to_owned()), cause);
        let mut edits = Self::default();
        let mut unreadable = None;
        // The number of the oldest write-ahead log that is not obsolete.
        let mut first_kept = 0;
        // The log that was being written when `first_kept` was set has a lower number than this.
        let mut created_before = None;
        // For each flush, the number of the log that followed its data.
        let mut logs_after_flushes = Vec::new();
        let mut first_next_file = None;
        for chunk in RecordReader::open(path)? {
            let edit = match (chunk?, unreadable) {
                (Chunk::Unreadable(bytes), _) => {
                    unreadable = Some(bytes.start);
                    continue;
                }
                (Chunk::Record(_), Some(offset)) => {
                    return Err(damaged(format!("whole edits follow a bad one at byte {offset}")));
                }
                (Chunk::Record(bytes), None) => Edit::decode(&bytes)
                    .ok_or_else(|| damaged("it holds a malformed edit".to_owned()))?,
            };
            if edit.first_kept_log > first_kept {
                first_kept = edit.first_kept_log;
                created_before = None;
            }
            // The edits without a next file number are the summary of an earlier MANIFEST.
            if let Some(next_file) = edit.next_file {
                // The log that was being written then stays until a later edit gives it up.
                created_before.get_or_insert(next_file);
                first_next_file.get_or_insert(next_file);
                edits.next_file = next_file;
                if edit.last_sequence > edits.last_sequence {
                    logs_after_flushes.push(edit.log);
                }
            }
            edits.last_sequence = edits.last_sequence.max(edit.last_sequence);
        }
        // A flush of one column family leaves the log before it to the others.
        let bounds = logs_after_flushes.into_iter().filter(|&log| log > first_kept);
        let bound = created_before.ok_or_else(|| damaged("it is cut short".to_owned()))?;
        edits.oldest_log = first_kept..bounds.fold(bound, u64::min);
        edits.may_end_in_recovery = first_next_file == Some(edits.next_file);
        Ok(edits)
    }
}

/// The fields at the start of an edit. The later fields list tables, for which RocksDB can be
/// asked.
#[derive(Default)]
struct Edit {
    log: u64,
    next_file: Option<u64>,
    first_kept_log: u64,
    last_sequence: u64,
}

impl Edit {
    /// The tags are those of `version_edit.h`, which RocksDB never changes.
    fn decode(mut bytes: &[u8]) -> Option<Self> {
        const COMPARATOR: u64 = 1;
        const LOG: u64 = 2;
        const NEXT_FILE: u64 = 3;
        const LAST_SEQUENCE: u64 = 4;
        const PREVIOUS_LOG: u64 = 9;
        const FIRST_KEPT_LOG: u64 = 10;
        const MAX_COLUMN_FAMILY: u64 = 203;
        const DATABASE_ID: u64 = 8193;

        let mut edit = Self::default();
        while !bytes.is_empty() {
            match varint(&mut bytes)? {
                LOG => edit.log = varint(&mut bytes)?,
                NEXT_FILE => edit.next_file = Some(varint(&mut bytes)?),
                FIRST_KEPT_LOG => edit.first_kept_log = varint(&mut bytes)?,
                LAST_SEQUENCE => edit.last_sequence = varint(&mut bytes)?,
                PREVIOUS_LOG | MAX_COLUMN_FAMILY => drop(varint(&mut bytes)?),
                COMPARATOR | DATABASE_ID => {
                    let length = usize::try_from(varint(&mut bytes)?).ok()?;
                    bytes = bytes.get(length..)?;
                }
                _ => break,
            }
        }
        Some(edit)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let (number, rest) = unsigned_varint::decode::u64(bytes).ok()?;
    *bytes = rest;
    Some(number)
}
