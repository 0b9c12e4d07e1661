//! Tells whether a file was only appended to, so that a run can read on where the last one stopped.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
};

use serde::{Deserialize, Serialize};

use crate::{formats::text::Checkpoint, stamp::FileStamp};

/// A file's head is compared, and this many bytes at the end of what was read. Comparing all of it
/// would mean reading the whole file.
const END_BYTES: usize = 4096;

/// Where a run stopped in a file of plain text.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ResumePoint {
    pub prefix: Prefix,
    pub checkpoint: Checkpoint,
}

impl ResumePoint {
    /// Returns the offset to read from, if the stamp allows that the file was only appended to.
    pub fn offset(&self, stamp: &FileStamp) -> Option<u64> {
        // A file that changed and kept its length was rewritten.
        if stamp.file_id != self.prefix.file_id || stamp.length <= self.prefix.length {
            return None;
        }
        self.prefix.length.checked_sub(self.checkpoint.tail_bytes)
    }
}

/// Identifies the first `length` bytes of a file.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Prefix {
    file_id: Option<(u64, u64)>,
    pub length: u64,
    head_checksum: u32,
    end_checksum: u32,
}

impl Prefix {
    /// Returns the prefix that `stamp` covers, and moves the file's cursor. Returns `None` if the
    /// file is too short.
    pub fn of(file: &File, head: &[u8], stamp: &FileStamp) -> Option<Self> {
        Some(Self {
            file_id: stamp.file_id,
            length: stamp.length,
            head_checksum: crc32fast::hash(head),
            end_checksum: checksum_before(file, stamp.length)?,
        })
    }

    /// Returns whether `file`, which this prefix is of, still starts with an `earlier` one. It
    /// moves the file's cursor.
    pub fn extends(&self, earlier: &Self, file: &File) -> bool {
        self.head_checksum == earlier.head_checksum
            && checksum_before(file, earlier.length) == Some(earlier.end_checksum)
    }
}

fn checksum_before(mut file: &File, end: u64) -> Option<u32> {
    let mut bytes = [0; END_BYTES];
    file.seek(SeekFrom::Start(end.checked_sub(END_BYTES as u64)?)).ok()?;
    file.read_exact(&mut bytes).ok()?;
    Some(crc32fast::hash(&bytes))
}
