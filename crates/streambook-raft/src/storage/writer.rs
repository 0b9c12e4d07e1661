//! Writing to `raft/`, and keeping its witness up to date.

use std::{path::Path, sync::Arc};

use streambook::{Error, Result};
use streambook_log::{
    create_private_dir,
    database::{OpenDirectory, Witness},
    remove_if_present,
};

use super::{
    check::{is_vacant, witness_path},
    db::{Change, RaftDb},
};
use crate::types::Acknowledged;

pub(super) struct DbWriter {
    db: Arc<RaftDb>,
    witness: Witness,
    directory: OpenDirectory,
}

impl DbWriter {
    /// Opens a database that has been checked, or creates one.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let witness = witness_path(path);
        if is_vacant(path)? {
            // The witness of an earlier incarnation would make the new database look damaged.
            remove_if_present(&witness)?;
            create_private_dir(path)?;
        }
        let directory = OpenDirectory::hold(path)?;
        let db = Arc::new(RaftDb::open(path)?);
        Ok(Self { witness: Witness::create(&witness, db.rocksdb())?, db, directory })
    }

    pub(super) fn db(&self) -> Arc<RaftDb> {
        Arc::clone(&self.db)
    }

    /// Writes the changes atomically, and syncs.
    pub(super) fn write(&mut self, changes: &[Change]) -> Result<()> {
        self.db.write(changes)?;
        self.witness.record(self.db.rocksdb())?;
        // Votes are rare, so the witness can be synced for each. It then knows of them even after a
        // power cut.
        if changes.iter().any(|it| matches!(it, Change::Vote(_))) {
            self.sync_witness();
        }
        Ok(())
    }

    /// Checks that the directory is still there, saves `acknowledged`, and syncs the witness. This
    /// runs about once a second, and before closing.
    pub(super) fn upkeep(&mut self, acknowledged: Acknowledged) -> Result<()> {
        // Any other error, such as a lack of descriptors, says nothing about the directory.
        if let Err(damage @ Error::Damaged { .. }) = self.directory.require_in_place() {
            return Err(damage);
        }
        if acknowledged != self.db.acknowledged()? {
            self.write(&[Change::Acknowledged(acknowledged)])?;
        }
        self.sync_witness();
        Ok(())
    }

    /// A witness that is out of date only notices less, so a failure does not stop the member.
    fn sync_witness(&mut self) {
        if let Err(error) = self.witness.sync(self.db.rocksdb()) {
            tracing::warn!(%error, "the witness of Raft's log is out of date");
        }
    }
}
