//! Noticing that this member has forgotten entries, or has applied some that its cluster lacks.
//!
//! Raft assumes that neither can happen, so each is checked before a leader's call reaches it.

use std::sync::Arc;

use openraft::{async_runtime::WatchReceiver, raft::AppendEntriesRequest};
use streambook::Position;

use super::Node;
use crate::{
    network::Fault,
    types::{Acknowledged, LogId, Types, Vote, halted_by},
};

impl Node {
    /// While this member leads, records how much each member has acknowledged. Its calls carry that
    /// to the others, so that a later leader knows it too.
    pub(super) async fn record_acknowledgements(self: Arc<Self>) {
        let mut metrics = self.raft.data_metrics();
        while metrics.changed().await.is_ok() {
            let metrics = metrics.borrow_watched();
            let Some(progress) = &metrics.replication else { continue };
            let committed = |(seat, synced): (&_, &Option<LogId>)| {
                Some((*seat, (*synced).min(metrics.local_committed)?))
            };
            self.log.note_acknowledged(progress.iter().filter_map(committed));
        }
    }

    pub(super) async fn check_append(
        &self,
        request: &AppendEntriesRequest<Types>,
        acknowledged: Acknowledged,
    ) -> Result<(), Fault> {
        let held = self.log.highest().max(self.machine.last_applied());
        if let Some(lost) = acknowledged.get(&self.seat).filter(|&&it| Some(it) > held) {
            let cause = format!(
                "this member has forgotten Raft's entry {}, which it acknowledged, as happens when \
                 its directory is put back from a copy",
                lost.index
            );
            return Err(self.halt(cause).await);
        }
        self.log.note_acknowledged(acknowledged);
        let entries = request.entries.iter().map(|it| it.log_id);
        let ids = entries.chain(request.prev_log_id).chain(request.leader_commit);
        self.check_leaders_entries(&request.vote, ids).await
    }

    /// Halts this member if a current leader has a later entry in the place of one that was applied
    /// here. A leader that has been replaced may have such entries, which were never committed.
    pub(super) async fn check_leaders_entries(
        &self,
        leader: &Vote,
        ids: impl IntoIterator<Item = LogId>,
    ) -> Result<(), Fault> {
        let Some(applied) = self.machine.last_applied() else { return Ok(()) };
        let is_replaced = ids.into_iter().any(|id| id > applied && id.index <= applied.index);
        if is_replaced && self.log.vote().is_none_or(|own| *leader >= own) {
            return Err(self.halt_as_diverged(self.replica.head()).await);
        }
        Ok(())
    }

    pub(super) async fn halt_as_diverged(&self, head: Position) -> Fault {
        let cause = format!(
            "this member has diverged: its cluster has lost entries that it applied, and its log, \
             which ends at {head}, may hold the only copy of acknowledged writes"
        );
        self.halt(cause).await
    }

    /// Stops serving and voting, also after a restart.
    async fn halt(&self, cause: String) -> Fault {
        let error = halted_by(&cause);
        self.replica.halt(error.clone());
        if let Err(error) = self.log.mark_halted(cause).await {
            tracing::warn!(%error, "this member could not record that it has halted");
        }
        Fault::unsent(error)
    }
}
