//! The two ways in which rows get into a generation. Either commits them with their mark.

use std::{fs, path::Path};

use rocksdb::{IngestExternalFileOptions, SstFileWriter, WriteBatch, WriteOptions};
use streambook_model::{Result, internal::Run};

use crate::{Derived, Mark, Table};

/// Starts the name of a table file that RocksDB has yet to take in.
const INCOMING: &str = "incoming-";

/// Rows and marks that a crash keeps together, or loses together.
pub(crate) struct Batch<'a> {
    derived: &'a Derived,
    writes: WriteBatch,
}

impl Derived {
    /// Brings each table to its mark with its runs, which are oldest first. A crash may leave some
    /// tables behind, but none with rows that its mark does not cover.
    ///
    /// # Errors
    /// The storage failed.
    pub fn write(&self, updates: &[(&Table, Vec<&Run>, Mark)]) -> Result<()> {
        let bytes: usize = updates.iter().flat_map(|it| &it.1).map(|run| run.bytes()).sum();
        if bytes >= self.batch_bytes() / 8 {
            // Even the quiet ones, or after a crash they would lag by the whole log.
            updates.iter().try_for_each(|(table, runs, mark)| table.ingest(runs, mark))?;
            // So would custom projections. One that was dropped meanwhile fails, and needs nothing.
            self.tables().iter().for_each(|table| drop(self.flush(table)));
            return Ok(());
        }
        let mut batch = self.batch();
        updates.iter().for_each(|(table, runs, mark)| batch.add(table, runs, mark));
        batch.commit()
    }

    pub(crate) fn batch(&self) -> Batch<'_> {
        Batch { derived: self, writes: WriteBatch::default() }
    }
}

impl Batch<'_> {
    /// Adds the runs, oldest first, that bring `table` to `mark`.
    pub(crate) fn add(&mut self, table: &Table, runs: &[&Run], mark: &Mark) {
        for (key, change) in Run::rows_of(runs) {
            match change {
                Some(bytes) => self.writes.put_cf(table.handle(), key, bytes),
                None => self.writes.delete_cf(table.handle(), key),
            }
        }
        self.writes.put_cf(table.handle(), Mark::KEY, mark.encode());
    }

    pub(crate) fn commit(self) -> Result<()> {
        let mut unlogged = WriteOptions::default();
        unlogged.disable_wal(true);
        unlogged.set_memtable_insert_hint_per_batch(true);
        let written = self.derived.0.db.write_opt(self.writes, &unlogged);
        written.map_err(|cause| self.derived.fault(None, &cause))
    }
}

impl Table {
    /// Writes runs straight into a table file. They are sorted already, so a memtable would only
    /// sort them again.
    pub(crate) fn ingest(&self, runs: &[&Run], mark: &Mark) -> Result<()> {
        let (derived, options) = (self.derived(), self.derived().options_for(self.name()));
        let path = derived.path().join(format!("{INCOMING}{}", self.family_name()));
        derived.note_busy(self, mark.serving);
        let write = || {
            let mut file = SstFileWriter::create(options);
            file.open(&path)?;
            file.put(Mark::KEY, mark.encode())?;
            for (key, change) in Run::rows_of(runs) {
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
