//! Replaces partition logs that are lost, or moves them. Opening a store never does so by itself.

use std::path::Path;

use streambook_data::{RocksLogStorage, RocksLogStorageInternals};
use streambook_log::{DataLocation, Fork};
use streambook_model::{Error, ForkCause, Result};

use super::{Store, open::open_files};
use crate::{
    engine::StoreKind,
    logs::relocate::EmptyStorage,
    options::{OpenMode, Options},
    state::image::Files,
};

impl Store {
    /// Creates a new `data/` for the store in `dir`, whose own is missing or empty. Every partition
    /// then starts again at offset 0, so this logs a fork of history as a salvage does.
    ///
    /// It deletes no payload. To give up a `data/` that is damaged, first move its files elsewhere.
    /// If the logs were in a storage with a [single writer](crate::data::SingleWriter), give `options`
    /// an empty one to take its place.
    ///
    /// # Errors
    /// As [`open_with`](Self::open_with). `invalid_argument` if `data/` holds a database or a part
    /// of one, and `unsupported` if the store keeps its partition logs in any other storage or is a
    /// member of a cluster.
    pub fn reset_data(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let options = options.with_mode(OpenMode::Open);
        let Files { log, directory, .. } = open_files(dir.as_ref(), StoreKind::Single, &options)?;
        let head = log.head().index;
        drop(log);
        // The fork comes first, so that no crash leaves new partitions without it.
        let record_fork = || directory.record_fork(Fork { cause: ForkCause::Salvage, at: head });
        if directory.manifest().data != DataLocation::Local {
            let storage = EmptyStorage::of(&options, directory.manifest().store_id)?;
            record_fork()?;
            storage.claim()?;
        } else if options.log_storage.is_some() {
            return Err(Error::invalid("this store's partition logs are under data/"));
        } else {
            RocksLogStorage::require_lost_in(&directory)?;
            record_fork()?;
            RocksLogStorage::create_in(&directory)?;
        }
        drop(directory);
        Self::open_with(dir, options)
    }

    /// Copies every log under `data/` into the empty storage of `options`, which must have a
    /// [single writer](crate::data::SingleWriter), and from then on keeps them there. It leaves `data/`
    /// as it is.
    ///
    /// The store must have been [restored](crate::audit::Audit::restore) and not yet written to. Its
    /// fork then tells every later copy of its history where the logs are.
    ///
    /// # Errors
    /// As [`open_with`](Self::open_with), or any of that does not hold. After a failure the store is
    /// unchanged, and the storage must be emptied before another attempt.
    pub fn move_data(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let options = options.with_mode(OpenMode::Open);
        let Files { log, directory, .. } = open_files(dir.as_ref(), StoreKind::Single, &options)?;
        let manifest = directory.manifest();
        if manifest.data != DataLocation::Local {
            return Err(Error::invalid("this store's partition logs are not under data/"));
        }
        if manifest.fork.is_none_or(|fork| fork.at != log.head().index) {
            return Err(Error::invalid(
                "only a store that has just been restored can move its partition logs: restore this \
                 one into a new directory, and move those",
            ));
        }
        drop(log);
        EmptyStorage::of(&options, manifest.store_id)?.fill_from(&directory)?;
        directory.relocate_data(options.data_location())?;
        drop(directory);
        Self::open_with(dir, options)
    }
}
