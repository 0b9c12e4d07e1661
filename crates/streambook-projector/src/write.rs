//! The two ways in which rows get into a generation: a write batch, or an ingested table file.
//! Either commits the rows together with their mark.

use std::{fs, path::PathBuf, slice};

use rocksdb::{IngestExternalFileOptions, SstFileWriter, WriteBatch, WriteOptions};
use streambook_model::{Result, internal::Run};

use crate::{
    database::{Derived, INCOMING_PREFIX, Table},
    mark::Mark,
};

/// Rows and marks that a crash keeps together, or loses together.
pub(crate) struct Batch<'a> {
    derived: &'a Derived,
    writes: WriteBatch,
}

impl Derived {
    /// Writes each table's sorted runs, which are oldest first, and its new mark. A crash may leave
    /// some tables behind the others, but none with rows that its mark does not cover.
    ///
    /// # Errors
    /// The storage failed.
    pub fn write(&self, updates: &[(&Table, Vec<&Run>, Mark)]) -> Result<()> {
        let bytes: usize =
            updates.iter().flat_map(|(_, runs, _)| runs).map(|run| run.bytes()).sum();
        if bytes < self.batch_bytes() / 8 {
            let mut batch = self.batch();
            for (table, runs, mark) in updates {
                batch.add(table, runs, mark);
            }
            return batch.commit();
        }
        // An ingest is durable at once. Tables with few changes are ingested too, or after a crash
        // they would lag by the whole log.
        for (table, runs, mark) in updates {
            table.ingest(runs, mark)?;
        }
        // Custom projections are flushed for the same reason. The flush of a table that was dropped
        // meanwhile fails, which does no harm.
        for table in self.tables() {
            let _ = self.flush(&table);
        }
        Ok(())
    }

    pub(crate) fn batch(&self) -> Batch<'_> {
        Batch { derived: self, writes: WriteBatch::default() }
    }
}

impl Batch<'_> {
    /// Adds the runs, oldest first, that bring `table` to `mark`.
    pub(crate) fn add(&mut self, table: &Table, runs: &[&Run], mark: &Mark) {
        for (key, change) in Run::merged_rows(runs) {
            match change {
                Some(bytes) => self.writes.put_cf(table.handle(), key, bytes),
                None => self.writes.delete_cf(table.handle(), key),
            }
        }
        self.writes.put_cf(table.handle(), Mark::KEY, mark.encode());
    }

    pub(crate) fn commit(self) -> Result<()> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        options.set_memtable_insert_hint_per_batch(true);
        let written = self.derived.0.db.write_opt(self.writes, &options);
        written.map_err(|cause| self.derived.fault(None, &cause))
    }
}

impl Table {
    /// Writes runs straight into a table file. They are sorted already, so a memtable would only
    /// sort them again.
    pub(crate) fn ingest(&self, runs: &[&Run], mark: &Mark) -> Result<()> {
        let derived = self.derived();
        let options = derived.options_for(self.name());
        let path = self.incoming_path();
        let write = || {
            let mut file = SstFileWriter::create(options);
            file.open(&path)?;
            file.put(Mark::KEY, mark.encode())?;
            for (key, change) in Run::merged_rows(runs) {
                match change {
                    Some(bytes) => file.put(key, bytes)?,
                    None => file.delete(key)?,
                }
            }
            file.finish()
        };
        let written = write().map_err(|cause| derived.fault(None, &cause));
        written.and_then(|()| self.ingest_files(slice::from_ref(&path))).inspect_err(|_| {
            let _ = fs::remove_file(&path);
        })
    }

    /// Where a table file waits to be ingested. The next open removes whatever starts so.
    pub(crate) fn incoming_path(&self) -> PathBuf {
        self.derived().path().join(format!("{INCOMING_PREFIX}{}", self.family_name()))
    }

    /// Moves table files, whose keys do not overlap, into this generation.
    pub(crate) fn ingest_files(&self, paths: &[PathBuf]) -> Result<()> {
        let mut options = IngestExternalFileOptions::default();
        options.set_move_files(true);
        let derived = self.derived();
        let ingested =
            derived.0.db.ingest_external_file_cf_opts(self.handle(), &options, paths.to_vec());
        ingested.map_err(|cause| derived.fault(None, &cause))
    }
}
