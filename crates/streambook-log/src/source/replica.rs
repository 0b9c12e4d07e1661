//! The log of a cluster's member, whose entries are durable on a majority before they get here.
//!
//! So they are written without a sync. A power cut may lose the tail, but the replicator's note of
//! how far it has applied is in the same batches, and goes back with it. What is lost is then
//! applied again. The witness and the replicator's own purging both wait for [`SourceLog::sync`].

use rocksdb::WriteBatch;
use streambook_model::{Error, Place, Position, Result};

use super::log::{SourceLog, lock};
use crate::{database::fault, record::Record};

/// The key of the replicator's note. It sorts before every entry.
pub(super) const NOTE_KEY: &[u8] = b"";

impl SourceLog {
    /// Appends entries that a cluster has committed, in one batch with the replicator's `note`.
    ///
    /// # Errors
    /// As [`append`](Self::append).
    pub fn append_committed(
        &self,
        after: Position,
        records: &[Record],
        note: Option<&[u8]>,
    ) -> Result<()> {
        let mut batch = WriteBatch::default();
        if let Some(note) = note {
            batch.put(NOTE_KEY, note);
        }
        self.write(after, records, batch, !self.is_replica)
    }

    /// The last note that was appended.
    ///
    /// # Errors
    /// It is unreadable.
    pub fn note(&self) -> Result<Option<Vec<u8>>> {
        self.db.get(NOTE_KEY).map_err(|cause| fault(Place::File(self.path.clone()), &cause))
    }

    /// Returns a position through which the log is on this machine's own disk: the head, as it was
    /// when the call began. Only a member's log needs a sync for that.
    ///
    /// # Errors
    /// The sync failed, now or earlier. Then appends fail too.
    pub fn sync(&self) -> Result<Position> {
        let head = self.head();
        if !self.is_replica {
            return Ok(head);
        }
        let synced = self.db.flush_wal(true);
        let mut failure = lock(&self.failure);
        if let Err(cause) = synced {
            failure.get_or_insert(format!("the log could not be synced ({cause})"));
        }
        match &*failure {
            Some(cause) => Err(Error::WritesStopped(cause.clone())),
            None => Ok(head),
        }
    }
}
