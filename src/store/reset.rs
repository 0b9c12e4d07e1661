//! Replaces partition logs that are lost. Opening a store never does so by itself.

use std::path::Path;

use streambook_data::{RocksLogStorage, RocksLogStorageInternals};
use streambook_log::{DataLocation, Fork};
use streambook_model::{Error, ForkCause, Result};

use super::{Store, open::open_files};
use crate::{
    engine::StoreKind,
    options::{OpenMode, Options},
    state::image::Files,
};

impl Store {
    /// Creates a new `data/` for the store in `dir`, whose own is missing or empty. Every partition
    /// then starts again at offset 0, so this logs a fork of history as a salvage does.
    ///
    /// It deletes no payload. To give up a `data/` that is damaged, first move its files elsewhere.
    ///
    /// # Errors
    /// As [`open_with`](Self::open_with). `invalid_argument` if `data/` holds a database or a part
    /// of one, and `unsupported` if the store keeps its partition logs elsewhere or is a member of
    /// a cluster.
    pub fn reset_data(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        let options = options.with_mode(OpenMode::Open);
        let Files { log, directory, .. } = open_files(dir.as_ref(), StoreKind::Single, &options)?;
        let head = log.head().index;
        drop(log);
        if directory.manifest().data != DataLocation::Local {
            let cause = "this store keeps its partition logs in an embedder's storage";
            return Err(Error::Unsupported(cause.to_owned()));
        }
        RocksLogStorage::require_lost_in(&directory)?;
        // The fork comes first, so that no crash leaves new partitions without it.
        directory.record_fork(Fork { cause: ForkCause::Salvage, at: head })?;
        RocksLogStorage::create_in(&directory)?;
        drop(directory);
        Self::open_with(dir, options)
    }
}
