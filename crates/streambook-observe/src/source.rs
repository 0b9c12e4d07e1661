//! From raw bytes to text: what kind of file it is, decompression and character encoding.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Cursor, Read, Seek, SeekFrom},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use streambook_model::Error;

use crate::{
    Input,
    fault::Fault,
    limits::{EXPANSION_FREE_BYTES, EXPANSION_MAX},
};

pub(crate) type Reader<'a> = Box<dyn Read + Send + 'a>;

pub(crate) fn open(input: &Input) -> io::Result<Reader<'static>> {
    Ok(match input {
        Input::Path(path) => Box::new(File::open(path)?),
        Input::Stdin => Box::new(io::stdin()),
    })
}

/// What the first bytes say. Names are not trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Text,
    Gzip,
    Zstd,
    Zip,
    Parquet,
}

/// Looks at the first bytes, and returns a reader that still starts with them.
pub(crate) fn sniff<'a>(mut reader: Reader<'a>) -> Result<(Kind, Reader<'a>), Fault> {
    let mut start = Vec::new();
    match (&mut reader).take(6).read_to_end(&mut start) {
        // A compressed file that has only just been begun. The next read says so again.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
        read => drop(read?),
    }
    let unsupported =
        |name| Err(Fault::new(format!("{name} is not supported; use gzip, zstd or zip")));
    let kind = match start[..] {
        [0x1f, 0x8b, ..] => Kind::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Kind::Zstd,
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Zip,
        [b'P', b'A', b'R', b'1', ..] => Kind::Parquet,
        [b'B', b'Z', b'h', b'1'..=b'9', b'1', b'A'] => return unsupported("bzip2"),
        [0xfd, b'7', b'z', b'X', b'Z', 0] => return unsupported("xz"),
        [0x04, 0x22, 0x4d, 0x18, ..] => return unsupported("lz4"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => {
            return Err(Fault::new(
                "old or encrypted Excel files are not supported; save it as CSV",
            ));
        }
        _ => Kind::Text,
    };
    Ok((kind, Box::new(Cursor::new(start).chain(reader))))
}

/// Takes off one layer of gzip or zstd, if there is one.
pub(crate) fn decompress<'a>(
    kind: Kind,
    reader: Reader<'a>,
    meter: &'a Meter<'a>,
) -> Result<(Kind, Reader<'a>), Fault> {
    let expanded: Reader = match kind {
        Kind::Gzip => Box::new(flate2::read::MultiGzDecoder::new(reader)),
        Kind::Zstd => Box::new(zstd::Decoder::new(reader)?),
        _ => return Ok((kind, reader)),
    };
    match sniff(Box::new(meter.expanded(expanded)))? {
        (Kind::Gzip | Kind::Zstd, _) => Err(Fault::new("it is compressed twice")),
        inner => Ok(inner),
    }
}

/// Counts one file's bytes before and after decompression, for progress and to stop a bomb.
pub(crate) struct Meter<'a> {
    raw: AtomicU64,
    expanded: AtomicU64,
    on_read: &'a (dyn Fn(u64) + Sync),
}

impl<'a> Meter<'a> {
    pub fn new(on_read: &'a (dyn Fn(u64) + Sync)) -> Self {
        Self { raw: AtomicU64::new(0), expanded: AtomicU64::new(0), on_read }
    }

    pub fn raw<R>(&'a self, inner: R) -> Metered<'a, R> {
        Metered { inner, meter: self, is_raw: true }
    }

    pub fn expanded<R>(&'a self, inner: R) -> Metered<'a, R> {
        Metered { inner, meter: self, is_raw: false }
    }

    pub fn raw_bytes(&self) -> u64 {
        self.raw.load(Relaxed)
    }

    pub fn add_raw(&self, bytes: u64) {
        self.raw.fetch_add(bytes, Relaxed);
        (self.on_read)(bytes);
    }

    fn add_expanded(&self, bytes: u64) -> io::Result<()> {
        let actual = self.expanded.fetch_add(bytes, Relaxed) + bytes;
        check_expansion(self.raw_bytes(), actual).map_err(io::Error::other)
    }
}

/// Refuses a decompression bomb.
pub(crate) fn check_expansion(compressed: u64, actual: u64) -> Result<(), Error> {
    let limit = compressed.saturating_mul(EXPANSION_MAX).max(EXPANSION_FREE_BYTES);
    if actual <= limit {
        return Ok(());
    }
    let what = format!("decompressed bytes, over {EXPANSION_MAX} for each compressed one");
    Err(Error::LimitExceeded { what, actual, limit })
}

pub(crate) struct Metered<'a, R> {
    inner: R,
    meter: &'a Meter<'a>,
    is_raw: bool,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if self.is_raw {
            self.meter.add_raw(length as u64);
        } else {
            self.meter.add_expanded(length as u64)?;
        }
        Ok(length)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.inner.seek(to)
    }
}

/// Yields UTF-8 without a byte-order mark, from UTF-8 or from UTF-16 that has one.
pub(crate) struct Text<'a> {
    reader: Reader<'a>,
    begun: bool,
}

impl<'a> Text<'a> {
    pub fn new(reader: impl Read + Send + 'a) -> Self {
        Self { reader: Box::new(reader), begun: false }
    }
}

impl Read for Text<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !std::mem::replace(&mut self.begun, true) {
            // The decoder waits for three bytes, which the first line from a pipe may not have.
            let mut raw =
                BufReader::new(std::mem::replace(&mut self.reader, Box::new(io::empty())));
            let may_have_mark =
                raw.fill_buf().map(|start| matches!(start, [0xef | 0xfe | 0xff, ..]));
            self.reader = match may_have_mark {
                Ok(true) => Box::new(
                    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(raw),
                ),
                _ => Box::new(raw),
            };
            may_have_mark?;
        }
        self.reader.read(buffer)
    }
}

/// Refuses the start of something that is not text.
pub(crate) fn check_is_text(start: &[u8]) -> Result<(), Fault> {
    let start = &start[..start.len().min(512)];
    let controls = start.iter().filter(|byte| matches!(byte, 0..=8 | 14..=26 | 28..=31)).count();
    if controls > 2 && controls > start.len() / 20 {
        return Err(Fault::new(
            "it is not text: save it as UTF-8, or as UTF-16 with a byte-order mark",
        ));
    }
    Ok(())
}
