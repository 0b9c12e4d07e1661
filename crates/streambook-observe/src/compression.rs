//! Recognises binary formats by their magic numbers, and decompresses.

use std::io::{self, Cursor, Read};

use crate::{error::FileError, input::Reader, meter::ByteMeter};

/// The kind of a file, by its first bytes. A file's name is not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FileKind {
    Text,
    Gzip,
    Zstd,
    Zip,
    Tar,
    Parquet,
    Feather,
}

/// How many of a file's first bytes tell its kind.
const MAGIC_BYTES: u64 = TAR_MAGIC_OFFSET as u64 + 8;
const TAR_MAGIC_OFFSET: usize = 257;

impl FileKind {
    /// Returns the kind of a file that starts with these bytes, or says why it cannot be read.
    pub fn of(start: &[u8]) -> Result<Self, FileError> {
        let unsupported =
            |name| Err(FileError::new(format!("{name} is not supported; use gzip, zstd or zip")));
        // A tar starts with a member's name, which could pass for another magic number.
        let tar_magic = start.get(TAR_MAGIC_OFFSET..MAGIC_BYTES as usize);
        if matches!(tar_magic, Some(b"ustar\x0000" | b"ustar  \0")) {
            return Ok(Self::Tar);
        }
        match start {
            [0x1f, 0x8b, ..] => Ok(Self::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Ok(Self::Zstd),
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Ok(Self::Zip),
            [b'P', b'A', b'R', b'1', ..] => Ok(Self::Parquet),
            [b'A', b'R', b'R', b'O', b'W', b'1', 0, 0, ..] => Ok(Self::Feather),
            [b'F', b'E', b'A', b'1', 0, ..] | [0xff, 0xff, 0xff, 0xff, ..] => Err(FileError::new(
                "Feather version 1 and Arrow streams are not supported; save it as Feather version 2",
            )),
            [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A', ..] => unsupported("bzip2"),
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => unsupported("xz"),
            [0x04, 0x22, 0x4d, 0x18, ..] => unsupported("lz4"),
            [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(FileError::new(
                "old or encrypted Excel files are not supported; save it as CSV",
            )),
            _ => Ok(Self::Text),
        }
    }
}

/// Returns the file's kind, and a reader that still starts at the first byte.
pub(crate) fn detect_kind<'a>(mut reader: Reader<'a>) -> Result<(FileKind, Reader<'a>), FileError> {
    let mut start = Vec::new();
    match (&mut reader).take(MAGIC_BYTES).read_to_end(&mut start) {
        // A compressed file that is still being written may end here. The next read reports that
        // again.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        Err(error) => return Err(error.into()),
        Ok(_) => {}
    }
    Ok((FileKind::of(&start)?, Box::new(Cursor::new(start).chain(reader))))
}

/// Removes one layer of gzip or zstd, if there is one, and returns the kind of what is inside.
pub(crate) fn decompress<'a>(
    kind: FileKind,
    reader: Reader<'a>,
    meter: &'a ByteMeter<'a>,
) -> Result<(FileKind, Reader<'a>), FileError> {
    let expanded: Reader = match kind {
        FileKind::Gzip => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        FileKind::Zstd => Box::new(ZstdReader(zstd::Decoder::new(reader)?)),
        _ => return Ok((kind, reader)),
    };
    match detect_kind(Box::new(meter.expanded(expanded)))? {
        (FileKind::Gzip | FileKind::Zstd, _) => Err(FileError::new("it is compressed twice")),
        inner => Ok(inner),
    }
}

/// Adds the remedy to the error for a frame whose window is beyond the decoder's 128 MiB.
struct ZstdReader<R>(R);

impl<R: Read> Read for ZstdReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            // The `zstd` crate keeps only the text of an error.
            if !error.to_string().contains("too much memory") {
                return error;
            }
            io::Error::other(
                "its zstd window is over 128 MiB; pipe it through `zstd -dc --long=31`, \
                 or compress it without --long",
            )
        })
    }
}
