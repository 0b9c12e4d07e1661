//! Reads one input, through whatever wraps it, into blocks of times.

use std::{
    fs::File,
    io::{self, BufReader, Seek},
    path::Path,
};

use serde::{Deserialize, Serialize};
use streambook_model::{Error, FeedKey};

use crate::{
    Input, Warning, WarningKind,
    discover::{Found, is_event_file, is_hidden},
    fault::{Fault, printable},
    formats,
    options::Identity,
    run::Context,
    source::{self, Kind, Meter, Reader},
    summary::{Block, FeedId, Tally},
};

/// What one input holds. This is what the cache keeps.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// Sorted. A feed with no block has a file but no rows.
    pub feeds: Vec<FeedId>,
    pub blocks: Vec<Block>,
    pub warnings: Vec<Warning>,
}

/// Why an input could not be read, and what was learnt of it all the same.
pub(crate) struct Failure {
    pub error: Error,
    pub feeds: Vec<FeedId>,
    /// Whether it may hold rows of other feeds too.
    pub is_open_ended: bool,
}

/// What a format needs to read one file.
pub(crate) struct Job<'a> {
    pub context: &'a Context<'a>,
    pub from_path: &'a Identity,
    pub threads: usize,
    pub meter: &'a Meter<'a>,
}

impl Job<'_> {
    /// The feed, if the path and the constants name one without any column.
    pub fn whole_key(&self) -> Option<FeedKey> {
        let [exchange, market_type, symbol, datatype] =
            self.context.expected_identity(self.from_path);
        Some(FeedKey::new(exchange?, market_type?, symbol?, datatype?))
    }
}

pub(crate) fn read(found: &Found, threads: usize, context: &Context) -> Result<Contents, Failure> {
    let on_read = |bytes| context.advance(0, bytes);
    let meter = Meter::new(&on_read);
    let mut reading = Reading {
        found,
        threads,
        context,
        meter: &meter,
        contents: Contents::default(),
        is_open_ended: true,
    };
    let outcome = reading.input();
    let Reading { mut contents, is_open_ended, .. } = reading;
    context.advance(1, found.length.saturating_sub(meter.raw_bytes()));
    contents.feeds.sort_unstable();
    contents.feeds.dedup();
    contents.blocks.shrink_to_fit();
    match outcome {
        Ok(()) => Ok(contents),
        Err(error) => Err(Failure { error, feeds: contents.feeds, is_open_ended }),
    }
}

struct Reading<'a> {
    found: &'a Found,
    threads: usize,
    context: &'a Context<'a>,
    meter: &'a Meter<'a>,
    contents: Contents,
    is_open_ended: bool,
}

/// An input with its compression taken off.
enum Opened<'a> {
    Text(Reader<'a>),
    Parquet(File),
    Zip(File),
}

impl<'a> Reading<'a> {
    fn input(&mut self) -> Result<(), Error> {
        let name = self.found.input.to_string();
        match self.open().map_err(|fault| fault.in_file(&name))? {
            Opened::Zip(file) => {
                self.archive(file, &name).inspect_err(|_| self.is_open_ended = true)
            }
            opened => {
                let warnings = self.table(opened, self.found.from_path.as_ref());
                self.contents.warnings = warnings.map_err(|fault| fault.in_file(&name))?;
                Ok(())
            }
        }
    }

