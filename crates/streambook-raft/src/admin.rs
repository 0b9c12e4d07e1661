//! Adding and removing members.

use std::{collections::BTreeSet, time::Duration};

use openraft::ChangeMembers;
use serde::{Deserialize, Serialize};
use streambook::{Error, Result};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Cluster, ClusterStatus, MEMBERS_MAX, NodeId, Peer, Role,
    network::{Answer, Call, Fault},
    node::Node,
    types::{Post, Seat},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Reshaping {
    Add(Peer),
    Remove(NodeId),
}

/// Why a change makes no sense.
type Objection = String;

impl Cluster {
    /// Adds a member, which may be started before or after, on an empty directory. It gets its vote
    /// once it has caught up. If it is running, this waits for that up to the
    /// [timeout](crate::Config::timeout). The status says how far it is.
    ///
    /// # Errors
    /// `invalid_argument` if its number or its address is taken, `unavailable` or `outcome_unknown`.
    pub fn add(&self, peer: Peer) -> Result<ClusterStatus> {
        let added = peer.node_id;
        self.reshape(Reshaping::Add(peer), move |status| {
            let found = status.members.iter().find(|it| it.node_id == added);
            found.is_some_and(|it| it.role != Role::Joining || it.problem.is_some())
        })
    }

    /// Removes a member, which may be the leader or this one. Its directory stays readable.
    ///
    /// # Errors
    /// `invalid_argument` if there is no such member, or if no majority of the rest is in reach.
    /// `unavailable` or `outcome_unknown`.
    pub fn remove(&self, node_id: NodeId) -> Result<ClusterStatus> {
        self.reshape(Reshaping::Remove(node_id), move |status| {
            status.node_id == node_id || status.members.iter().all(|it| it.node_id != node_id)
        })
    }

    fn reshape(
        &self,
        change: Reshaping,
        shows: impl Fn(&ClusterStatus) -> bool + Send + 'static,
    ) -> Result<ClusterStatus> {
        self.node()?.block_on(|node| async move {
            node.ask_leader_to(change).await?;
            let deadline = Instant::now() + node.config.timeout;
            loop {
                let status = node.status().await;
                if shows(&status) || Instant::now() >= deadline {
                    return Ok(status);
                }
                sleep(POLL_INTERVAL).await;
            }
        })
    }
}

impl Node {
    async fn ask_leader_to(&self, change: Reshaping) -> Result<()> {
        let deadline = Instant::now() + self.config.timeout;
        loop {
            // The leader may have to call the roll, and to finish a change of its own first.
            let patience = Instant::now() + 3 * self.config.timeout;
            match self.call_leader(Call::Reshape(change.clone()), patience).await {
                Ok(Answer::Reshaped(outcome)) => return outcome.map_err(Error::invalid),
                Ok(_) => return Err(Fault::misfit().into()),
                Err(fault) if fault.may_have_run || Instant::now() >= deadline => Err(fault)?,
                Err(_) => sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// The leader's part.
    pub(crate) async fn reshape(&self, change: Reshaping) -> Result<Result<(), Objection>, Fault> {
        let _alone = self.reshaping.lock().await;
        let steps = match change {
            Reshaping::Add(peer) => self.plan_to_add(peer),
            Reshaping::Remove(node) => self.plan_to_remove(node).await,
        };
        match steps {
            Ok(steps) => {
                for step in steps {
                    self.change_membership(step).await?;
                }
                Ok(Ok(()))
            }
            Err(objection) => Ok(Err(objection)),
        }
    }

    fn plan_to_add(&self, peer: Peer) -> Result<Vec<ChangeMembers<Seat, Post>>, Objection> {
        let (Peer { node_id, address }, members) = (peer, self.members());
        for (&other, post) in &members {
            let taken = self.network.target(other, post).address;
            match (other == node_id, taken == address) {
                // A retry.
                (true, true) => return Ok(Vec::new()),
                (false, false) => {}
                _ => return Err(format!("member {other} is at {taken}; remove it first")),
            }
        }
        if members.len() >= MEMBERS_MAX {
            return Err(format!("a cluster has {MEMBERS_MAX} members at most"));
        }
        let post = Post { address, is_founding: false };
        Ok(vec![ChangeMembers::AddNodes([(Seat::reserved_for(node_id), post)].into())])
    }

    async fn plan_to_remove(
        &self,
        node: NodeId,
    ) -> Result<Vec<ChangeMembers<Seat, Post>>, Objection> {
        let members = self.membership();
        let (voting, staying): (BTreeSet<_>, BTreeSet<_>) =
            members.voter_ids().partition(|it| it.node == node);
        let learning: BTreeSet<_> =
            members.non_write_voter_ids().filter(|it| it.node == node).collect();
        if voting.is_empty() && learning.is_empty() {
            return Err(format!("the cluster has no member {node}"));
        }
        // Such a change would never commit, and nor would anything after it.
        let roll = self.call_the_roll().await;
        let present =
            roll.iter().filter(|it| it.2.as_ref().is_ok_and(|it| staying.contains(&it.0)));
        if 2 * present.count() <= staying.len() {
            return Err(format!("without member {node}, no majority of the voters is in reach"));
        }
        let learner = (!learning.is_empty()).then_some(ChangeMembers::RemoveNodes(learning));
        let voter = (!voting.is_empty()).then_some(ChangeMembers::RemoveVoters(voting));
        Ok(learner.into_iter().chain(voter).collect())
    }

    pub(crate) async fn change_membership(
        &self,
        change: ChangeMembers<Seat, Post>,
    ) -> Result<(), Fault> {
        let changed =
            timeout(self.config.timeout, self.raft.change_membership(change, false)).await;
        let changed = changed.map_err(|_| Fault::unknown("no majority took the change in time"))?;
        changed.map(drop).map_err(Fault::unknown)
    }
}
