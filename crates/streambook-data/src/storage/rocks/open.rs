//! The directory: creating, recognising and copying it.

use std::{
    fs::{self, DirBuilder, File},
    io,
    path::{Path, PathBuf},
};

use rocksdb::{
    BlockBasedOptions, DB, DBCompressionType, DBRecoveryMode, ErrorKind, IteratorMode, Options,
    WriteBatch, checkpoint::Checkpoint,
};
use streambook_model::{Error, ObjectKind, Place, Result};

use super::{commit::write_synced, keys};

const FORMAT_VERSION: u32 = 1;

fn options() -> Options {
    let mut options = Options::default();
    // The default mode drops synced writes that follow a damaged record, and says nothing.
    options.set_wal_recovery_mode(DBRecoveryMode::TolerateCorruptedTailRecords);
    options.set_compression_type(DBCompressionType::Lz4);
    // Small enough to replay quickly after a crash.
    options.set_write_buffer_size(16 * 1024 * 1024);
    options.set_max_write_buffer_number(4);
    options.set_max_open_files(256);
    options.set_keep_log_file_num(2);
    options.set_max_log_file_size(1024 * 1024);
    let mut table = BlockBasedOptions::default();
    table.set_block_size(16 * 1024);
    table.set_bloom_filter(10.0, false);
    table.set_cache_index_and_filter_blocks(true);
    table.set_pin_l0_filter_and_index_blocks_in_cache(true);
    options.set_block_based_table_factory(&table);
    options
}

pub(super) fn for_writing(path: &Path) -> Result<DB> {
    let mut options = options();
    if !holds_database(path)? {
        create_private(path)
            .map_err(|error| Error::io(format!("create {}", path.display()), error))?;
        options.create_if_missing(true);
    }
    let db = DB::open(&options, path).map_err(|error| open_error(path, &error))?;
    if !is_marked(&db, path)? {
        let mut batch = WriteBatch::default();
        batch.put(keys::FORMAT, FORMAT_VERSION.to_be_bytes());
        write_synced(&db, batch).map_err(|error| open_error(path, &error))?;
    }
    Ok(db)
}

pub(super) fn for_reading(path: &Path) -> Result<DB> {
    // The binding would create a missing directory, even to read it.
    if !holds_database(path)? {
        return Err(Error::NoSuchStore(path.to_owned()));
    }
    let db = DB::open_for_read_only(&options(), path, false)
        .map_err(|error| open_error(path, &error))?;
    is_marked(&db, path)?;
    Ok(db)
}

pub(super) fn checkpoint(db: &DB, target: &Path) -> Result<()> {
    let target: PathBuf = target.components().collect();
    // RocksDB stages the copy here, and would delete whatever it finds.
    let staging = target.with_added_extension("tmp");
    if let Some(taken) = [&target, &staging].into_iter().find(|it| it.symlink_metadata().is_ok()) {
        let name = taken.display().to_string();
        return Err(Error::AlreadyExists { kind: ObjectKind::Path, name });
    }
    let action = format!("copy the partition logs to {}", target.display());
    (Checkpoint::new(db).and_then(|checkpoint| checkpoint.create_checkpoint(&target)))
        .map_err(|error| Error::io(&action, error))?;
    create_private(&target).map_err(|error| Error::io(&action, error))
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
fn create_private(path: &Path) -> io::Result<()> {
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
