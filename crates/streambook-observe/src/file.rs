//! Reads one input into blocks of times, after undoing any compression or archive around it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    path::Path,
};

use streambook_model::Error;
use streambook_text::{is_utf16, printable};

use crate::{
    archive::Archive,
    compression::{FileKind, decompress, detect_kind},
    contents::FileContents,
    context::RunContext,
    discover::InputFile,
    error::FileError,
    file_names::{is_event_file, is_sidecar, skipped_warning},
    formats::{self, chunks::HEAD_BYTES, job::FileJob},
    input::{Input, Reader},
    meter::ByteMeter,
    options::values::Identity,
    resume::{Prefix, ResumePoint},
    stamp::FileStamp,
    summary::feeds::FeedId,
    warning::{Warning, WarningKind},
};

/// A file that was read.
pub(crate) struct FileRead {
    pub contents: FileContents,
    /// Whether only what was appended to it was read.
    pub is_resumed: bool,
}

/// Why an input could not be read, and the feeds that it is known to hold.
pub(crate) struct FileFailure {
    pub error: Error,
    pub feeds: Vec<FeedId>,
    /// Whether it may hold rows of other feeds too.
    pub may_have_other_feeds: bool,
}

/// Reads `file`, which held `cached` when it was last read.
pub(crate) fn read(
    file: &InputFile,
    cached: &FileContents,
    threads: usize,
    context: &RunContext,
) -> Result<FileRead, FileFailure> {
    let on_read = |bytes| context.add_progress(0, bytes);
    let meter = ByteMeter::new(&on_read);
    let mut reader = FileReader {
        file,
        cached,
        threads,
        context,
        meter: &meter,
        prefix: None,
        start: 0,
        contents: FileContents::default(),
        may_have_other_feeds: true,
    };
    let outcome = reader.read_input();
    let FileReader { mut contents, may_have_other_feeds, start, .. } = reader;
    context.add_progress(1, cached.unread_bytes(file).saturating_sub(meter.raw_bytes()));
    contents.feeds.sort_unstable();
    contents.feeds.dedup();
    contents.blocks.shrink_to_fit();
    match outcome {
        Ok(()) => Ok(FileRead { contents, is_resumed: start > 0 }),
        Err(error) => Err(FileFailure { error, feeds: contents.feeds, may_have_other_feeds }),
    }
}

struct FileReader<'a> {
    file: &'a InputFile,
    cached: &'a FileContents,
    threads: usize,
    context: &'a RunContext<'a>,
    meter: &'a ByteMeter<'a>,
    /// The part of the file that this run covers, if a later run may resume after it.
    prefix: Option<Prefix>,
    /// The offset at which reading started.
    start: u64,
    contents: FileContents,
    may_have_other_feeds: bool,
}

/// An input after decompression.
enum Opened<'a> {
    Text(Reader<'a>),
    Parquet(File),
    Feather(File),
    Zip(File),
    Tar(File),
}

impl Opened<'_> {
    /// Returns the variant for a kind that is read out of order, or `None` for a stream.
    fn seekable(kind: FileKind) -> Option<fn(File) -> Self> {
        match kind {
            FileKind::Parquet => Some(Self::Parquet),
            FileKind::Feather => Some(Self::Feather),
            FileKind::Zip => Some(Self::Zip),
            FileKind::Tar => Some(Self::Tar),
            FileKind::Text | FileKind::Gzip | FileKind::Zstd => None,
        }
    }
}

impl<'a> FileReader<'a> {
    fn read_input(&mut self) -> Result<(), Error> {
        let input = &self.file.input;
        let in_file = |error: FileError| error.in_file(&input.to_string());
        let archive = match self.open().map_err(in_file)? {
            Opened::Zip(file) => Archive::zip(file, self.meter),
            Opened::Tar(file) => Archive::tar(file, self.meter),
            opened => {
                let identity =
                    self.file.path_identity.as_ref().ok_or_else(|| in_file(no_match()))?;
                return self.read_table(opened, identity, None).map_err(in_file);
            }
        };
        let outcome = self.read_archive(archive.map_err(in_file)?, &input.to_string());
        // A failure leaves the later members unread, and they may hold any feed.
        self.may_have_other_feeds = true;
        outcome
    }

