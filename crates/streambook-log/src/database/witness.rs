//! A file outside a RocksDB database that says how far the database has durably got.
//!
//! It has two lines of one length, and is overwritten in place: that costs a write no sync, and
//! needs no free space. Only one line changes between two syncs, so a power cut leaves the other.

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use rocksdb::DB;
use streambook_model::{Error, Place, Result};

use super::files::current_manifest;
use crate::{
    files::{failed_to, read_if_present, sync_dir},
    publish::replace_file,
};

/// A line has three numbers of 20 digits, a checksum of 8, the spaces between them and a newline.
const LINE_BYTES: usize = 72;

/// How far a database has got. A later state compares as greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Progress {
    pub(super) sequence: u64,
    pub(super) manifest: ManifestEnd,
}

/// The end of a MANIFEST. A MANIFEST only grows, until one with a higher number replaces it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ManifestEnd {
    pub(super) number: u64,
    pub(super) bytes: u64,
}

impl Progress {
    /// Reads the witness at `path`, if there is one.
    pub(super) fn read(path: &Path) -> Result<Option<Self>> {
        let Some(content) = read_if_present(path)? else { return Ok(None) };
        let latest = content.chunks(LINE_BYTES).filter_map(Self::decode).max();
        let cause = "it has no whole line; remove it to accept its database as it is";
        latest.map(Some).ok_or_else(|| Error::damaged(Place::File(path.to_owned()), cause))
    }

    fn encode(self) -> String {
        let Self { sequence, manifest: ManifestEnd { number, bytes } } = self;
        let numbers = format!("{sequence:020} {number:020} {bytes:020}");
        format!("{numbers} {:08x}\n", crc32c::crc32c(numbers.as_bytes()))
    }

    fn decode(line: &[u8]) -> Option<Self> {
        let mut numbers = str::from_utf8(line).ok()?.split(' ').map(|it| it.parse().ok());
        let sequence = numbers.next()??;
        let number = numbers.next()??;
        let bytes = numbers.next()??;
        let progress = Self { sequence, manifest: ManifestEnd { number, bytes } };
        // Encoding again checks both the checksum and the layout.
        (progress.encode().as_bytes() == line).then_some(progress)
    }
}

/// The writer's side of the file that [`check`](super::check()) reads.
///
/// Every write to its database must be synced, or the witness could get ahead of the disk.
#[derive(Debug)]
pub struct Witness {
    path: PathBuf,
    file: File,
    recorded: Progress,
    synced: Progress,
    /// The offset of the line that may be overwritten until the next sync.
    line: u64,
}

impl Witness {
    /// Durably starts a witness of a database that has just been checked and opened for writing.
    ///
    /// # Errors
    /// A file operation failed.
    pub fn create(path: &Path, db: &DB) -> Result<Self> {
        let manifest = durable_manifest_end(db.path(), ManifestEnd::default())?;
        let progress = Progress { sequence: db.latest_sequence_number(), manifest };
        replace_file(path, progress.encode().repeat(2).as_bytes())?;
        let file = File::options().write(true).open(path).map_err(failed_to("open", path))?;
        Ok(Self { path: path.to_owned(), file, recorded: progress, synced: progress, line: 0 })
    }

    /// Records the writes so far, without a sync. The record survives a kill, but not a power cut.
    ///
    /// # Errors
    /// A file operation failed.
    pub fn record(&mut self, db: &DB) -> Result<()> {
        self.write(Progress { sequence: db.latest_sequence_number(), ..self.recorded })
    }

    /// Durably records the writes so far, and the tables that hold them. It writes nothing if
    /// nothing has changed.
    ///
    /// # Errors
    /// A file operation failed.
    pub fn sync(&mut self, db: &DB) -> Result<()> {
        let manifest = durable_manifest_end(db.path(), self.recorded.manifest)?;
        self.write(Progress { sequence: db.latest_sequence_number(), manifest })?;
        if self.synced != self.recorded {
            self.file.sync_data().map_err(failed_to("sync", &self.path))?;
            self.synced = self.recorded;
            self.line = LINE_BYTES as u64 - self.line;
        }
        Ok(())
    }

    fn write(&mut self, progress: Progress) -> Result<()> {
        if progress != self.recorded {
            let written = self.file.write_all_at(progress.encode().as_bytes(), self.line);
            written.map_err(failed_to("write", &self.path))?;
            self.recorded = progress;
        }
        Ok(())
    }
}

/// Returns the end of the current MANIFEST. RocksDB may be in the middle of an edit, so this syncs
/// the file, unless that end is already `known` to be durable.
fn durable_manifest_end(database: &Path, known: ManifestEnd) -> Result<ManifestEnd> {
    let (number, path) = current_manifest(database)?;
    let file = match File::open(&path) {
        // RocksDB has just replaced the file, and the next call finds the new one.
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(known),
        file => file.map_err(failed_to("open", &path))?,
    };
    let bytes = file.metadata().map_err(failed_to("read", &path))?.len();
    let end = ManifestEnd { number, bytes };
    if end != known {
        file.sync_data().map_err(failed_to("sync", &path))?;
    }
    if number != known.number {
        sync_dir(database)?;
    }
    Ok(end)
}
