//! The framing that RocksDB's write-ahead logs and its MANIFEST share.
//!
//! A file is a sequence of 32 KiB blocks. A record is stored as one or more fragments, each within a
//! block and with its own checksum. RocksDB's reader gives up at some kinds of damage as if the file
//! had ended there. This one goes on, so that a caller can see whether whole records follow.

use std::{
    fs::File,
    io::Read,
    ops::Range,
    path::{Path, PathBuf},
};

use streambook_model::Result;

use crate::files::failed_to;

const BLOCK_BYTES: usize = 32 * 1024;
/// A fragment's header is a checksum of four bytes, a length of two, and the kind.
const HEADER_BYTES: usize = 7;
/// The kinds of fragment that only a recycled write-ahead log has. Streambook never recycles one.
const RECYCLED_KINDS: [u8; 6] = [5, 6, 7, 8, 11, 131];

/// The next part of a file.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Chunk {
    /// A whole record.
    Record(Vec<u8>),
    /// Bytes that make no whole record, up to the next record or the end of the file.
    Unreadable(Range<u64>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FragmentKind {
    Whole,
    First,
    Middle,
    Last,
    /// This fragment names the previous write-ahead log, and is not a record.
    Predecessor,
}

/// Reads the chunks of a write-ahead log or a MANIFEST, in order.
#[derive(Debug)]
pub(super) struct RecordReader {
    path: PathBuf,
    file: File,
    block: Vec<u8>,
    block_offset: u64,
    /// How much of the block has been read.
    position: usize,
    /// A short block is the last, even if a writer has added to the file since.
    is_last_block: bool,
    /// The record that follows the unreadable bytes that were just reported.
    next_record: Option<Vec<u8>>,
}

impl RecordReader {
    /// Opens a file only for reading.
    pub(super) fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: File::open(path).map_err(failed_to("open", path))?,
            block: Vec::with_capacity(BLOCK_BYTES),
            block_offset: 0,
            position: 0,
            is_last_block: false,
            next_record: None,
        })
    }

    /// Returns the offset of a header with one of [`RECYCLED_KINDS`], if RocksDB's reader would
    /// come to one.
    pub(super) fn find_recycled_header(mut self) -> Result<Option<u64>> {
        while self.has_more()? {
            let start = self.position;
            if self.take_fragment().is_none() {
                let kind = self.block.get(start + HEADER_BYTES - 1);
                if kind.is_some_and(|kind| RECYCLED_KINDS.contains(kind)) {
                    return Ok(Some(self.block_offset + start as u64));
                }
                // RocksDB's reader skips the rest of a block after any other bad fragment.
                self.position = self.block.len();
            }
        }
        Ok(None)
    }

    fn read(&mut self) -> Result<Option<Chunk>> {
        if let Some(record) = self.next_record.take() {
            return Ok(Some(Chunk::Record(record)));
        }
        // The offset of the first byte that belongs to no whole record.
        let mut unreadable: Option<u64> = None;
        // The offset and the bytes of a record whose last fragment is still to come.
        let mut partial: Option<(u64, Vec<u8>)> = None;
        while self.has_more()? {
            let offset = self.block_offset + self.position as u64;
            let (start, record) = match (self.take_fragment(), partial.take()) {
                (Some((FragmentKind::Predecessor, _)), None) => continue,
                (Some((kind @ (FragmentKind::Whole | FragmentKind::First), bytes)), abandoned) => {
                    unreadable = unreadable.or(abandoned.map(|(start, _)| start));
                    let bytes = self.block[bytes].to_vec();
                    if kind == FragmentKind::First {
                        partial = Some((offset, bytes));
                        continue;
                    }
                    (offset, bytes)
                }
                (
                    Some((kind @ (FragmentKind::Middle | FragmentKind::Last), bytes)),
                    Some((start, mut record)),
                ) => {
                    record.extend_from_slice(&self.block[bytes]);
                    if kind == FragmentKind::Middle {
                        partial = Some((start, record));
                        continue;
                    }
                    (start, record)
                }
                (_, abandoned) => {
                    unreadable.get_or_insert(abandoned.map_or(offset, |(start, _)| start));
                    continue;
                }
            };
            let Some(first) = unreadable else { return Ok(Some(Chunk::Record(record))) };
            self.next_record = Some(record);
            return Ok(Some(Chunk::Unreadable(first..start)));
        }
        let end = self.block_offset + self.block.len() as u64;
        let first = unreadable.or(partial.map(|(start, _)| start));
        Ok(first.map(|first| Chunk::Unreadable(first..end)))
    }

    /// Returns whether any bytes are left. It first loads the next block if no header fits in the
    /// rest of this one, which is then padding.
    fn has_more(&mut self) -> Result<bool> {
        if !self.is_last_block && self.position + HEADER_BYTES > self.block.len() {
            self.block_offset += self.block.len() as u64;
            self.position = 0;
            self.block.clear();
            let read = (&self.file).take(BLOCK_BYTES as u64).read_to_end(&mut self.block);
            read.map_err(failed_to("read", &self.path))?;
            self.is_last_block = self.block.len() < BLOCK_BYTES;
        }
        Ok(self.position < self.block.len())
    }

    /// Consumes the fragment that starts here, and returns its kind and the range of its content.
    /// If no valid fragment starts here, it consumes one byte.
    fn take_fragment(&mut self) -> Option<(FragmentKind, Range<usize>)> {
        let start = self.position;
        self.position += 1;
        let &[a, b, c, d, low, high, kind] = self.block[start..].first_chunk::<HEADER_BYTES>()?;
        let kind = match kind {
            1 => FragmentKind::Whole,
            2 => FragmentKind::First,
            3 => FragmentKind::Middle,
            4 => FragmentKind::Last,
            130 => FragmentKind::Predecessor,
            _ => return None,
        };
        let content = start + HEADER_BYTES;
        let end = content + usize::from(u16::from_le_bytes([low, high]));
        // The checksum covers the kind too, and is stored masked.
        let checksum = crc32c::crc32c(self.block.get(content - 1..end)?);
        if checksum.rotate_right(15).wrapping_add(0xa282_ead8) != u32::from_le_bytes([a, b, c, d]) {
            return None;
        }
        self.position = end;
        Some((kind, content..end))
    }
}

impl Iterator for RecordReader {
    type Item = Result<Chunk>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// Whether a record that starts at the sequence number `start` can follow this many unreadable
/// bytes, where `expected` was due. If not, it is part of a payload that only looks like a record.
pub(super) fn can_follow(start: u64, expected: u64, unreadable_bytes: u64) -> bool {
    // Each lost change took more than a byte.
    start.checked_sub(expected).is_some_and(|lost| lost <= unreadable_bytes)
}

/// Returns the sequence numbers that a record of a write-ahead log uses, one for each of its
/// changes.
pub(super) fn sequences(batch: &[u8]) -> Option<Range<u64>> {
    let (first, rest) = batch.split_first_chunk()?;
    let first = u64::from_le_bytes(*first);
    let count = u32::from_le_bytes(*rest.first_chunk()?);
    Some(first..first.checked_add(count.into())?)
}
