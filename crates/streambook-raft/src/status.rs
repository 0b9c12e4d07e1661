//! The status that a member reports of its cluster.

use serde::{Deserialize, Serialize};
use streambook::{Position, StoreId};

use crate::config::NodeId;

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
