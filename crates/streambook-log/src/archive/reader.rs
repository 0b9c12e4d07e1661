//! Reading an archive a block at a time. No entry is shown before its whole block is checked.

use std::{
    collections::VecDeque,
    fmt,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use streambook_model::{Error, Place, Position, Result, internal::PositionInternals};

use super::{ArchiveHeader, CONTENT_BYTES_MAX, Seal, seal_block};
use crate::{Record, files::failed_to};

/// The entries of an archive. It ends after its first error, which names the first index in doubt.
pub struct ArchiveReader {
    file: File,
    path: PathBuf,
    header: ArchiveHeader,
    seal: Seal,
    /// The content of the current block that has yet to be shown, without the hash at its end.
    unshown: VecDeque<u8>,
    shown: Position,
    is_done: bool,
}

impl ArchiveReader {
    /// Opens an archive and checks its header.
    ///
    /// # Errors
    /// The file is unreadable, is no archive, has a newer format, or its header is damaged.
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::open(path).map_err(failed_to("open", path))?;
        let start = read_up_to(&file, ArchiveHeader::BYTES, path)?;
        let (header, seal) = ArchiveHeader::decode(path, &start)?;
        let (path, unshown) = (path.to_owned(), VecDeque::new());
        Ok(Self { file, path, header, seal, unshown, shown: header.base, is_done: false })
    }

    /// What the archive says of itself. Only reading it to the end shows that it is so.
    pub fn header(&self) -> &ArchiveHeader {
        &self.header
    }

    fn read(&mut self) -> Result<Option<Record>> {
        if self.shown.index == self.header.head.index {
            if read_up_to(&self.file, 1, &self.path)?.is_empty() {
                return Ok(None);
            }
            let place = Place::File(self.path.clone());
            return Err(Error::damaged(place, "there are bytes after its last entry"));
        }
        if self.unshown.is_empty() {
            self.unshown = self.read_block().and_then(|it| self.check_chain(it))?.into();
        }
        let body = split_entry(self.unshown.make_contiguous()).map(|(body, _)| body.to_vec());
        let body = body.ok_or_else(|| self.damaged("has a malformed block"))?;
        self.unshown.drain(..4 + body.len());
        let record = Record::chained(self.shown, body);
        self.shown = record.position();
        Ok(Some(record))
    }

    fn read_block(&mut self) -> Result<Vec<u8>> {
        let lengths = self.read_exactly(8)?;
        let length_at = |at: usize| {
            lengths[at..].first_chunk().map_or(0, |it| u32::from_be_bytes(*it) as usize)
        };
        let (frame_bytes, content_bytes) = (length_at(0), length_at(4));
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
        let content = zstd::bulk::decompress(&frame, content_bytes).ok();
        (content.filter(|content| content.len() == content_bytes))
            .ok_or_else(|| self.damaged("has a block that does not decompress"))
    }

    /// Gives a block's entries, if they lead from the last one shown to the hash that follows them.
    fn check_chain(&self, mut content: Vec<u8>) -> Result<Vec<u8>> {
        let malformed = || self.damaged("has a malformed block");
        let (entries, hash) = content.split_last_chunk().ok_or_else(malformed)?;
        let (mut rest, mut position, head) = (entries, self.shown, self.header.head);
        while !rest.is_empty() {
            let (body, after) = split_entry(rest).ok_or_else(malformed)?;
            (position, rest) = (position.followed_by(body), after);
        }
        if position.hash.as_bytes() != hash || (position.index >= head.index && position != head) {
            return Err(self.damaged("has a block whose entries do not give its chain hash"));
        }
        content.truncate(entries.len());
        Ok(content)
    }

    fn read_exactly(&self, length: usize) -> Result<Vec<u8>> {
        let bytes = read_up_to(&self.file, length, &self.path)?;
        if bytes.len() == length { Ok(bytes) } else { Err(self.damaged("is cut short")) }
    }

    fn damaged(&self, flaw: &str) -> Error {
        let cause = format!("the archive {} {flaw}", self.path.display());
        Error::damaged(Place::Entry(self.shown.index.next()), cause)
    }
}

impl Iterator for ArchiveReader {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let record = if self.is_done { None } else { self.read().transpose() };
        self.is_done = !matches!(record, Some(Ok(_)));
        record
    }
}

impl fmt::Debug for ArchiveReader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArchiveReader").field("path", &self.path).finish_non_exhaustive()
    }
}

/// The first entry's bytes, and what follows them.
fn split_entry(entries: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = entries.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}

/// Grows with what the file really holds, so that a damaged length allocates nothing.
fn read_up_to(file: &File, length: usize, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(length as u64).read_to_end(&mut bytes).map_err(failed_to("read", path))?;
    Ok(bytes)
}
