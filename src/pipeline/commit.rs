//! The step of the pipeline that makes a group durable, and its implementation for a single store.

use std::sync::Arc;

use streambook_log::Record;
use streambook_model::{Error, Position, Result};

use crate::state::{ReadState, stopped_by};

/// Makes decided entries durable: in the local log, or through a cluster.
pub(crate) trait Commit {
    /// Returns once `records`, which follow the entry at `after`, can no longer be lost.
    ///
    /// `records` is empty if the group wrote nothing. Success then confirms that `after` is still
    /// the head, and so that the group's refusals are right.
    fn commit(&self, after: Position, records: &[Record]) -> Result<(), CommitError>;
}

/// The ways in which a commit fails.
#[derive(Clone, Debug)]
pub(crate) enum CommitError {
    /// The fault has stopped the store's writes for good.
    Fatal(Error),
    /// The cluster did not confirm this group, but may commit a later one.
    Transient(Error),
}

impl CommitError {
    /// Returns the error for a request that has an entry in the group.
    pub(super) fn with_entry(&self) -> Error {
        let (Self::Fatal(fault) | Self::Transient(fault)) = self;
        fault.clone()
    }

    /// Returns the error for a request that certainly wrote nothing. It replaces even a refusal, which
    /// may rest on an entry that was lost.
    pub(crate) fn without_entry(&self) -> Error {
        match self {
            Self::Fatal(fault) => stopped_by(fault),
            Self::Transient(Error::OutcomeUnknown(cause)) => Error::Unavailable(cause.clone()),
            Self::Transient(fault) => fault.clone(),
        }
    }
}

/// Appends to the store's own log, with one sync for each group.
pub(super) struct LocalCommit<'a>(pub(super) &'a ReadState);

impl Commit for LocalCommit<'_> {
    /// After a failed sync nobody knows what the log holds, so any failure stops writes for good.
    fn commit(&self, after: Position, records: &[Record]) -> Result<(), CommitError> {
        self.append(after, records).map_err(|fault| {
            self.0.stop_writes(fault.clone());
            CommitError::Fatal(fault)
        })
    }
}

impl LocalCommit<'_> {
    fn append(&self, after: Position, records: &[Record]) -> Result<()> {
        // This group may have been decided on top of one that has failed since.
        self.0.require_no_write_fault()?;
        if records.is_empty() {
            return Ok(());
        }
        let files = Arc::clone(&self.0.image()?.files);
        files.admit(records)?;
        files.log.append(after, records)
    }
}
