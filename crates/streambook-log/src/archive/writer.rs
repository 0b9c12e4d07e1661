//! Writing an archive, which gets its name only once it is complete and durable.

use std::{
    io::{self, Write},
    path::Path,
};

use streambook_model::{Error, Position, Result};

use super::{
    block::{BLOCK_BYTES, Seal, seal_block},
    header::ArchiveHeader,
};
use crate::{
    publish::{failed_to_create, persist_new},
    record::Record,
    scratch,
};

/// Writes `records`, which run from the header's base to its head, to a new file that only its
/// owner can read. Returns the file's size.
///
/// # Errors
/// The path is taken, a record is unreadable, or a file operation failed. Then there is no archive.
pub fn write_archive(
    path: &Path,
    header: &ArchiveHeader,
    records: impl Iterator<Item = Result<Record>>,
) -> Result<u64> {
    let failed = failed_to_create(path);
    if path.symlink_metadata().is_ok() {
        return Err(failed(io::ErrorKind::AlreadyExists.into()));
    }
    let mut staged = scratch::file_beside(path).map_err(&failed)?;
    encode_archive(&mut staged, header, records, &failed)?;
    let file = persist_new(staged, path)?;
    Ok(file.metadata().map_err(&failed)?.len())
}

/// Writes the bytes of an archive to `out`. `failed` describes an error from that.
pub(crate) fn encode_archive(
    out: &mut impl Write,
    header: &ArchiveHeader,
    records: impl Iterator<Item = Result<Record>>,
    failed: impl Fn(io::Error) -> Error,
) -> Result<()> {
    let (start, mut seal) = header.encode();
    out.write_all(&start).map_err(&failed)?;
    let mut content = Vec::new();
    let mut last = header.base;
    for record in records {
        let record = record?;
        last = record.position();
        content.extend(length_of(record.body()).map_err(&failed)?);
        content.extend(record.body());
        if content.len() >= BLOCK_BYTES || last.index == header.head.index {
            seal = write_block(out, &seal, &mut content, last).map_err(&failed)?;
        }
    }
    if last != header.head {
        return Err(Error::invalid(format!("the entries end at {last}, not at {}", header.head)));
    }
    Ok(())
}

/// Writes `content`, whose last entry is at `last`, as a block, and clears it. Returns the block's
/// seal.
fn write_block(
    file: &mut impl Write,
    previous: &Seal,
    content: &mut Vec<u8>,
    last: Position,
) -> io::Result<Seal> {
    content.extend(last.hash.as_bytes());
    let frame = zstd::bulk::compress(content, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    let lengths = [length_of(&frame)?, length_of(content)?].concat();
    let seal = seal_block(previous, &lengths, &frame);
    content.clear();
    file.write_all(&lengths)?;
    file.write_all(&frame)?;
    file.write_all(&seal)?;
    Ok(seal)
}

fn length_of(bytes: &[u8]) -> io::Result<[u8; 4]> {
    u32::try_from(bytes.len()).map(u32::to_be_bytes).map_err(io::Error::other)
}
