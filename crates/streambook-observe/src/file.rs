//! Reads one input into blocks of times, after undoing any compression or archive around it.

use std::{
    fs::File,
    io::{self, BufReader, Seek},
    path::Path,
};

use serde::{Deserialize, Serialize};
use streambook_model::Error;
use streambook_text::printable;

use crate::{
    compression::{FileKind, decompress, detect_kind},
    context::RunContext,
    discover::{InputFile, is_event_file, is_hidden},
    error::FileError,
    formats::{self, job::FileJob},
    input::{Input, Reader},
    meter::ByteMeter,
    options::values::Identity,
    summary::{blocks::Block, feeds::FeedId},
    warning::{Warning, WarningKind},
};

/// What one input holds. This is what the cache keeps.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct FileContents {
    /// The feeds, sorted. A feed with no block has a file but no rows.
    pub feeds: Vec<FeedId>,
    pub blocks: Vec<Block>,
    pub warnings: Vec<Warning>,
}

/// Why an input could not be read, and the feeds that it is known to hold.
pub(crate) struct FileFailure {
    pub error: Error,
    pub feeds: Vec<FeedId>,
    /// Whether it may hold rows of other feeds too.
    pub may_have_other_feeds: bool,
}

pub(crate) fn read(
    file: &InputFile,
    threads: usize,
    context: &RunContext,
) -> Result<FileContents, FileFailure> {
    let on_read = |bytes| context.add_progress(0, bytes);
    let meter = ByteMeter::new(&on_read);
    let mut reader = FileReader {
        file,
        threads,
        context,
        meter: &meter,
        contents: FileContents::default(),
        may_have_other_feeds: true,
    };
    let outcome = reader.read_input();
    let FileReader { mut contents, may_have_other_feeds, .. } = reader;
    context.add_progress(1, file.length.saturating_sub(meter.raw_bytes()));
    contents.feeds.sort_unstable();
    contents.feeds.dedup();
    contents.blocks.shrink_to_fit();
    match outcome {
        Ok(()) => Ok(contents),
        Err(error) => Err(FileFailure { error, feeds: contents.feeds, may_have_other_feeds }),
    }
}

struct FileReader<'a> {
    file: &'a InputFile,
    threads: usize,
    context: &'a RunContext<'a>,
    meter: &'a ByteMeter<'a>,
    contents: FileContents,
    may_have_other_feeds: bool,
}

/// An input after decompression.
enum Opened<'a> {
    Text(Reader<'a>),
    Parquet(File),
    Zip(File),
}

impl<'a> FileReader<'a> {
    fn read_input(&mut self) -> Result<(), Error> {
        let name = self.file.input.to_string();
        match self.open().map_err(|error| error.in_file(&name))? {
            Opened::Zip(file) => {
                let outcome = self.read_archive(file, &name);
                // A failure leaves the later members unread, and they may hold any feed.
                self.may_have_other_feeds = true;
                outcome
            }
            opened => {
                let warnings = self.read_table(opened, self.file.path_identity.as_ref());
                self.contents.warnings = warnings.map_err(|error| error.in_file(&name))?;
                Ok(())
            }
        }
    }

