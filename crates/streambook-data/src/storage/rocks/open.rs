//! The directory: creating and recognising it.

use std::{
    fs::{self, DirBuilder, File},
    io,
    path::Path,
};

use rocksdb::{
    BlockBasedOptions, ColumnFamilyDescriptor, DB, DBCompressionType, DBRecoveryMode, ErrorKind,
    IteratorMode, Options, WriteBatch,
};
use streambook_model::{Error, Place, Result};

use super::{commit::write_synced, keys};

const FORMAT_VERSION: u32 = 1;

fn options() -> Options {
    let mut options = Options::default();
    // The default mode drops synced writes that follow a damaged record, and says nothing.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_compression_type(DBCompressionType::Lz4);
    // Small enough to replay quickly after a crash.
    options.set_write_buffer_size(16 * 1024 * 1024);
    options.set_max_total_wal_size(64 * 1024 * 1024);
    options.set_max_write_buffer_number(4);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1024 * 1024);
    let mut table = BlockBasedOptions::default();
    // Named, so that a newer RocksDB writes nothing that an older release cannot read.
    table.set_format_version(7);
    table.set_block_size(16 * 1024);
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    options.set_block_based_table_factory(&table);
    options
}

pub(super) fn for_writing(path: &Path) -> Result<DB> {
    let failed = |error| open_error(path, &error);
    let (mut options, mut existing) = (options(), Vec::new());
    if holds_database(path)? {
        existing = families(&options, path)?;
    } else {
        create_private(path)
            .map_err(|error| Error::io(format!("create {}", path.display()), error))?;
        options.create_if_missing(true);
    }
    let mut db = DB::open_cf_descriptors(&options, path, existing).map_err(failed)?;
    // The marker comes last, so that a creation that was cut short is simply finished.
    if !is_marked(&db, path)? {
        if keys::contents(&db).is_err() {
            db.create_cf(keys::CONTENTS, &options).map_err(failed)?;
        }
        let mut batch = WriteBatch::default();
        batch.put(keys::FORMAT, FORMAT_VERSION.to_be_bytes());
        write_synced(&db, batch).map_err(failed)?;
    }
    keys::contents(&db)?;
    Ok(db)
}

pub(super) fn for_reading(path: &Path) -> Result<DB> {
    let missing = || Error::NoSuchStore(path.to_owned());
    // The binding would create a missing directory, even to read it.
    if !holds_database(path)? {
        return Err(missing());
    }
    let options = options();
    let db = DB::open_cf_descriptors_read_only(&options, path, families(&options, path)?, false)
        .map_err(|error| open_error(path, &error))?;
    if !is_marked(&db, path)? {
        return Err(missing());
    }
    keys::contents(&db)?;
    Ok(db)
}

fn families(options: &Options, path: &Path) -> Result<Vec<ColumnFamilyDescriptor>> {
    let names = DB::list_cf(options, path).map_err(|error| open_error(path, &error))?;
    Ok(names.into_iter().map(|name| ColumnFamilyDescriptor::new(name, options.clone())).collect())
}

/// Starting afresh beside orphaned files would forget every fence, so that is damage.
fn holds_database(path: &Path) -> Result<bool> {
    let failed = |error| Error::io(format!("list {}", path.display()), error);
    let files = match fs::read_dir(path) {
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
    }
    if has_data {
        return Err(Error::damaged(Place::File(path.to_owned()), "its CURRENT file is missing"));
    }
    Ok(false)
}

/// Makes sure that a directory exists, durably, and that only its owner can enter it.
pub(super) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).create(path)?;
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        fs::set_permissions(path, fs::Permissions::from_mode(0o700))?;
        File::open(path.join(".."))?.sync_all()?;
    }
    Ok(())
}

/// True if the database has our format marker, and false if it is still empty.
fn is_marked(db: &DB, path: &Path) -> Result<bool> {
    let place = || Place::File(path.to_owned());
    let failed = |error| open_error(path, &error);
    let Some(marker) = db.get(keys::FORMAT).map_err(failed)? else {
        return match db.iterator(IteratorMode::Start).next().transpose().map_err(failed)? {
            Some(_) => Err(Error::damaged(place(), "it lacks the format marker of partition logs")),
            None => Ok(false),
        };
    };
    match marker.try_into().map(u32::from_be_bytes) {
        Ok(FORMAT_VERSION) => Ok(true),
        Ok(version) if version > FORMAT_VERSION => {
            let cause = format!("its format is {version}, and this version reads {FORMAT_VERSION}");
            Err(Error::NewerFormat { place: place(), cause })
        }
        _ => Err(Error::damaged(place(), "its format marker is malformed")),
    }
}

fn open_error(path: &Path, error: &rocksdb::Error) -> Error {
    let is_lock = ["While lock file", "lock hold by current process"]
        .iter()
        .any(|phrase| error.as_ref().contains(phrase));
    match error.kind() {
        ErrorKind::Corruption => Error::damaged(Place::File(path.to_owned()), error),
        ErrorKind::IOError if is_lock => {
            Error::Locked { path: path.to_owned(), holder: "another writer".to_owned() }
        }
        _ => Error::io(format!("open {}", path.display()), error),
    }
}
