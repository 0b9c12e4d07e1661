//! What members say to each other. Changing any of it takes a new version in the greeting.

use std::collections::BTreeSet;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use streambook::{
    LogIndex, Position,
    internal::replication::{ClusterIdentity, FORMAT},
};

use crate::{
    NodeId,
    admin::Reshaping,
    types::{Acknowledged, Applied, Blob, Seat, Types, Vote},
    verify::Checked,
};

/// Each end's first message. It holds for as long as the connection does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) node: NodeId,
    /// The newest format that it reads, so that a leader can tell when all may move to a later one.
    pub(crate) format: u32,
    pub(crate) phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// It belongs to no cluster yet, and takes no calls.
    Forming { peers: BTreeSet<NodeId>, has_entries: bool },
    /// It takes calls from members with the same charter.
    Member { charter: ClusterIdentity, incarnation: u64 },
}

impl Identity {
    pub(crate) fn new(node: NodeId, phase: Phase) -> Self {
        Self { node, format: FORMAT, phase }
    }

    /// Its seat, if it is a member of the cluster with this charter.
    pub(crate) fn seat_in(&self, own: ClusterIdentity) -> Result<Seat, String> {
        match self.phase {
            Phase::Member { charter, incarnation } if charter == own => {
                Ok(Seat { node: self.node, incarnation })
            }
            Phase::Member { charter, .. } if charter.store_id() == own.store_id() => {
                Err("it belongs to another cluster, made from a copy of this store".to_owned())
            }
            Phase::Member { charter, .. } => {
                Err(format!("it is a member of another store, {}", charter.store_id()))
            }
            Phase::Forming { .. } => Err("it has not joined yet".to_owned()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    Append(AppendEntriesRequest<Types>, Acknowledged),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Asks for the head of the log.
    Head,
    /// Committed entries for a member that is behind. Answered with the new head.
    Entries(Blob),
    /// Ends a transfer, once the log holds the position.
    Install(Vote, Applied, Position),
    Forward(Blob),
    /// Asks the leader how far the log has got, and whether it holds the caller's head.
    ConfirmHead(Position),
    Reshape(Reshaping),
    /// Asks for a verification at this position, with these anchors.
    Verify(Position, Vec<Position>),
}

/// It is sent together with a reading of the sender's clock.
#[derive(Serialize, Deserialize)]
pub(crate) enum Answer {
    Append(StreamAppendResult<Types>),
    Vote(VoteResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    Head(Position),
    Installed(SnapshotResponse<Types>),
    Outcomes(Blob),
    ConfirmedHead(LogIndex),
    /// The leader, confirmed by a majority, lacks the caller's head.
    Diverged,
    /// The change is committed, or this is why it makes no sense.
    Reshaped(Result<(), String>),
    Verified(Checked),
    /// The call had no effect, and may be made again.
    Declined(String),
    /// The call may have had an effect.
    Failed(String),
}