    fn open(&self) -> Result<Opened<'a>, FileError> {
        if let Some(error) = &self.file.error {
            return Err(error.clone());
        }
        let (kind, reader) = detect_kind(Box::new(self.meter.raw(self.file.input.open()?)))?;
        match (kind, &self.file.input) {
            (FileKind::Parquet, Input::Path(path)) if self.file.stamp.is_some() => {
                Ok(Opened::Parquet(File::open(path)?))
            }
            (FileKind::Zip, Input::Path(path)) if self.file.stamp.is_some() => {
                Ok(Opened::Zip(File::open(path)?))
            }
            _ => open_stream(kind, reader, self.meter),
        }
    }

    fn read_archive(&mut self, file: File, name: &str) -> Result<(), Error> {
        let damaged = |error| FileError::new(format!("cannot be unzipped: {error}")).in_file(name);
        let mut archive =
            zip::ZipArchive::new(BufReader::new(self.meter.raw(file))).map_err(damaged)?;
        if archive.index_for_name("[Content_Types].xml").is_some() {
            return Err(
                FileError::new("events are not read from workbooks; save it as CSV").in_file(name)
            );
        }
        for index in 0..archive.len() {
            let member = archive.by_index(index).map_err(damaged)?;
            let path = member.name().map_err(damaged)?.into_owned();
            if member.is_dir()
                || path.split('/').any(|part| part != "." && is_hidden(part.as_ref(), false))
            {
                continue;
            }
            let printable_path = printable(&path);
            let path_identity = self.member_identity(Path::new(&path));
            // `zip` gives a member that it reads from a pipe no extension.
            let is_first_without_extension = index == 0 && Path::new(&path).extension().is_none();
            let warnings = if is_first_without_extension || is_event_file(Path::new(&path)) {
                let opened = detect_kind(Box::new(self.meter.expanded(member)))
                    .and_then(|(kind, reader)| open_stream(kind, reader, self.meter));
                let warnings =
                    opened.and_then(|opened| self.read_table(opened, path_identity.as_ref()));
                warnings.map_err(|error| error.in_file(&format!("{name}/{printable_path}")))?
            } else {
                vec![Warning::new(
                    WarningKind::SkippedFiles,
                    "skipped: it is not named like an event file",
                )]
            };
            self.contents
                .warnings
                .extend(warnings.into_iter().map(|it| it.in_file(&printable_path)));
        }
        Ok(())
    }

    /// Returns the fields that `--path-pattern` gives a member. The pattern may match the archive's
    /// own path, the member's as if unzipped beside the archive, or the member's under the archive.
    fn member_identity(&self, member: &Path) -> Option<Identity> {
        let of_member = self.context.options.path_pattern.as_ref().and_then(|pattern| {
            let archive = &self.file.absolute;
            pattern
                .identity(&archive.with_file_name(member))
                .or_else(|| pattern.identity(&archive.join(member)))
        });
        self.file.path_identity.clone().or(of_member)
    }

    /// Reads the rows of one file or member into `contents`, and returns its warnings.
    fn read_table(
        &mut self,
        opened: Opened,
        path_identity: Option<&Identity>,
    ) -> Result<Vec<Warning>, FileError> {
        let path_identity = path_identity
            .ok_or_else(|| FileError::new("its path does not match --path-pattern"))?;
        let job = FileJob {
            context: self.context,
            path_identity,
            threads: self.threads,
            meter: self.meter,
        };
        let is_parquet = matches!(opened, Opened::Parquet(_));
        let mut result = match opened {
            Opened::Text(reader) => formats::text::read(reader, &job)?,
            Opened::Parquet(file) => formats::parquet::read(file, &job)?,
            Opened::Zip(_) => {
                return Err(FileError::new("an archive inside an archive is not read"));
            }
        };
        if let Err(error) = result.validate(self.context.options) {
            self.contents.feeds.extend(result.feeds);
            self.may_have_other_feeds = result.has_unknown_feed;
            return Err(if is_parquet { error.in_rows() } else { error });
        }
        if result.blocks.is_empty()
            && let Some(key) = job.fixed_key()
        {
            self.contents.feeds.push(self.context.feeds.id(key)?);
        }
        self.contents.feeds.extend(result.blocks.iter().map(|block| block.feed));
        self.contents.blocks.extend(result.blocks);
        Ok(result.warnings)
    }
}

/// Decompresses a stream. Parquet and zip are read from their end, so they are copied to a
/// temporary file.
fn open_stream<'a>(
    kind: FileKind,
    reader: Reader<'a>,
    meter: &'a ByteMeter<'a>,
) -> Result<Opened<'a>, FileError> {
    let (kind, mut reader) = decompress(kind, reader, meter)?;
    if kind == FileKind::Text {
        return Ok(Opened::Text(reader));
    }
    let mut file =
        tempfile::tempfile().map_err(|error| Error::io_from("make a temporary file", error))?;
    io::copy(&mut reader, &mut file)?;
    file.rewind()?;
    Ok(if kind == FileKind::Zip { Opened::Zip(file) } else { Opened::Parquet(file) })
}
