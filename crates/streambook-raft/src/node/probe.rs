//! Asking the members where their logs end, and building the cluster's status from that.

use std::{collections::BTreeSet, time::Duration};

use futures_util::future::join_all;
use streambook::Position;
use tokio::time::Instant;

use super::state::Node;
use crate::{
    config::NodeId,
    network::{CallError, Request, Response},
    status::{ClusterStatus, MemberStatus, Role},
    types::{Membership, NodeInfo, RaftNodeId, is_quorum},
};

pub(super) const PROBE_TIMEOUT_MAX: Duration = Duration::from_secs(2);

/// The result of probing one member.
pub(super) struct Probe {
    pub(super) node: NodeId,
    info: NodeInfo,
    pub(super) outcome: Result<ProbeReply, CallError>,
}

pub(super) struct ProbeReply {
    /// The incarnation that responded.
    pub(super) raft_id: RaftNodeId,
    head: Position,
}

impl Probe {
    /// Returns the incarnations that responded.
    pub(super) fn reachable(probes: &[Self]) -> BTreeSet<RaftNodeId> {
        probes.iter().flat_map(|probe| &probe.outcome).map(|reply| reply.raft_id).collect()
    }
}

impl Node {
    /// Probes all members at once, this one included.
    pub(super) async fn probe_members(&self) -> Vec<Probe> {
        let probes = self.members().into_iter().map(|(node, info)| async move {
            let outcome = self.probe(node, &info).await;
            Probe { node, info, outcome }
        });
        let probes = join_all(probes).await;
        *self.last_probes.lock() = probes.iter().map(|it| (it.node, it.outcome.is_ok())).collect();
        probes
    }

    pub(super) async fn probe(
        &self,
        node: NodeId,
        info: &NodeInfo,
    ) -> Result<ProbeReply, CallError> {
        let deadline = Instant::now() + self.config.timeout.min(PROBE_TIMEOUT_MAX);
        match self.call_member(node, info, Request::Head, deadline).await? {
            (Response::Head(head), raft_id) => Ok(ProbeReply { raft_id, head }),
            _ => Err(CallError::unexpected_response()),
        }
    }

    pub(crate) async fn status(&self) -> ClusterStatus {
        let probes = self.probe_members().await;
        let membership = self.membership();
        let leader = self.reported_leader();
        let term = self.term();
        let reachable = Probe::reachable(&probes);
        let has_quorum = leader.is_some_and(|leader| reachable.contains(&leader))
            && !self.is_forming()
            && is_quorum(&membership, &reachable);
        ClusterStatus {
            store_id: self.store.id(),
            node_id: self.raft_id.node,
            leader: leader.map(|leader| leader.node),
            term,
            has_quorum,
            members: probes.iter().map(|it| self.member_status(it, &membership, leader)).collect(),
        }
    }

    fn member_status(
        &self,
        probe: &Probe,
        membership: &Membership,
        leader: Option<RaftNodeId>,
    ) -> MemberStatus {
        let reply = probe.outcome.as_ref().ok();
        // A wiped member does not have the role of its former incarnation.
        let is_this_member = |raft_id: RaftNodeId| {
            raft_id.node == probe.node && reply.is_none_or(|reply| reply.raft_id == raft_id)
        };
        let role = if leader.is_some_and(is_this_member) {
            Role::Leader
        } else if membership.voter_ids().any(is_this_member) {
            Role::Follower
        } else {
            Role::Joining
        };
        MemberStatus {
            node_id: probe.node,
            address: self.network.target(probe.node, &probe.info).address,
            role,
            head: reply.map(|reply| reply.head),
            problem: probe.outcome.as_ref().err().map(CallError::to_string),
        }
    }
}