    fn open(&mut self) -> Result<Opened<'a>, FileError> {
        if let Some(error) = &self.file.error {
            return Err(error.clone());
        }
        let (Input::Path(path), Some(stamp)) = (&self.file.input, &self.file.stamp) else {
            let (kind, reader) = detect_kind(Box::new(self.meter.raw(self.file.input.open()?)))?;
            return open_stream(kind, reader, self.meter);
        };
        let mut reader = BufReader::with_capacity(HEAD_BYTES, File::open(path)?);
        let kind = FileKind::of(reader.fill_buf()?)?;
        if let Some(opened) = Opened::seekable(kind) {
            reader.rewind()?;
            return Ok(opened(reader.into_inner()));
        }
        let mut length = u64::MAX;
        // Offsets in UTF-16 are not those in the text that it is decoded to.
        if kind == FileKind::Text
            && !is_utf16(reader.buffer())
            && self.context.options.cache.is_some()
        {
            // The prefix is taken before anything that relies on it, so that the next run notices
            // a rewrite during this one.
            self.prefix = Prefix::of(reader.get_ref(), reader.buffer(), stamp);
            self.start = self.resume_offset(reader.get_ref(), stamp).unwrap_or(0);
            reader.seek(SeekFrom::Start(self.start))?;
            length = self.prefix.map_or(u64::MAX, |prefix| prefix.length - self.start);
        }
        open_stream(kind, Box::new(self.meter.raw(reader.take(length))), self.meter)
    }

    /// Returns the offset of the cached checkpoint, if the file was only appended to.
    fn resume_offset(&self, file: &File, stamp: &FileStamp) -> Option<u64> {
        let point = self.cached.resume_point.as_ref()?;
        let offset = point.offset(stamp)?;
        self.prefix?.extends(&point.prefix, file).then_some(offset)
    }

    fn read_archive(&mut self, mut archive: Archive, name: &str) -> Result<(), Error> {
        let members = archive.members();
        let mut skipped = Vec::new();
        for (path, number) in &members {
            let Some(identity) = self.choose_member(*number, Path::new(path)) else {
                skipped.push(path);
                continue;
            };
            let path = printable(path);
            let opened = archive.open(*number).and_then(detect_kind);
            opened
                .and_then(|(kind, reader)| open_stream(kind, reader, self.meter))
                .and_then(|opened| self.read_table(opened, &identity, Some(&path)))
                .map_err(|error| error.in_file(&format!("{name}/{path}")))?;
        }
        if self.file.is_named && self.file.path_identity.is_none() && skipped.len() == members.len()
        {
            return Err(no_match().in_file(name));
        }
        self.contents.warnings.extend(skipped_warning(&skipped, self.context.options));
        if archive.has_repeated_paths {
            let message = "several members have the same name, and only the last of them is read";
            self.contents.warnings.push(Warning::new(WarningKind::RepeatedFile, message));
        }
        Ok(())
    }

    /// Returns the fields that `--path-pattern` gives a member, or `None` if it is not to be read.
    /// The pattern may match the archive's own path, the member's as if unpacked beside the
    /// archive, or the member's under the archive.
    fn choose_member(&self, number: usize, member: &Path) -> Option<Identity> {
        if let Some(identity) = &self.file.path_identity {
            // `zip` gives a member that it reads from a pipe no extension.
            let is_piped = number == 0 && member.extension().is_none();
            return (is_piped || is_event_file(member)).then(|| identity.clone());
        }
        let pattern = self.context.options.path_pattern.as_ref().filter(|_| !is_sidecar(member))?;
        let archive = &self.file.absolute;
        pattern
            .identity(&archive.with_file_name(member))
            .or_else(|| pattern.identity(&archive.join(member)))
    }

    /// Reads the rows of the file, or of one `member` of it, into `contents`.
    fn read_table(
        &mut self,
        opened: Opened,
        path_identity: &Identity,
        member: Option<&str>,
    ) -> Result<(), FileError> {
        let job = FileJob {
            context: self.context,
            path_identity,
            threads: self.threads,
            meter: self.meter,
        };
        let has_lines = matches!(opened, Opened::Text(_));
        let (mut result, checkpoint) = match opened {
            Opened::Text(reader) => match &self.cached.resume_point {
                Some(point) if self.start > 0 => {
                    formats::text::resume(reader, &point.checkpoint, &self.cached.blocks, &job)?
                }
                _ => formats::text::read(reader, &job)?,
            },
            Opened::Parquet(file) => (formats::parquet::read(file, &job)?, None),
            Opened::Feather(file) => (formats::feather::read(file, &job)?, None),
            Opened::Zip(_) | Opened::Tar(_) => {
                return Err(FileError::new("an archive inside an archive is not read"));
            }
        };
        if let Err(error) = result.validate(self.context.options) {
            self.contents.feeds.extend(result.feeds);
            self.may_have_other_feeds = result.has_unknown_feed;
            return Err(if has_lines { error } else { error.in_rows() });
        }
        if result.blocks.is_empty()
            && let Some(key) = job.fixed_key()
        {
            self.contents.feeds.push(self.context.feeds.id(key)?);
        }
        let member = member.map(str::to_owned);
        let in_member = |warning| Warning { file: member.clone(), ..warning };
        self.contents.warnings.extend(result.warnings.into_iter().map(in_member));
        if !result.blocks.is_empty() {
            self.contents.digests.push((member, result.digest));
        }
        self.contents.feeds.extend(result.blocks.iter().map(|block| block.feed));
        self.contents.blocks.extend(result.blocks);
        self.contents.earliest_future_ms =
            self.contents.earliest_future_ms.into_iter().chain(result.earliest_future_ms).min();
        // A file that was truncated during the read ended before its prefix did.
        if let (Some(prefix), Some(checkpoint)) = (self.prefix, checkpoint)
            && self.start + self.meter.raw_bytes() == prefix.length
        {
            self.contents.resume_point = Some(Box::new(ResumePoint { prefix, checkpoint }));
        }
        Ok(())
    }
}

fn no_match() -> FileError {
    FileError::new("its path does not match --path-pattern")
}

/// Decompresses a stream. What is read out of order is copied to a temporary file.
fn open_stream<'a>(
    kind: FileKind,
    reader: Reader<'a>,
    meter: &'a ByteMeter<'a>,
) -> Result<Opened<'a>, FileError> {
    let (kind, mut reader) = decompress(kind, reader, meter)?;
    let Some(opened) = Opened::seekable(kind) else { return Ok(Opened::Text(reader)) };
    let mut file =
        tempfile::tempfile().map_err(|error| Error::io_from("make a temporary file", error))?;
    io::copy(&mut reader, &mut file)?;
    file.rewind()?;
    Ok(opened(file))
}
