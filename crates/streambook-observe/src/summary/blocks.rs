//! Stores sorted runs of times as delta-encoded blocks, in memory or on disk.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::feeds::FeedId;

/// A merge holds one block of each run that overlaps the others, so blocks are short.
const BLOCK_ROWS: usize = 4096;
// A gap takes at most ten bytes, and a block's length must fit in a `u16`.
const _: () = assert!(10 * BLOCK_ROWS <= u16::MAX as usize);
/// This many packed bytes stay in memory. The rest go to a file.
const RESIDENT_BYTES: usize = 16 * 1024 * 1024;

/// A sorted run of one feed's times. It holds the first time, and the location of the gaps after
/// it, which are stored as varints.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Block {
    pub feed: FeedId,
    pub first_ms: u64,
    pub offset: u64,
    pub length: u16,
    pub rows: u16,
    checksum: u32,
}

/// An append-only sequence of bytes, whose start is in a file and whose end is in memory.
#[derive(Default)]
pub(crate) struct BlockStore(Mutex<Storage>);

#[derive(Default)]
struct Storage {
    file: Option<File>,
    file_length: u64,
    resident: Vec<u8>,
}

impl BlockStore {
    /// Returns a store that appends after the first `file_length` bytes of a cache file.
    pub fn in_file(file: File, file_length: u64) -> Self {
        Self(Mutex::new(Storage { file: Some(file), file_length, resident: Vec::new() }))
    }

    /// Sorts and stores `times`, and adds their blocks to `blocks`.
    pub fn add(&self, feed: FeedId, times: &mut [u64], blocks: &mut Vec<Block>) -> io::Result<()> {
        times.sort_unstable();
        let mut packed = Vec::with_capacity(2 * times.len().min(BLOCK_ROWS));
        for times in times.chunks(BLOCK_ROWS) {
            packed.clear();
            for pair in times.windows(2) {
                let mut gap = pair[1] - pair[0];
                while gap >= 0x80 {
                    packed.push(gap as u8 | 0x80);
                    gap >>= 7;
                }
                packed.push(gap as u8);
            }
            blocks.push(Block {
                feed,
                first_ms: times[0],
                offset: self.append(&packed)?,
                length: packed.len() as u16,
                rows: times.len() as u16,
                checksum: crc32fast::hash(&packed),
            });
        }
        Ok(())
    }

    /// Appends `bytes`, and returns their offset.
    pub fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let mut storage = self.0.lock();
        if storage.resident.len() + bytes.len() > RESIDENT_BYTES {
            storage.spill()?;
        }
        let offset = storage.file_length + storage.resident.len() as u64;
        storage.resident.extend_from_slice(bytes);
        Ok(offset)
    }

    /// Returns the packed gaps of `block`. Damage is reported as [`io::ErrorKind::InvalidData`].
    pub fn read(&self, block: &Block) -> io::Result<Vec<u8>> {
        let mut packed = vec![0; block.length.into()];
        let outcome = self.0.lock().read(block.offset, &mut packed);
        match outcome {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            Ok(()) if crc32fast::hash(&packed) == block.checksum => Ok(packed),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "stored times are damaged")),
        }
    }

    pub fn length(&self) -> u64 {
        let storage = self.0.lock();
        storage.file_length + storage.resident.len() as u64
    }

    /// Writes everything to the file, and then writes `header` over its first bytes.
    pub fn finish(&self, header: &[u8]) -> io::Result<()> {
        let mut storage = self.0.lock();
        let file = storage.spill()?;
        file.rewind()?;
        file.write_all(header)
    }
}

impl Storage {
    /// Moves the resident bytes to the file. Without a cache, it creates a temporary one.
    fn spill(&mut self) -> io::Result<&mut File> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(self.file_length))?;
        file.write_all(&self.resident)?;
        self.file_length += self.resident.len() as u64;
        self.resident.clear();
        Ok(file)
    }

    fn read(&mut self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        match &mut self.file {
            Some(file) if offset < self.file_length => {
                file.seek(SeekFrom::Start(offset))?;
                file.read_exact(into)
            }
            _ => {
                let start = usize::try_from(offset - self.file_length).unwrap_or(usize::MAX);
                self.resident.get(start..).unwrap_or_default().read_exact(into)
            }
        }
    }
}

/// Decodes the gap at offset `at` of a block's packed bytes, and advances `at`.
#[inline]
pub(super) fn next_gap(packed: &[u8], at: &mut usize) -> Option<u64> {
    let mut gap = 0;
    let mut shift = 0;
    loop {
        let byte = *packed.get(*at)?;
        *at += 1;
        gap |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(gap);
        }
        shift += 7;
    }
}
