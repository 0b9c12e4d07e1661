//! Fitting a copy of the partition logs to a catalog of another moment.

use std::collections::{BTreeMap, BTreeSet};

use rocksdb::WriteBatch;
use streambook_model::{Error, LogId, Result};

use super::{
    inspect::{IdleLogs, for_each_state},
    keys,
    open::{self, Compactions},
};
use crate::storage::{LogKey, LogState};

/// The logs that have ever been written to or fenced.
#[derive(Debug, Default)]
pub struct Inventory {
    /// Those that have not been deleted.
    pub undeleted: BTreeSet<LogId>,
    /// Those that take no more writes, whether or not they have been deleted.
    pub fenced: BTreeMap<LogId, LogState>,
}

impl IdleLogs {
    /// Reads every log's state.
    ///
    /// # Errors
    /// They are damaged, or could not be read.
    pub fn inventory(&self) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        for_each_state(&self.open()?, self.store, |LogKey { log, .. }, state| {
            if !state.is_deleted() {
                inventory.undeleted.insert(log);
            }
            if state.is_fenced() {
                inventory.fenced.insert(log, state);
            }
            Ok(())
        })?;
        Ok(inventory)
    }

    /// Lets fenced logs take writes again, from where they ended. Only a store that is being created
    /// may do this, for the streams whose drop its catalog lacks.
    ///
    /// # Errors
    /// They are damaged, or the storage failed.
    pub fn unfence(&self, logs: Vec<(LogId, LogState)>) -> Result<()> {
        let mut batch = WriteBatch::default();
        for (log, state) in logs {
            let log = LogKey::new(self.store, log);
            let state = LogState { fenced: false, deleted: false, ..state };
            batch.put(keys::state(log), state.encode(log));
        }
        let db = open::existing_for_writing(&self.location(), Compactions::Automatic)?;
        open::write_synced(&db, batch).map_err(|cause| Error::io_from("unfence logs", cause))
    }
}
