//! Writing to `raft/`, and keeping its witness up to date.

use std::{path::Path, sync::Arc};

use streambook::{Error, Result};
use streambook_log::{
    create_private_dir,
    database::{OpenDirectory, Witness},
};

use super::{
    check::{is_vacant, witness_path},
    disk::{Change, Disk},
};
use crate::types::Acknowledged;

pub(super) struct DiskWriter {
    disk: Arc<Disk>,
    witness: Witness,
    directory: OpenDirectory,
}

impl DiskWriter {
    /// Opens a database that has been checked, or creates one.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let witness = witness_path(path);
        if is_vacant(path)? {
            // The witness of an earlier incarnation would make the new database look damaged.
            if witness.exists() {
                let failed = |cause| Error::io(format_args!("remove {}", witness.display()), cause);
                std::fs::remove_file(&witness).map_err(failed)?;
                streambook_log::sync_dir(&witness.with_file_name("."))?;
            }
            create_private_dir(path)?;
        }
        let directory = OpenDirectory::hold(path)?;
        let disk = Arc::new(Disk::open(path)?);
        Ok(Self { witness: Witness::create(&witness, disk.db())?, disk, directory })
    }

    pub(super) fn disk(&self) -> Arc<Disk> {
        Arc::clone(&self.disk)
    }

    /// Writes all of these or none, and syncs.
    pub(super) fn write<'a>(
        &mut self,
        mut changes: impl Iterator<Item = &'a Change> + Clone,
    ) -> Result<()> {
        self.disk.write(changes.clone())?;
        self.witness.record(self.disk.db())?;
        // Votes are rare, so each can be made known to the witness even across a power cut.
        if changes.any(|it| matches!(it, Change::Vote(_))) {
            self.sync_witness();
        }
        Ok(())
    }

    /// What is done about once a second, and before closing.
    pub(super) fn upkeep(&mut self, acknowledged: Acknowledged) -> Result<()> {
        // Any other error, such as a lack of descriptors, says nothing about the directory.
        if let Err(damage @ Error::Damaged { .. }) = self.directory.require_in_place() {
            return Err(damage);
        }
        if acknowledged != self.disk.acknowledged()? {
            self.write([Change::Acknowledged(acknowledged)].iter())?;
        }
        self.sync_witness();
        Ok(())
    }

    /// A witness that is out of date only notices less, so a failure does not stop the member.
    fn sync_witness(&mut self) {
        if let Err(error) = self.witness.sync(self.disk.db()) {
            tracing::warn!(%error, "the witness of Raft's log is out of date");
        }
    }
}
