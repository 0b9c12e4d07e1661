//! Sorted runs of times, packed small, in memory or on disk.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom, Write},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::FeedId;

/// A merge holds one block of each run that overlaps the others, so blocks are short.
const BLOCK_ROWS: usize = 4096;
/// Packed bytes that stay in memory. The rest go to a file.
const RESIDENT_BYTES: usize = 16 * 1024 * 1024;

/// Some times of one feed in order: the first, and where the gaps after it are stored as varints.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Block {
    pub feed: FeedId,
    pub first_ms: u64,
    pub offset: u64,
    pub length: u16,
    pub rows: u16,
    checksum: u32,
}

/// Bytes that only grow: the start in a file, and the rest in memory.
#[derive(Default)]
pub(crate) struct BlockStore(Mutex<Bytes>);

#[derive(Default)]
struct Bytes {
    file: Option<File>,
    file_length: u64,
    resident: Vec<u8>,
}

impl BlockStore {
    /// Continues after the first `file_length` bytes of a cache.
    pub fn in_file(file: File, file_length: u64) -> Self {
        Self(Mutex::new(Bytes { file: Some(file), file_length, resident: Vec::new() }))
    }

    /// Sorts and stores `times`.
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
            const _: () = assert!(10 * BLOCK_ROWS <= u16::MAX as usize);
            let (length, rows) = (packed.len() as u16, times.len() as u16);
            let (offset, checksum) = (self.append(&packed)?, crc32fast::hash(&packed));
            blocks.push(Block { feed, first_ms: times[0], offset, length, rows, checksum });
        }
        Ok(())
    }

    /// Returns where `bytes` start.
    pub fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let mut store = self.0.lock();
        if store.resident.len() + bytes.len() > RESIDENT_BYTES {
            store.spill()?;
        }
        let offset = store.file_length + store.resident.len() as u64;
        store.resident.extend_from_slice(bytes);
        Ok(offset)
    }

    /// The packed gaps of `block`. Damage is [`io::ErrorKind::InvalidData`].
    pub fn read(&self, block: &Block) -> io::Result<Vec<u8>> {
        let mut packed = vec![0; block.length.into()];
        let found = self.0.lock().read(block.offset, &mut packed);
        match found {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => Err(error),
            Ok(()) if crc32fast::hash(&packed) == block.checksum => Ok(packed),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "stored times are damaged")),
        }
    }

    pub fn length(&self) -> u64 {
        let store = self.0.lock();
        store.file_length + store.resident.len() as u64
    }

    /// Writes everything out, and then `header` over the first bytes.
    pub fn finish(&self, header: &[u8]) -> io::Result<()> {
        let mut store = self.0.lock();
        let file = store.spill()?;
        file.rewind()?;
        file.write_all(header)
    }
}

impl Bytes {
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

/// Takes the next gap off the packed bytes of a block.
#[inline]
pub(super) fn next_gap(packed: &[u8], at: &mut usize) -> Option<u64> {
    let (mut gap, mut shift) = (0, 0);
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
