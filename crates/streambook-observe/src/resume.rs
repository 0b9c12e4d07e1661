//! Tells whether a file was only appended to, so that a run can read on where the last one stopped.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use serde::{Deserialize, Serialize};

use crate::{
    formats::{chunks::HEAD_BYTES, text::Checkpoint},
    stamp::FileStamp,
};

/// This many bytes are compared at each end of what was read. Comparing all of it would mean
/// reading the whole file.
const COMPARED_BYTES: usize = HEAD_BYTES;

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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Prefix {
    file_id: Option<(u64, u64)>,
    pub length: u64,
    /// The checksums of the first and of the last [`COMPARED_BYTES`].
    checksums: [u32; 2],
}

impl Prefix {
    /// Returns the prefix that ends at `length`, and moves the file's cursor. It fails if the file
    /// is shorter than that, or `length` is shorter than the bytes that are compared.
    pub fn of(mut file: &File, length: u64) -> io::Result<Self> {
        let last = length.checked_sub(COMPARED_BYTES as u64).ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut bytes = [0; COMPARED_BYTES];
        let mut checksum = |offset| -> io::Result<u32> {
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(&mut bytes)?;
            Ok(crc32fast::hash(&bytes))
        };
        let checksums = [checksum(0)?, checksum(last)?];
        Ok(Self { file_id: FileStamp::of(&file.metadata()?).file_id, length, checksums })
    }

    /// Returns whether `file` still starts with this prefix, and moves the file's cursor.
    pub fn is_start_of(&self, file: &File) -> bool {
        Self::of(file, self.length).is_ok_and(|prefix| prefix == *self)
    }
}
