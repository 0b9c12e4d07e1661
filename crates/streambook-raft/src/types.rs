//! The types with which openraft is instantiated.
//!
//! They are stored and sent with postcard, which encodes fields and variants by position. Renaming
//! one is therefore harmless, but reordering changes the format.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use bytes::Bytes;
use openraft::type_config::alias;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::config::NodeId;

openraft::declare_raft_types!(
    /// The data of a Raft entry is a run: consecutive entries of the source log, encoded together.
    /// The response is true if the run continued the log, and false if it was stale and ignored.
    pub(crate) Types: D = Blob, R = bool, NodeId = RaftNodeId, Node = NodeInfo
);

pub(crate) type Entry = alias::EntryOf<Types>;
pub(crate) type LogId = alias::LogIdOf<Types>;
pub(crate) type Vote = alias::VoteOf<Types>;
/// A term and the leader of that term.
pub(crate) type LeaderId = alias::CommittedLeaderIdOf<Types>;
pub(crate) type Membership = openraft::Membership<RaftNodeId, NodeInfo>;
/// The last entry that the state machine has applied, and the membership as of that entry.
pub(crate) type AppliedState = alias::SnapshotMetaOf<Types>;
/// For each member, the last committed entry that it is known to have synced. A committed entry is
/// never removed, so a member whose log ends before this has lost what it acknowledged.
pub(crate) type Acknowledged = BTreeMap<RaftNodeId, LogId>;

/// The id by which Raft knows one incarnation of a member.
///
/// A member that lost its disk has forgotten its votes and what it acknowledged, so Raft must not
/// take it for the node that it was. It draws a new incarnation, and joins as a new node.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct RaftNodeId {
    pub(crate) node: NodeId,
    pub(crate) incarnation: u64,
}

impl RaftNodeId {
    /// Returns the id that stands for a member until its incarnation is known.
    pub(crate) fn placeholder(node: NodeId) -> Self {
        Self { node, incarnation: 0 }
    }

    pub(crate) fn is_placeholder(self) -> bool {
        self.incarnation == 0
    }
}

impl fmt::Display for RaftNodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{:x}", self.node, self.incarnation)
    }
}

/// What Raft's membership records about a member, besides its id.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct NodeInfo {
    pub(crate) address: String,
    /// Whether the member was among the peers when the cluster was founded.
    pub(crate) is_founding: bool,
}

/// Bytes that are cheap to clone and to encode. They may hold secrets, and are never shown.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Blob(pub(crate) Bytes);

impl From<Vec<u8>> for Blob {
    fn from(bytes: Vec<u8>) -> Self {
        Self(bytes.into())
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}

/// Whether `members` are a majority of the voters. During a change, that takes both sets of voters.
pub(crate) fn is_quorum(membership: &Membership, members: &BTreeSet<RaftNodeId>) -> bool {
    let is_majority =
        |voters: &BTreeSet<_>| 2 * voters.intersection(members).count() > voters.len();
    membership.get_joint_config().iter().all(is_majority)
}

/// Estimates the memory that an entry takes.
pub(crate) fn entry_bytes(entry: &Entry) -> usize {
    256 + run_of(entry).map_or(0, <[u8]>::len)
}

/// Returns the run of source entries in a Raft entry. Blank and membership entries have none.
pub(crate) fn run_of(entry: &Entry) -> Option<&[u8]> {
    match &entry.payload {
        openraft::EntryPayload::Normal(run) => Some(&run.0),
        _ => None,
    }
}
