//! What the tasks of a running member share, and what they can learn without asking a peer.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak, atomic::AtomicBool},
};

use futures_channel::oneshot;
use openraft::{
    ServerState, async_runtime::WatchReceiver, metrics::RaftServerMetrics,
    type_config::alias::WatchReceiverOf,
};
use parking_lot::Mutex;
use streambook::{Error, LogIndex, Result, Store, internal::replication::Replica};
use tokio::{runtime::Handle, sync::mpsc::UnboundedSender, time::Instant};

use crate::{
    config::{Config, NodeId},
    error::closed,
    network::{Network, PeerClient},
    storage::{RaftLog, StateMachine},
    types::{LeaderId, Membership, NodeInfo, RaftNodeId, Types},
};

// These are the reasons for which a cluster is unavailable.
pub(super) const FORMING: &str = "it is new, and not all of its members have caught up yet";
pub(super) const WRONG_CLOCK: &str = "the leader's clock is far from that of most members";
pub(super) const NO_LEADER: &str = "no leader is known";
pub(super) const NO_MAJORITY: &str = "no majority of the members answered in time";

/// How soon a read or a write is tried again when the cluster was not ready for it.
pub(super) const RETRY_INTERVAL: std::time::Duration = std::time::Duration::from_millis(20);

pub(super) type Raft = openraft::Raft<Types, StateMachine>;

pub(crate) struct Node {
    pub(crate) raft_id: RaftNodeId,
    pub(crate) config: Config,
    /// This field precedes `replica`, so that the log closes while the directory is still locked.
    pub(super) log: RaftLog,
    pub(crate) store: Store,
    pub(crate) replica: Arc<Replica>,
    pub(super) raft: Raft,
    pub(crate) client: Arc<PeerClient>,
    pub(super) network: Network,
    /// The leader holds this across a change of membership, which takes two entries.
    pub(super) membership_lock: tokio::sync::Mutex<()>,
    /// The leader shares this while it serves forwarded writes, and a hand-over takes it alone.
    pub(super) forwarded_writes: tokio::sync::RwLock<()>,
    /// While this is set, the leader starts no group of writes.
    pub(super) is_handing_over: AtomicBool,
    /// Whether each member answered the last probe of them all.
    pub(crate) last_probes: Mutex<BTreeMap<NodeId, bool>>,
    /// A blocking call upgrades this to give the node to the task that it spawns.
    pub(super) this: Weak<Self>,
    pub(super) machine: StateMachine,
    pub(super) runtime: Handle,
    pub(super) server_metrics: WatchReceiverOf<Types, RaftServerMetrics<Types>>,
    /// This member's id as leader, while it has applied all that was proposed in that term or before.
    /// Only then may it decide writes.
    pub(super) established_leader: Mutex<Option<LeaderId>>,
    /// The queue needs no bound, since each read takes a few bytes and leaves by its deadline.
    pub(super) pending_reads: UnboundedSender<PendingRead>,
}

/// A linearizable read that waits for a majority to confirm the head of the log.
pub(super) struct PendingRead {
    pub(super) deadline: Instant,
    pub(super) reply: oneshot::Sender<Result<LogIndex>>,
}

impl Node {
    /// Runs a task on the member's runtime, and blocks until it ends. The caller may be outside any
    /// runtime, or inside one of its own.
    pub(crate) fn block_on<T, F>(&self, task: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = task(self.this.upgrade().ok_or_else(closed)?);
        let (sender, outcome) = crossbeam_channel::bounded(1);
        self.runtime.spawn(async move {
            let _ = sender.send(task.await);
        });
        outcome.recv().map_err(|_| closed())?
    }

    /// Returns the membership in force, which may not be committed yet.
    pub(super) fn membership(&self) -> Membership {
        self.server_metrics.borrow_watched().membership_config.membership().clone()
    }

    /// Returns each member once, however many incarnations of it the membership lists.
    pub(super) fn members(&self) -> BTreeMap<NodeId, NodeInfo> {
        self.membership().nodes().map(|(raft_id, info)| (raft_id.node, info.clone())).collect()
    }

    /// Returns the leader as far as this member knows.
    pub(super) fn leader(&self) -> Option<RaftNodeId> {
        self.server_metrics.borrow_watched().current_leader
    }

    pub(crate) fn term(&self) -> u64 {
        self.server_metrics.borrow_watched().vote.leader_id.term
    }

    /// Returns the leader and its term, both as of one moment.
    pub(super) fn leader_and_term(&self) -> Option<(RaftNodeId, u64)> {
        let metrics = self.server_metrics.borrow_watched();
        Some((metrics.current_leader?, metrics.vote.leader_id.term))
    }

    /// Whether Raft has this member as its leader. The member may still be unfit to decide writes.
    pub(super) fn is_raft_leader(&self) -> bool {
        self.server_metrics.borrow_watched().state == ServerState::Leader
    }

    /// Returns the leader to show in a status. A member that has failed shows none, because Raft's
    /// metrics keep their last values once it has stopped.
    pub(crate) fn reported_leader(&self) -> Option<RaftNodeId> {
        self.leader().filter(|_| self.failure().is_none())
    }

    /// Whether the founder is still the only voter. Whatever it acknowledged in that state would be
    /// on one disk, so the cluster takes no writes.
    pub(super) fn is_forming(&self) -> bool {
        let metrics = self.server_metrics.borrow_watched();
        let membership = metrics.committed_membership_config.membership();
        let mut learners =
            membership.non_write_voter_ids().filter_map(|it| membership.get_node(&it));
        membership.voter_ids().count() == 1 && learners.any(|info| info.is_founding)
    }

    /// Whether the clock of a member, which may be this one, is far from that of most voters.
    pub(super) fn has_wrong_clock(&self, node: NodeId) -> bool {
        let membership = Arc::clone(&self.server_metrics.borrow_watched().membership_config);
        let voters = membership.voter_ids().map(|it| it.node).collect();
        self.client.clocks.is_outlier(node, &voters)
    }

    /// Returns the error that has made this member stop taking part, if there is one.
    pub(crate) fn failure(&self) -> Option<Error> {
        let raft_state = self.raft.metrics().borrow_watched().running_state.clone();
        if let Some(failure) = self.replica.fault() {
            return Some(failure);
        }
        raft_state.err().map(|cause| Error::WritesStopped(format!("Raft stopped ({cause})")))
    }
}
