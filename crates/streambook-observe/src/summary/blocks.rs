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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub feed: FeedId,
    pub first_ms: u64,
    /// The time from the first row to the last, rounded up. Seconds keep a block within 32 bytes.
    span_seconds: u32,
    offset: u64,
    pub length: u16,
    pub rows: u16,
    checksum: u32,
}

impl Block {
    /// Returns a block of one time. It has no gaps, so any store can read it.
    pub fn single(feed: FeedId, ms: u64) -> Self {
        Self { feed, first_ms: ms, span_seconds: 0, offset: 0, length: 0, rows: 1, checksum: 0 }
    }

    /// Returns a time that no row of the block exceeds.
    pub fn last_ms_max(&self) -> u64 {
        self.first_ms.saturating_add(u64::from(self.span_seconds) * 1000)
    }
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
            let span_ms = times[times.len() - 1] - times[0];
            blocks.push(Block {
                feed,
                first_ms: times[0],
                span_seconds: span_ms.div_ceil(1000).try_into().unwrap_or(u32::MAX),
                offset: self.append(&packed)?,
                length: packed.len() as u16,
                rows: times.len() as u16,
                checksum: crc32fast::hash(&packed),
            });
        }
        Ok(())
    }

    /// Copies `blocks` from another store, and returns the copies. It joins each feed's short
    /// blocks, since a live file adds one in every run.
    pub fn copy_from(&self, source: &Self, blocks: &mut [Block]) -> io::Result<Vec<Block>> {
        blocks.sort_unstable_by_key(|block| (block.feed, block.first_ms));
        let mut copies = Vec::new();
        for blocks in blocks.chunk_by(|a, b| a.feed == b.feed) {
            let feed = blocks[0].feed;
            let mut times = Vec::new();
            for block in blocks {
                let packed = source.read(block)?;
                if blocks.len() == 1 || usize::from(block.rows) >= BLOCK_ROWS / 2 {
                    copies.push(Block { offset: self.append(&packed)?, ..*block });
                    continue;
                }
                let mut ms = block.first_ms;
                let mut at = 0;
                times.push(ms);
                while let Some(gap) = next_gap(&packed, &mut at) {
                    ms = ms.saturating_add(gap);
                    times.push(ms);
                }
                if times.len() >= BLOCK_ROWS / 2 {
                    self.add(feed, &mut times, &mut copies)?;
                    times.clear();
                }
            }
            self.add(feed, &mut times, &mut copies)?;
        }
        Ok(copies)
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
        if packed.is_empty() {
            return Ok(packed);
        }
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
