//! The pipeline's commit step on the leader of a cluster.

use std::{cell::OnceCell, time::Instant};

use streambook_log::Record;
use streambook_model::{Position, Result};

use super::{Replication, Replicator, run, unavailable};
use crate::pipeline::{
    commit::{Commit, CommitError},
    leases::Term,
};

/// Has a majority of the cluster hold one group.
pub(super) struct ReplicatedCommit<'a> {
    replication: &'a Replication,
    replicator: &'a dyn Replicator,
    /// The term in which the group is decided.
    term: Term,
    /// The clock starts with the commit, however long it took to find a leader and to decide.
    deadline: OnceCell<Instant>,
}

impl Commit for ReplicatedCommit<'_> {
    /// A failure does not stop writes, because the cluster itself decides what the log holds.
    fn commit(&self, after: Position, records: &[Record]) -> Result<(), CommitError> {
        let deadline = *self.deadline.get_or_init(|| self.replication.deadline());
        self.replicate(after, records, deadline).map_err(CommitError::Transient)
    }
}

impl<'a> ReplicatedCommit<'a> {
    pub(super) fn new(
        replication: &'a Replication,
        replicator: &'a dyn Replicator,
        term: Term,
    ) -> Self {
        Self { replication, replicator, term, deadline: OnceCell::new() }
    }

    pub(super) fn has_timed_out(&self) -> bool {
        self.deadline.get().is_some_and(|&deadline| Instant::now() >= deadline)
    }

    fn replicate(&self, after: Position, records: &[Record], deadline: Instant) -> Result<()> {
        if !records.is_empty() {
            return self.replicator.commit(run::encode(after, records), deadline);
        }
        // No write will prove that this member still leads, so a majority is asked instead.
        let head = self.replicator.confirmed_head(deadline).wait()?;
        // Another leader may have the same head, but would know nothing of the group's keep-alives.
        if head != after.index || self.replicator.leading_term() != Some(self.term) {
            return Err(unavailable("the leader has changed"));
        }
        Ok(())
    }
}
