//! Reading an archive a block at a time. No entry is returned before its whole block is checked.

use std::{
    collections::VecDeque,
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use bytes::Bytes;
use streambook_model::{Error, Place, Position, Result};

use super::{
    block::{BLOCK_BYTES, CONTENT_BYTES_MAX, Seal, seal_block},
    header::ArchiveHeader,
};
use crate::{files::failed_to, record::Record};

/// The entries of an archive. It ends after its first error, which names the first index in doubt.
pub struct ArchiveReader<R = File> {
    input: R,
    path: PathBuf,
    header: ArchiveHeader,
    seal: Seal,
    /// The entries of the current block that have yet to be returned.
    pending: VecDeque<Record>,
    /// The last entry that was returned.
    position: Position,
    is_done: bool,
}

impl ArchiveReader {
    /// Opens an archive and checks its header.
    ///
    /// # Errors
    /// The file is unreadable, is no archive, has a newer format, or its header is damaged.
    pub fn open(path: &Path) -> Result<Self> {
        Self::new(File::open(path).map_err(failed_to("open", path))?, path)
    }
}

impl<R: Read> ArchiveReader<R> {
    /// Reads an archive from `input`, which errors call `path`.
    pub(crate) fn new(mut input: R, path: &Path) -> Result<Self> {
        let start = read_up_to(&mut input, ArchiveHeader::BYTES, path)?;
        let (header, seal) = ArchiveHeader::decode(path, &start)?;
        Ok(Self {
            input,
            path: path.to_owned(),
            header,
            seal,
            pending: VecDeque::new(),
            position: header.base,
            is_done: false,
        })
    }

    /// The header. Only reading the archive to its end proves that the entries match it.
    pub fn header(&self) -> &ArchiveHeader {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Record>> {
        if self.position.index == self.header.head.index {
            if read_up_to(&mut self.input, 1, &self.path)?.is_empty() {
                return Ok(None);
            }
            let place = Place::File(self.path.clone());
            return Err(Error::damaged(place, "there are bytes after its last entry"));
        }
        if self.pending.is_empty() {
            let content = self.read_block()?;
            self.pending = self.split_block(&content.into())?;
        }
        Ok(self.pending.pop_front().inspect(|record| self.position = record.position()))
    }

    fn read_block(&mut self) -> Result<Vec<u8>> {
        let lengths = self.read_exactly(8)?;
        let length_at = |at: usize| {
            lengths[at..].first_chunk().map_or(0, |it| u32::from_be_bytes(*it) as usize)
        };
        let frame_bytes = length_at(0);
        let content_bytes = length_at(4);
        if content_bytes > CONTENT_BYTES_MAX
            || frame_bytes > zstd::zstd_safe::compress_bound(content_bytes)
        {
            return Err(self.damaged("has a block of an impossible size"));
        }
        let frame = self.read_exactly(frame_bytes)?;
        self.seal = seal_block(&self.seal, &lengths, &frame);
        if self.read_exactly(self.seal.len())? != self.seal {
            return Err(self.damaged("has a block that does not match its seal"));
        }
        match zstd::bulk::decompress(&frame, content_bytes) {
            Ok(content) if content.len() == content_bytes => Ok(content),
            _ => Err(self.damaged("has a block that does not decompress")),
        }
    }

    /// Returns a block's entries, if they continue the chain and lead to the hash at its end.
    fn split_block(&self, content: &Bytes) -> Result<VecDeque<Record>> {
        let malformed = || self.damaged("has a malformed block");
        let (entries, hash) = content.split_last_chunk().ok_or_else(malformed)?;
        let head = self.header.head;
        let mut records = VecDeque::new();
        let mut position = self.position;
        let mut rest = entries;
        // No entry starts in a block that is full, which bounds their number.
        while entries.len() - rest.len() < BLOCK_BYTES
            && let Some((body, after)) = split_entry(rest)
        {
            let record = Record::chained(position, content.slice_ref(body));
            position = record.position();
            records.push_back(record);
            rest = after;
        }
        if records.is_empty() || !rest.is_empty() {
            return Err(malformed());
        }
        if position.hash.as_bytes() != hash || (position.index >= head.index && position != head) {
            return Err(self.damaged("has a block whose entries do not give its chain hash"));
        }
        Ok(records)
    }

    fn read_exactly(&mut self, length: usize) -> Result<Vec<u8>> {
        let bytes = read_up_to(&mut self.input, length, &self.path)?;
        if bytes.len() == length { Ok(bytes) } else { Err(self.damaged("is cut short")) }
    }

    fn damaged(&self, problem: &str) -> Error {
        let cause = format!("the archive {} {problem}", self.path.display());
        Error::damaged(Place::Entry(self.position.index.next()), cause)
    }
}

impl<R: Read> Iterator for ArchiveReader<R> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.is_done {
            return None;
        }
        let record = self.read().transpose();
        self.is_done = !matches!(record, Some(Ok(_)));
        record
    }
}

impl<R> fmt::Debug for ArchiveReader<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArchiveReader").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Splits off the first entry's bytes, and returns them and the rest.
fn split_entry(entries: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = entries.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

/// Reads up to `length` bytes. The buffer grows with what the file really holds, so a damaged
/// length allocates nothing.
fn read_up_to(input: &mut impl Read, length: usize, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(length as u64).read_to_end(&mut bytes).map_err(failed_to("read", path))?;
    Ok(bytes)
}
