//! What a member can tell of its cluster.

use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use streambook::{Position, Result, StoreId};
use tokio::time::Instant;

use crate::{
    Cluster, NodeId,
    network::{Answer, Call, Fault},
    node::Node,
    types::{Post, Seat},
};

const ROLL_CALL_TIMEOUT_MAX: Duration = Duration::from_secs(2);

/// A cluster, as one of its members sees it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ClusterStatus {
    /// The store that the cluster holds.
    pub store_id: StoreId,
    /// The member that was asked.
    pub node_id: NodeId,
    /// Who it believes leads.
    pub leader: Option<NodeId>,
    /// The latest term that it knows of.
    pub term: u64,
    /// Whether it reaches a majority of the voters, the leader among them.
    pub has_quorum: bool,
    /// The members, by number. A member that has been sent nothing yet knows of none.
    pub members: Vec<MemberStatus>,
}

/// One member, as another finds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MemberStatus {
    /// Its number.
    pub node_id: NodeId,
    /// Where it was sought.
    pub address: String,
    /// Its part in the cluster.
    pub role: Role,
    /// The last entry of its source log, if it answered.
    pub head: Option<Position>,
    /// Why it did not.
    pub problem: Option<String>,
}

/// A member's part in its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It decides the writes.
    Leader,
    /// It votes, and counts toward a majority.
    Follower,
    /// It is new or was wiped, and has no vote until it has caught up.
    Joining,
}

impl Cluster {
    /// Asks each member how far it has got. This needs no majority.
    ///
    /// # Errors
    /// `closed`.
    pub fn status(&self) -> Result<ClusterStatus> {
        self.node()?.block_on(|node| async move { Ok(node.status().await) })
    }
}

/// Which life of a member answered, and where its log ends.
pub(crate) type Presence = Result<(Seat, Position), Fault>;

impl Node {
    pub(crate) async fn call_the_roll(&self) -> Vec<(NodeId, Post, Presence)> {
        let calls = self.members().into_iter().map(|(node, post)| async move {
            let presence = self.ask_for_head(node, &post).await;
            (node, post, presence)
        });
        join_all(calls).await
    }

    pub(crate) async fn ask_for_head(&self, node: NodeId, post: &Post) -> Presence {
        let deadline = Instant::now() + self.config.timeout.min(ROLL_CALL_TIMEOUT_MAX);
        match self.call_member(node, post, Call::Head, deadline).await? {
            (Answer::Head(head), seat) => Ok((seat, head)),
            _ => Err(Fault::misfit()),
        }
    }

    pub(crate) async fn status(&self) -> ClusterStatus {
        let roll = self.call_the_roll().await;
        let (membership, leader, term) =
            (self.membership(), self.reported_leader(), self.leader().1);
        let is_present =
            |seat: &Seat| roll.iter().any(|it| it.2.as_ref().is_ok_and(|it| it.0 == *seat));
        let has_quorum = leader.is_some_and(|it| is_present(&it))
            && !self.is_forming()
            && (membership.get_joint_config().iter())
                .all(|voters| 2 * voters.iter().filter(|it| is_present(it)).count() > voters.len());
        let members = roll.iter().map(|(node_id, post, presence)| {
            let answered = presence.as_ref().ok();
            let is_it =
                |seat: Seat| seat.node == *node_id && answered.is_none_or(|it| it.0 == seat);
            let role = match membership.voter_ids().any(is_it) {
                _ if leader.is_some_and(is_it) => Role::Leader,
                true => Role::Follower,
                false => Role::Joining,
            };
            MemberStatus {
                node_id: *node_id,
                address: self.network.target(*node_id, post).address,
                role,
                head: answered.map(|it| it.1),
                problem: presence.as_ref().err().map(Fault::to_string),
            }
        });
        let (store_id, node_id, leader) =
            (self.store.id(), self.seat.node, leader.map(|it| it.node));
        ClusterStatus { store_id, node_id, leader, term, has_quorum, members: members.collect() }
    }
}
