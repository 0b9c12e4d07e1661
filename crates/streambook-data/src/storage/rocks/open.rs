//! The directory: creating it, recognising it, and checking it before it is written to.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rocksdb::{
    BlockBasedOptions, ColumnFamilyDescriptor, DB, DBCompressionType, DBRecoveryMode,
    DEFAULT_COLUMN_FAMILY_NAME, ErrorKind, IteratorMode, Options, WriteBatch, WriteOptions,
};
use streambook_log::{
    Directory,
    database::{self, Writes},
};
use streambook_model::{Error, Place, Result};

use super::keys;
use crate::storage::rows::{FORMAT_MARKER, check_format_marker};

pub(super) fn options() -> Options {
    let mut options = Options::default();
    // The default mode drops synced writes that follow a damaged record, and says nothing.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_compression_type(DBCompressionType::Lz4);
    // The buffers are small enough to replay quickly after a crash.
    options.set_write_buffer_size(16 * 1024 * 1024);
    options.set_max_total_wal_size(64 * 1024 * 1024);
    options.set_max_write_buffer_number(4);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1024 * 1024);
    let mut table = BlockBasedOptions::default();
    // The version is fixed, so that a newer RocksDB writes nothing that an older release cannot
    // read.
    table.set_format_version(7);
    table.set_block_size(16 * 1024);
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    options.set_block_based_table_factory(&table);
    options
}

/// Where a database and its witness are.
pub(super) struct Location {
    pub path: PathBuf,
    pub witness: PathBuf,
}

impl Location {
    pub fn standalone(path: &Path) -> Self {
        Self { path: path.to_owned(), witness: path.join("witness") }
    }

    pub fn in_store(store: &Directory) -> Self {
        Self { path: store.data_path(), witness: store.data_witness_path() }
    }

    /// Whether the directory holds a database. The remains of one count as damage, since starting
    /// afresh beside them would forget offsets and fences.
    pub fn holds_database(&self) -> Result<bool> {
        let failed = |error| Error::io_from(format!("list {}", self.path.display()), error);
        let files = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            files => files.map_err(failed)?,
        };
        let mut has_data = false;
        for file in files {
            let file = file.map_err(failed)?.path();
            if file.ends_with("CURRENT") {
                return Ok(true);
            }
            has_data |= file.extension().is_some_and(|it| it == "sst" || it == "log");
            has_data |= file == self.witness;
        }
        if has_data { Err(self.damaged("its CURRENT file is missing")) } else { Ok(false) }
    }

    /// Returns the error for a store without `data/`. A store is made with that directory, so it
    /// has lost it.
    pub fn missing_error(&self) -> Error {
        self.damaged(
            "the partition logs are missing; mount or restore them, or give them up with \
             `streambook data reset`",
        )
    }

    fn damaged(&self, cause: &str) -> Error {
        Error::damaged(Place::File(self.path.clone()), cause)
    }
}

/// When RocksDB compacts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compactions {
    Automatic,
    OnRequest,
}

/// Opens the database for writing. It creates the database, or finishes an interrupted creation, if
/// it has to.
pub(super) fn or_create(location: &Location) -> Result<DB> {
    let path = &location.path;
    let failed = |error| open_error(path, &error);
    let mut options = options();
    let mut existing = Vec::new();
    if location.holds_database()? {
        if has_format_marker(&checked(location)?, path)? {
            return writable(path, Compactions::Automatic);
        }
        existing = families(&options, path)?;
    }
    options.create_if_missing(true);
    let mut db = DB::open_cf_descriptors(&options, path, existing).map_err(failed)?;
    if keys::contents(&db).is_err() {
        db.create_cf(keys::CONTENTS, &options).map_err(failed)?;
    }
    // The marker comes last, so that a creation that was cut short is simply finished.
    let mut batch = WriteBatch::default();
    batch.put(keys::FORMAT, FORMAT_MARKER);
    write_synced(&db, batch).map_err(failed)?;
    Ok(db)
}

