//! Noticing that this member has forgotten entries, or has applied some that its cluster lacks.
//!
//! Raft assumes that neither can happen, so both are checked before a leader's request reaches it.

use std::sync::Arc;

use openraft::{async_runtime::WatchReceiver, raft::AppendEntriesRequest};
use streambook::Position;

use super::state::Node;
use crate::{
    error::halted_by,
    network::CallError,
    types::{Acknowledged, LogId, Types, Vote},
};

impl Node {
    /// The task that records, while this member leads, how much each member has acknowledged. Every
    /// append carries that record to the others, so that a later leader knows it too.
    pub(super) async fn record_acknowledgements(self: Arc<Self>) {
        let mut metrics = self.raft.data_metrics();
        while metrics.changed().await.is_ok() {
            let metrics = metrics.borrow_watched();
            let Some(progress) = &metrics.replication else { continue };
            // Only committed entries count, since a later leader may truncate the others.
            let acknowledged = progress.iter().filter_map(|(&member, &synced)| {
                synced.min(metrics.local_committed).map(|committed| (member, committed))
            });
            self.log.record_acknowledged(acknowledged);
        }
    }

    /// Halts this member if an append shows that it has lost entries, or has diverged.
    pub(super) async fn check_append(
        &self,
        request: &AppendEntriesRequest<Types>,
        acknowledged: Acknowledged,
    ) -> Result<(), CallError> {
        let highest_held = self.log.highest().max(self.machine.last_applied());
        if let Some(&own) = acknowledged.get(&self.raft_id)
            && Some(own) > highest_held
        {
            let cause = format!(
                "this member has forgotten Raft's entry {}, which it acknowledged, as happens when \
                 its directory is put back from a copy",
                own.index
            );
            return Err(self.halt(cause).await);
        }
        self.log.record_acknowledged(acknowledged);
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
    ) -> Result<(), CallError> {
        let Some(applied) = self.machine.last_applied() else { return Ok(()) };
        let is_replaced = ids.into_iter().any(|id| id > applied && id.index <= applied.index);
        if is_replaced && self.log.vote().is_none_or(|own| *leader >= own) {
            return Err(self.halt_as_diverged(self.replica.head()).await);
        }
        Ok(())
    }

    pub(super) async fn halt_as_diverged(&self, head: Position) -> CallError {
        let cause = format!(
            "this member has diverged: its cluster has lost entries that it applied, and its log, \
             which ends at {head}, may hold the only copy of acknowledged writes"
        );
        self.halt(cause).await
    }

    /// Stops serving and voting, also after a restart.
    async fn halt(&self, cause: String) -> CallError {
        let error = halted_by(&cause);
        self.replica.halt(error.clone());
        if let Err(error) = self.log.mark_halted(cause).await {
            tracing::warn!(%error, "this member could not record that it has halted");
        }
        CallError::not_run(error)
    }
}
