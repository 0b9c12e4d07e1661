//! The two ways in which rows get into a generation. Either commits them with their mark.

use std::{fmt, fs, path::Path};

use rocksdb::{IngestExternalFileOptions, SstFileWriter, WriteBatch, WriteOptions};
use streambook_model::{Result, Run};

use crate::{Derived, Mark, Table};

/// Starts the name of a table file that RocksDB has yet to take in.
const INCOMING: &str = "incoming-";

/// Rows and marks that a crash keeps together, or loses together.
pub struct Batch<'a> {
    derived: &'a Derived,
    writes: WriteBatch,
}

impl Derived {
    /// An empty batch.
    pub fn batch(&self) -> Batch<'_> {
        Batch { derived: self, writes: WriteBatch::default() }
    }
}

impl Batch<'_> {
    /// Adds the runs, oldest first, that bring `table` to `mark`.
    pub fn add<'r>(&mut self, table: &Table, runs: impl IntoIterator<Item = &'r Run>, mark: &Mark) {
        for (key, change) in runs.into_iter().flat_map(Run::iter) {
            match change {
                Some(bytes) => self.writes.put_cf(table.handle(), key, bytes),
                None => self.writes.delete_cf(table.handle(), key),
            }
        }
        self.writes.put_cf(table.handle(), Mark::KEY, mark.encode());
    }

    /// Makes it readable.
    ///
    /// # Errors
    /// The storage failed.
    pub fn commit(self) -> Result<()> {
        let mut unlogged = WriteOptions::default();
        unlogged.disable_wal(true);
        let written = self.derived.0.db.write_opt(self.writes, &unlogged);
        written.map_err(|cause| self.derived.fault(None, &cause))
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("rows", &self.writes.len()).finish_non_exhaustive()
    }
}

impl Table {
    /// Writes a large run straight into a table file. It is sorted already, so a memtable would
    /// only sort it again.
    pub(crate) fn ingest(&self, run: &Run, mark: &Mark) -> Result<()> {
        let (derived, options) = (self.derived(), self.derived().options_for(self.name()));
        let path = derived.path().join(format!("{INCOMING}{}@{}", self.name(), self.generation()));
        let write = || {
            let mut file = SstFileWriter::create(options);
            file.open(&path)?;
            file.put(Mark::KEY, mark.encode())?;
            for (key, change) in run.iter() {
                match change {
                    Some(bytes) => file.put(key, bytes)?,
                    None => file.delete(key)?,
                }
            }
            file.finish()?;
            let mut moving = IngestExternalFileOptions::default();
            moving.set_move_files(true);
            derived.0.db.ingest_external_file_cf_opts(self.handle(), &moving, vec![&path])
        };
        write().map_err(|cause| {
            let _ = fs::remove_file(&path);
            derived.fault(None, &cause)
        })
    }
}

/// Removes the table files that a crash left on their way in.
pub(crate) fn remove_incoming(database: &Path) {
    for file in fs::read_dir(database).into_iter().flatten().flatten() {
        if file.file_name().to_string_lossy().starts_with(INCOMING) {
            let _ = fs::remove_file(file.path());
        }
    }
}