pub(super) fn existing_for_writing(location: &Location, compactions: Compactions) -> Result<DB> {
    drop(for_reading(location)?);
    writable(&location.path, compactions)
}

pub(super) fn for_reading(location: &Location) -> Result<DB> {
    let is_standalone = location.witness.starts_with(&location.path);
    let missing = || {
        if is_standalone {
            Error::NoSuchStore(location.path.clone())
        } else {
            location.missing_error()
        }
    };
    // The binding would create a missing directory, even to read it.
    if !location.holds_database()? {
        return Err(missing());
    }
    let db = checked(location)?;
    if !has_format_marker(&db, &location.path)? {
        return Err(missing());
    }
    keys::contents(&db)?;
    Ok(db)
}

/// Opens the database only for reading, if it has lost nothing.
fn checked(Location { path, witness }: &Location) -> Result<DB> {
    database::open_checked(path, Writes::SyncedOrCheckpoint, witness, || {
        let options = options();
        DB::open_cf_descriptors_read_only(&options, path, families(&options, path)?, false)
            .map_err(|error| open_error(path, &error))
    })
}

/// Opens a damaged database for reading, as its MANIFEST lists it, if it opens at all.
pub(super) fn leniently(path: &Path) -> Option<DB> {
    database::require_openable(path).ok()?;
    let mut options = options();
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    options.set_paranoid_checks(false);
    let families = [DEFAULT_COLUMN_FAMILY_NAME, keys::CONTENTS].map(|it| (it, options.clone()));
    DB::open_cf_with_opts_for_read_only(&options, path, families, false).ok()
}

/// Whether the database is what an interrupted creation leaves: sound, but without a row.
pub(super) fn is_unfinished(location: &Location) -> bool {
    checked(location).and_then(|db| has_format_marker(&db, &location.path)) == Ok(false)
}

fn writable(path: &Path, compactions: Compactions) -> Result<DB> {
    let mut options = options();
    options.set_disable_auto_compactions(compactions == Compactions::OnRequest);
    let db = DB::open_cf_descriptors(&options, path, families(&options, path)?)
        .map_err(|error| open_error(path, &error))?;
    keys::contents(&db)?;
    Ok(db)
}

fn families(options: &Options, path: &Path) -> Result<Vec<ColumnFamilyDescriptor>> {
    let names = DB::list_cf(options, path).map_err(|error| open_error(path, &error))?;
    Ok(names.into_iter().map(|name| ColumnFamilyDescriptor::new(name, options.clone())).collect())
}

/// True if the database has our format marker, and false if it is still empty.
fn has_format_marker(db: &DB, path: &Path) -> Result<bool> {
    let place = || Place::File(path.to_owned());
    let failed = |error| open_error(path, &error);
    let Some(marker) = db.get(keys::FORMAT).map_err(failed)? else {
        return match db.iterator(IteratorMode::Start).next().transpose().map_err(failed)? {
            Some(_) => Err(Error::damaged(place(), "it lacks the format marker of partition logs")),
            None => Ok(false),
        };
    };
    check_format_marker(&marker, place()).map(|()| true)
}

fn open_error(path: &Path, error: &rocksdb::Error) -> Error {
    let is_lock = ["While lock file", "lock hold by current process"]
        .iter()
        .any(|phrase| error.as_ref().contains(phrase));
    match error.kind() {
        ErrorKind::IOError if is_lock => {
            Error::Locked { path: path.to_owned(), holder: "another writer".to_owned() }
        }
        _ => database::fault(Place::File(path.to_owned()), error),
    }
}

pub(super) fn write_synced(db: &DB, batch: WriteBatch) -> Result<(), rocksdb::Error> {
    let mut options = WriteOptions::default();
    options.set_sync(true);
    db.write_opt(batch, &options)
}
