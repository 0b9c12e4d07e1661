//! Gives copies and verification partition logs that do not change while they are read.

use streambook_data::{IdleLogs, RocksLogStorage};
use streambook_log::{DataLocation, Directory};
use streambook_model::Result;
use tempfile::TempDir;

use super::source::Source;

/// A RocksDB checkpoint of a running store's `data/`. Dropping it deletes its files.
pub(super) struct DataCheckpoint {
    pub(super) logs: IdleLogs,
    _staging: TempDir,
}

impl DataCheckpoint {
    pub(super) fn create(storage: &RocksLogStorage, store: &Directory) -> Result<Self> {
        let staging = store.staging()?;
        let path = staging.path().join("data");
        storage.checkpoint(&path)?;
        let logs = IdleLogs::of_checkpoint(&path, store.manifest().store_id);
        Ok(Self { logs, _staging: staging })
    }
}

/// Returns the partition logs in `checkpoint` or, without one, those under `data/`. An archive has
/// none, and neither has a store that uses an embedder's storage.
pub(super) fn local_logs(source: &Source, checkpoint: Option<&DataCheckpoint>) -> Option<IdleLogs> {
    let files = source.files()?;
    if source.data != DataLocation::Local {
        return None;
    }
    match checkpoint {
        Some(checkpoint) => Some(checkpoint.logs.clone()),
        None => Some(IdleLogs::of(&files.directory)),
    }
}
