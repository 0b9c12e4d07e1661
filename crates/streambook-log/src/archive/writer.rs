//! Writing an archive, which gets its name only once it is complete and durable.

use std::{
    io::{self, Write},
    path::Path,
};

use streambook_model::{Error, ObjectKind, Position, Result};

use super::{ArchiveHeader, BLOCK_BYTES, Seal, seal_block};
use crate::{Record, files::failed_to, scratch, sync_dir};

/// Writes `records`, which run from the header's base to its head, to a new file that only its
/// owner can read. Gives the file's size.
///
/// # Errors
/// The path is taken, a record is unreadable, or the file system refused. Then there is no archive.
pub fn write_archive(
    path: &Path,
    header: &ArchiveHeader,
    records: impl Iterator<Item = Result<Record>>,
) -> Result<u64> {
    let taken =
        || Error::AlreadyExists { kind: ObjectKind::Path, name: path.display().to_string() };
    if path.symlink_metadata().is_ok() {
        return Err(taken());
    }
    let failed = failed_to("write", path);
    let parent = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut staged = scratch::file_in(parent).map_err(&failed)?;

    let (start, mut seal) = header.encode();
    staged.write_all(&start).map_err(&failed)?;
    let (mut content, mut last) = (Vec::new(), header.base);
    for record in records {
        let record = record?;
        last = record.position();
        content.extend(length_of(record.body()).map_err(&failed)?);
        content.extend(record.body());
        if content.len() >= BLOCK_BYTES || last.index == header.head.index {
            seal = write_block(&mut staged, &seal, &mut content, last).map_err(&failed)?;
        }
    }
    if last != header.head {
        return Err(Error::invalid(format!("the entries end at {last}, not at {}", header.head)));
    }

    staged.as_file().sync_all().map_err(&failed)?;
    let file = staged.persist_noclobber(path).map_err(|refusal| match refusal.error.kind() {
        io::ErrorKind::AlreadyExists => taken(),
        _ => failed(refusal.error),
    })?;
    sync_dir(parent)?;
    Ok(file.metadata().map_err(&failed)?.len())
}

/// Empties `content`, whose last entry is at `last`, into a block. Gives the block's seal.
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
    [&lengths, &frame, &seal[..]].into_iter().try_for_each(|part| file.write_all(part))?;
    Ok(seal)
}

fn length_of(bytes: &[u8]) -> io::Result<[u8; 4]> {
    u32::try_from(bytes.len()).map(u32::to_be_bytes).map_err(io::Error::other)
}
