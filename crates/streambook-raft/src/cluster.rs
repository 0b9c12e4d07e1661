//! The public handle on a cluster.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use streambook::{Position, Result, Store, internal::replication::Replicator, limits::WAIT_MAX};

use crate::{
    config::{NodeId, Peer},
    error::closed,
    network::MembershipChange,
    node::Node,
    status::{ClusterStatus, Role},
    verify::{ClusterFinding, ClusterVerification, compare},
};

const STATUS_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A cluster, reached through one of its members. Clones are cheap, and fail with `closed` once that
/// [`Member`](crate::Member) has closed. Each call blocks, and
/// [`Call::blocking`](streambook::data::Call::blocking) makes it one to await.
#[derive(Clone)]
pub struct Cluster {
    store: Store,
    node_id: NodeId,
    node: Weak<Node>,
}

impl Cluster {
    pub(crate) fn new(node: &Arc<Node>) -> Self {
        Self { store: node.store.clone(), node_id: node.raft_id.node, node: Arc::downgrade(node) }
    }

    /// This member's store. It takes any write, and forwards it unless the member leads.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// This member's number.
    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// The leader as far as this member knows, or `None` once this member has stopped taking part.
    /// The call asks no other member, and does not block.
    pub fn leader(&self) -> Option<NodeId> {
        self.node().ok()?.reported_leader().map(|leader| leader.node)
    }

    /// The latest term that this member knows of. Each election raises it.
    pub fn term(&self) -> u64 {
        self.node().map_or(0, |node| node.term())
    }

    /// Whether a linearizable read succeeds within `timeout`. A readiness check can use this.
    pub fn is_available(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout.min(WAIT_MAX);
        let head = match self.node() {
            Ok(node) if node.failure().is_none() => node.confirmed_head(deadline).wait(),
            _ => return false,
        };
        let remaining = deadline.saturating_duration_since(Instant::now());
        head.and_then(|head| self.store.wait_for(head, remaining)).is_ok()
    }

    /// Whether this member has stopped serving because it has diverged from its cluster, or has lost
    /// entries that it acknowledged. Its reads and its store's status then give the details.
    pub fn must_be_replaced(&self) -> bool {
        self.node().is_ok_and(|node| node.replica.halted().is_some())
    }

    /// Whether each member, this one included, answered when this one last asked. The leader asks five
    /// times a second, and the others about every two seconds. The call does not block.
    pub fn reachability(&self) -> BTreeMap<NodeId, bool> {
        self.node().map(|node| node.last_probes.lock().clone()).unwrap_or_default()
    }

    /// Asks each member where its log ends. This needs no majority.
    ///
    /// # Errors
    /// `closed`.
    pub fn status(&self) -> Result<ClusterStatus> {
        self.node()?.block_on(|node| async move { Ok(node.status().await) })
    }

    /// Adds a member, which may be started before or after, on an empty directory. It gets its vote
    /// once it has caught up. If it is running, this waits for that up to the
    /// [timeout](crate::Config::timeout). The status says how far it is.
    ///
    /// # Errors
    /// `invalid_argument` if its number or its address is taken, `unavailable` or `outcome_unknown`.
    pub fn add(&self, peer: Peer) -> Result<ClusterStatus> {
        let added = peer.node_id;
        self.change_membership(MembershipChange::Add(peer), move |status| {
            let member = status.members.iter().find(|it| it.node_id == added);
            member.is_some_and(|it| it.role != Role::Joining || it.problem.is_some())
        })
    }

    /// Removes a member, which may be the leader or this one. Its directory stays readable.
    ///
    /// # Errors
    /// `invalid_argument` if there is no such member, or if no majority of the rest is reachable.
    /// `unavailable` or `outcome_unknown`.
    pub fn remove(&self, node_id: NodeId) -> Result<ClusterStatus> {
        self.change_membership(MembershipChange::Remove(node_id), move |status| {
            status.node_id == node_id || status.members.iter().all(|it| it.node_id != node_id)
        })
    }

    /// Has the leader hand over to the member `to`, or else to the other voter with the most entries.
    /// It returns once that member leads and takes writes, which is at once if `to` already does.
    /// Writes wait meanwhile, and do not fail.
    ///
    /// # Errors
    /// `invalid_argument` if the cluster has one member, or if the successor is unknown, joining, out
    /// of reach or has a wrong clock. `unavailable` if it has not taken over within the
    /// [timeout](crate::Config::timeout), though it may still do so.
    pub fn hand_over(&self, to: Option<NodeId>) -> Result<ClusterStatus> {
        self.node()?.block_on(|node| async move {
            node.request_hand_over(to).await?;
            Ok(node.status().await)
        })
    }

    /// Has each member [verify](streambook::audit::Audit::verify) its own store while writes go on,
    /// and compares their chain hashes and digests at one index, which covers every write that was
    /// acknowledged before the call. Every member's log must also hold the `anchors`.
    ///
    /// # Errors
    /// `closed`. Any other failure is a finding.
    pub fn verify(&self, anchors: &[Position]) -> Result<ClusterVerification> {
        let node = self.node()?;
        let timeout = node.config.timeout;
        let caught_up = node
            .confirmed_head(Instant::now() + timeout)
            .wait()
            .and_then(|index| node.store.wait_for(index, timeout));
        let head = node.store.head()?;
        let anchors = anchors.to_vec();
        let mut reports =
            node.block_on(|node| async move { Ok(node.verify_members(head, &anchors).await) })?;
        if let Err(error) = caught_up {
            let own = reports.entry(self.node_id).or_default();
            own.findings.push(ClusterFinding::new(self.node_id, "lagging", error));
        }
        Ok(compare(head, reports))
    }

    /// Has the leader commit `change`, and then polls the status until `is_visible` accepts it or
    /// the timeout passes.
    fn change_membership(
        &self,
        change: MembershipChange,
        is_visible: impl Fn(&ClusterStatus) -> bool + Send + 'static,
    ) -> Result<ClusterStatus> {
        self.node()?.block_on(|node| async move {
            node.request_membership_change(change).await?;
            let deadline = Instant::now() + node.config.timeout;
            loop {
                let status = node.status().await;
                if is_visible(&status) || Instant::now() >= deadline {
                    return Ok(status);
                }
                tokio::time::sleep(STATUS_POLL_INTERVAL).await;
            }
        })
    }

    fn node(&self) -> Result<Arc<Node>> {
        self.node.upgrade().ok_or_else(closed)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("node_id", &self.node_id).finish_non_exhaustive()
    }
}
