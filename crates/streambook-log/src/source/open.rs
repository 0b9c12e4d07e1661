//! Creating the source log, opening it, and repairing a copy of it.

use std::path::Path;

use rocksdb::DB;
use streambook_model::{Error, Place, Result};

use super::{log::SourceLog, trim::Offloading, tuning};
use crate::{
    bucket::Buckets,
    database::{self, OpenDirectory, Writes, fault},
    directory::Directory,
    files::create_private_dir,
    lock::Access,
    offload::OffloadState,
};

impl SourceLog {
    /// Makes a log in a store that is being created. It has no entries but the trimmed ones of
    /// `offloaded`.
    ///
    /// # Errors
    /// The storage failed.
    pub fn create(
        directory: &Directory,
        buckets: &Buckets,
        offloaded: Option<OffloadState>,
    ) -> Result<Self> {
        let mut options = tuning::strict();
        options.create_if_missing(true);
        options.set_error_if_exists(true);
        create_private_dir(&directory.log_path())?;
        if let Some(state) = offloaded {
            state.write(directory.root())?;
        }
        Self::open_for_writing(directory, options, buckets)
    }

    /// Opens the log, and checks it against the witness. `buckets` is used once a trimmed entry is
    /// read.
    ///
    /// # Errors
    /// It is damaged or behind its witness. A read-only open instead shows what is left, and keeps
    /// the error as [`damage`](Self::damage).
    pub fn open(directory: &Directory, buckets: &Buckets) -> Result<Self> {
        let failed = |cause| fault(Place::File(directory.log_path()), &cause);
        let (options, writes) = match directory.manifest().member {
            Some(_) => (tuning::replica().map_err(failed)?, Writes::Unsynced),
            None => (tuning::strict(), Writes::Synced),
        };
        // Opening to write replays the WAL and deletes it, which would destroy the evidence of a
        // cut tail. So look first.
        let log = Self::open_for_reading(directory, &options, writes, buckets)?;
        if directory.access() == Access::ReadOnly {
            return Ok(log);
        }
        if let Some(damage) = log.damage() {
            return Err(damage.clone());
        }
        drop(log);

        let log = Self::open_for_writing(directory, options, buckets)?;
        log.find_head()?;
        tuning::merge_small_files(&log.db).map_err(failed)?;
        Ok(log)
    }

    /// Opens as much of the log as can be read, and records the damage that it finds.
    fn open_for_reading(
        directory: &Directory,
        options: &rocksdb::Options,
        writes: Writes,
        buckets: &Buckets,
    ) -> Result<Self> {
        let path = directory.log_path();
        let failed = |cause: &rocksdb::Error| fault(Place::File(path.clone()), cause);
        let loss = database::find_loss(&path, writes)?;
        let (db, refusal) = match DB::open_for_read_only(options, &path, false) {
            Ok(db) => (db, None),
            Err(refusal) => match DB::open_for_read_only(&tuning::lenient(), &path, false) {
                Ok(db) => (db, Some(refusal)),
                Err(_) => return Err(loss.unwrap_or_else(|| failed(&refusal))),
            },
        };
        let mut log = Self::new(db, directory, Offloading::read(directory, buckets)?);
        log.tail_damage = match &refusal {
            // A refusal that names no table is about the write-ahead log or the MANIFEST.
            Some(refusal) if !refusal.as_ref().contains(".sst") => Some(failed(refusal)),
            _ => loss,
        };
        log.damage = log
            .find_head()
            .err()
            .or_else(|| refusal.as_ref().map(failed))
            .or_else(|| log.tail_damage.clone())
            .or_else(|| database::require_table_files(&log.db).err());
        log.witness_mismatch = log.check_witness(directory).err();
        Ok(log)
    }

    fn open_for_writing(
        directory: &Directory,
        mut options: rocksdb::Options,
        buckets: &Buckets,
    ) -> Result<Self> {
        let offloading = Offloading::read(directory, buckets)?;
        offloading.drop_trimmed_in_compactions(&mut options);
        let path = directory.log_path();
        let open_directory = Some(OpenDirectory::hold(&path)?);
        let db = DB::open(&options, &path).map_err(|cause| fault(Place::File(path), &cause))?;
        Ok(Self { open_directory, ..Self::new(db, directory, offloading) })
    }

    /// Repairs a copy of the log in the empty directory `scratch`, for a salvage to read. The copy may
    /// have entries that [`open`](Self::open) does not find, but it lacks the whole of any table that
    /// has a damaged block.
    ///
    /// # Errors
    /// A file operation failed.
    pub fn repaired(directory: &Directory, scratch: &Path, buckets: &Buckets) -> Result<Self> {
        let path = directory.log_path();
        let db = database::repair_tables(&path, scratch, tuning::strict(), &[])?;
        // Only a gap at the end matters here. An earlier one shows as entries missing from the chain.
        let mut last_gap = None;
        database::replay_logs(&path, &db, || last_gap = Some(db.latest_sequence_number()))?;
        let ends_in_gap = last_gap == Some(db.latest_sequence_number());

        let mut log = Self::new(db, directory, Offloading::read(directory, buckets)?);
        if ends_in_gap {
            let cause = "its write-ahead log is missing, or ends in a record that is not whole";
            log.tail_damage = Some(Error::damaged(Place::File(path), cause));
        }
        log.damage = log.find_head().err().or_else(|| log.tail_damage.clone());
        log.witness_mismatch = log.check_witness(directory).err();
        Ok(log)
    }
}
