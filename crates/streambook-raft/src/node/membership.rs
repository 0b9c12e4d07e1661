//! Changes of membership: those that an operator asks for, and those that the leader makes to
//! bring in a member that is new or was wiped.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use openraft::{ChangeMembers, LogIdOptionExt, async_runtime::WatchReceiver};
use streambook::{Error, Result};
use tokio::time::{Instant, sleep, timeout};

use super::{probe::Probe, state::Node};
use crate::{
    config::{MEMBERS_MAX, NodeId, Peer},
    network::{CallError, MembershipChange, Request, Response},
    types::{Membership, NodeInfo, RaftNodeId},
};

const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const ROUND_INTERVAL: Duration = Duration::from_millis(200);
const ROUNDS_PER_FOLLOWER_PROBE: u64 = 10;
/// A learner gets its vote once it lacks no more of Raft's entries than this.
const LEARNER_LAG_MAX: u64 = 16;

/// One change of Raft's membership.
type Step = ChangeMembers<RaftNodeId, NodeInfo>;
/// The steps that carry out a request, or why the request is invalid.
type Plan = Result<Vec<Step>, String>;

impl Node {
    /// Sends a change to the leader. It retries until the timeout, unless the change may have run.
    pub(crate) async fn request_membership_change(&self, change: MembershipChange) -> Result<()> {
        let deadline = Instant::now() + self.config.timeout;
        loop {
            // The leader may have to probe the members, and to finish a change of its own first.
            let call_deadline = Instant::now() + 3 * self.config.timeout;
            match self.call_leader(Request::ChangeMembership(change.clone()), call_deadline).await {
                Ok(Response::MembershipChanged(outcome)) => return outcome.map_err(Error::invalid),
                Ok(_) => return Err(CallError::unexpected_response().into()),
                Err(error) if error.may_have_run || Instant::now() >= deadline => {
                    return Err(error.into());
                }
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }

    /// Carries out a requested change on the leader.
    pub(super) async fn handle_membership_change(
        &self,
        change: MembershipChange,
    ) -> Result<Response, CallError> {
        let _guard = self.membership_lock.lock().await;
        let plan = match change {
            MembershipChange::Add(peer) => self.plan_addition(peer),
            MembershipChange::Remove(node) => self.plan_removal(node).await,
        };
        let steps = match plan {
            Ok(steps) => steps,
            Err(reason) => return Ok(Response::MembershipChanged(Err(reason))),
        };
        for step in steps {
            self.commit_step(step).await?;
        }
        Ok(Response::MembershipChanged(Ok(())))
    }

    fn plan_addition(&self, Peer { node_id, address }: Peer) -> Plan {
        let members = self.members();
        for (&other, info) in &members {
            let taken = self.network.target(other, info).address;
            if other == node_id && taken == address {
                // The request is a retry of one that succeeded.
                return Ok(Vec::new());
            }
            if other == node_id || taken == address {
                return Err(format!("member {other} is at {taken}; remove it first"));
            }
        }
        if members.len() >= MEMBERS_MAX {
            return Err(format!("a cluster has {MEMBERS_MAX} members at most"));
        }
        let info = NodeInfo { address, is_founding: false };
        Ok(vec![Step::AddNodes([(RaftNodeId::placeholder(node_id), info)].into())])
    }

    async fn plan_removal(&self, node: NodeId) -> Plan {
        let membership = self.membership();
        let (voters, remaining_voters): (BTreeSet<_>, BTreeSet<_>) =
            membership.voter_ids().partition(|it| it.node == node);
        let learners: BTreeSet<_> =
            membership.non_write_voter_ids().filter(|it| it.node == node).collect();
        if voters.is_empty() && learners.is_empty() {
            return Err(format!("the cluster has no member {node}"));
        }
        // Without a majority the change would never commit, and nor would anything after it.
        let reachable = Probe::reachable(&self.probe_members().await);
        if 2 * reachable.intersection(&remaining_voters).count() <= remaining_voters.len() {
            return Err(format!("without member {node}, no majority of the voters is in reach"));
        }
        let mut steps = Vec::new();
        if !learners.is_empty() {
            steps.push(Step::RemoveNodes(learners));
        }
        if !voters.is_empty() {
            steps.push(Step::RemoveVoters(voters));
        }
        Ok(steps)
    }

    async fn commit_step(&self, step: Step) -> Result<(), CallError> {
        match timeout(self.config.timeout, self.raft.change_membership(step, false)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(cause)) => Err(CallError::outcome_unknown(cause)),
            Err(_) => Err(CallError::outcome_unknown("no majority took the change in time")),
        }
    }

    /// The task that probes the members and, while this member leads, takes each [`next_step`].
    pub(super) async fn reconcile_membership(self: Arc<Self>) {
        let mut unreachable = BTreeMap::new();
        for round in 0_u64.. {
            sleep(ROUND_INTERVAL).await;
            self.log.retain_acknowledged(&self.membership());
            if !self.is_raft_leader() {
                // A follower probes for its metrics, and to keep connections open for an election.
                if round % ROUNDS_PER_FOLLOWER_PROBE == 0 {
                    self.probe_members().await;
                }
                continue;
            }
            let probes = self.probe_members().await;
            let reachable = Probe::reachable(&probes);
            for probe in probes {
                log_reachability(&mut unreachable, probe);
            }
            let _guard = self.membership_lock.lock().await;
            if let Some(step) = next_step(&self.membership(), &reachable, &self.caught_up()) {
                tracing::info!(change = %step, "changing the membership");
                if let Err(error) = self.commit_step(step).await {
                    tracing::warn!(fault = %error, "the change will be tried again");
                }
            }
        }
    }

    /// Returns the members whose logs are within [`LEARNER_LAG_MAX`] entries of this leader's.
    pub(super) fn caught_up(&self) -> BTreeSet<RaftNodeId> {
        let metrics = self.raft.metrics();
        let metrics = metrics.borrow_watched();
        let goal = metrics.last_applied.index().map(|it| it.saturating_sub(LEARNER_LAG_MAX));
        let mut caught_up = BTreeSet::new();
        for (&member, synced) in metrics.replication.iter().flatten() {
            if synced.is_some() && synced.index() >= goal {
                caught_up.insert(member);
            }
        }
        caught_up
    }
}

/// Logs a member's reachability when it changes. `unreachable` holds the causes that were logged last.
fn log_reachability(unreachable: &mut BTreeMap<NodeId, String>, probe: Probe) {
    let node = probe.node;
    match probe.outcome {
        Ok(_) => {
            if unreachable.remove(&node).is_some() {
                tracing::info!(%node, "a member is in reach");
            }
        }
        Err(CallError { cause, .. }) => {
            if unreachable.get(&node) != Some(&cause) {
                tracing::warn!(%node, cause, "a member is out of reach");
                unreachable.insert(node, cause);
            }
        }
    }
}

/// Returns the next step toward a membership whose voters are the incarnations that respond at the
/// members' addresses.
///
/// A new incarnation is first a learner, and then replaces the old one through joint consensus. So it
/// has a vote only once a majority of the others has agreed, and it holds all that they had committed.
fn next_step(
    membership: &Membership,
    reachable: &BTreeSet<RaftNodeId>,
    caught_up: &BTreeSet<RaftNodeId>,
) -> Option<Step> {
    let voters = match membership.get_joint_config().as_slice() {
        [voters] => voters,
        // A leader was lost between the two entries of a change, so this finishes the change.
        joint => return joint.last().cloned().map(Step::ReplaceAllVoters),
    };

    let mut new_learners = BTreeMap::new();
    for &raft_id in reachable {
        if membership.get_node(&raft_id).is_none()
            && let Some((_, info)) = membership.nodes().find(|(it, _)| it.node == raft_id.node)
        {
            new_learners.insert(raft_id, info.clone());
        }
    }
    let is_superseded =
        |old: &RaftNodeId| reachable.iter().any(|it| it.node == old.node && it != old);
    let superseded: BTreeSet<_> = membership.non_write_voter_ids().filter(is_superseded).collect();
    if !new_learners.is_empty() || !superseded.is_empty() {
        return Some(Step::Batch(vec![
            Step::AddNodes(new_learners),
            Step::RemoveNodes(superseded),
        ]));
    }

    let (ready, waiting): (Vec<_>, Vec<_>) = membership
        .non_write_voter_ids()
        .partition(|it| reachable.contains(it) && caught_up.contains(it));
    // A new cluster gets all its voters at once: with two of three, it would survive no loss.
    let is_founding = |id: &RaftNodeId| membership.get_node(id).is_some_and(|it| it.is_founding);
    if ready.is_empty() || (voters.len() == 1 && waiting.iter().any(is_founding)) {
        return None;
    }
    let remaining = voters.iter().filter(|old| ready.iter().all(|it| it.node != old.node));
    Some(Step::ReplaceAllVoters(remaining.chain(&ready).copied().collect()))
}