    fn open(&self) -> Result<Opened<'a>, Fault> {
        if let Some(fault) = &self.found.fault {
            return Err(fault.clone());
        }
        let (kind, reader) =
            source::sniff(Box::new(self.meter.raw(source::open(&self.found.input)?)))?;
        match (kind, &self.found.input) {
            (Kind::Parquet, Input::Path(path)) if self.found.stamp.is_some() => {
                Ok(Opened::Parquet(File::open(path)?))
            }
            (Kind::Zip, Input::Path(path)) if self.found.stamp.is_some() => {
                Ok(Opened::Zip(File::open(path)?))
            }
            _ => unwrap(kind, reader, self.meter),
        }
    }

    fn archive(&mut self, file: File, name: &str) -> Result<(), Error> {
        let damaged = |error| Fault::new(format!("cannot be unzipped: {error}")).in_file(name);
        let mut archive =
            zip::ZipArchive::new(BufReader::new(self.meter.raw(file))).map_err(damaged)?;
        if archive.index_for_name("[Content_Types].xml").is_some() {
            return Err(
                Fault::new("events are not read from workbooks; save it as CSV").in_file(name)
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
            let (shown, from_path) = (printable(&path), self.member_identity(Path::new(&path)));
            let is_alone = index == 0 && Path::new(&path).extension().is_none();
            let warnings = if is_alone || is_event_file(Path::new(&path)) {
                let opened = source::sniff(Box::new(self.meter.expanded(member)))
                    .and_then(|(kind, reader)| unwrap(kind, reader, self.meter));
                let warnings = opened.and_then(|opened| self.table(opened, from_path.as_ref()));
                warnings.map_err(|fault| fault.in_file(&format!("{name}/{shown}")))?
            } else {
                vec![Warning::new(
                    WarningKind::SkippedFiles,
                    "skipped: it is not named like an event file",
                )]
            };
            self.contents.warnings.extend(warnings.into_iter().map(|it| it.in_file(&shown)));
        }
        Ok(())
    }

    /// The pattern may describe the member as if unzipped in place, or inside, or the archive.
    fn member_identity(&self, member: &Path) -> Option<Identity> {
        let of_member = self.context.options.path_pattern.as_ref().and_then(|pattern| {
            let archive = &self.found.absolute;
            pattern
                .identity(&archive.with_file_name(member))
                .or_else(|| pattern.identity(&archive.join(member)))
        });
        self.found.from_path.clone().or(of_member)
    }

    fn table(
        &mut self,
        opened: Opened,
        from_path: Option<&Identity>,
    ) -> Result<Vec<Warning>, Fault> {
        let from_path =
            from_path.ok_or_else(|| Fault::new("its path does not match --path-pattern"))?;
        let job =
            Job { context: self.context, from_path, threads: self.threads, meter: self.meter };
        let is_parquet = matches!(opened, Opened::Parquet(_));
        let mut tally: Tally = match opened {
            Opened::Text(reader) => formats::read_text(reader, &job)?,
            Opened::Parquet(file) => formats::parquet::read(file, &job)?,
            Opened::Zip(_) => return Err(Fault::new("an archive inside an archive is not read")),
        };
        if let Err(fault) = tally.settle(self.context.options) {
            self.contents.feeds.extend(tally.feeds);
            self.is_open_ended = tally.has_unknown_feed;
            return Err(if is_parquet { fault.counting_rows() } else { fault });
        }
        if let Some(key) = job.whole_key().filter(|_| tally.blocks.is_empty()) {
            self.contents.feeds.push(self.context.feeds.id(key)?);
        }
        self.contents.feeds.extend(tally.blocks.iter().map(|block| block.feed));
        self.contents.blocks.extend(tally.blocks);
        Ok(tally.warnings)
    }
}

/// Parquet and zip are read from their end, so a stream of either goes to a temporary file.
fn unwrap<'a>(kind: Kind, reader: Reader<'a>, meter: &'a Meter<'a>) -> Result<Opened<'a>, Fault> {
    let (kind, mut reader) = source::decompress(kind, reader, meter)?;
    if kind == Kind::Text {
        return Ok(Opened::Text(reader));
    }
    let mut file =
        tempfile::tempfile().map_err(|error| Error::io("make a temporary file", error))?;
    io::copy(&mut reader, &mut file)?;
    file.rewind()?;
    Ok(if kind == Kind::Zip { Opened::Zip(file) } else { Opened::Parquet(file) })
}
