//! The messages between members.
//!
//! Fields and variants are encoded by position. Adding or reordering one takes a new version of the
//! protocol.

use std::{collections::BTreeSet, fmt};

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use serde::{Deserialize, Serialize};
use streambook::{
    Format, LogIndex, Position,
    internal::replication::{ClusterIdentity, OffloadState},
};

use crate::{
    config::{NodeId, Peer},
    types::{Acknowledged, AppliedState, Blob, RaftNodeId, Types, Vote},
    verify::MemberReport,
};

/// The first message from each end of a connection. It holds for as long as the connection lasts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MemberIdentity {
    pub(crate) node: NodeId,
    pub(crate) phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    /// The sender belongs to no cluster yet, and takes no requests.
    Forming { peers: BTreeSet<NodeId>, has_entries: bool },
    /// The sender takes requests from members of the same cluster. A newcomer starts with its format,
    /// and from the bucket that has its trimmed entries.
    Member {
        cluster: ClusterIdentity,
        incarnation: u64,
        format: Format,
        trimmed_to: Option<Box<OffloadState>>,
    },
}

impl MemberIdentity {
    /// Returns the sender's id in the cluster `own`, or why it is no member of that cluster.
    pub(crate) fn raft_id_in(&self, own: ClusterIdentity) -> Result<RaftNodeId, String> {
        match self.phase {
            Phase::Member { cluster, incarnation, .. } if cluster == own => {
                Ok(RaftNodeId { node: self.node, incarnation })
            }
            Phase::Member { cluster, .. } if cluster.store_id() == own.store_id() => {
                Err("it belongs to another cluster, made from a copy of this store".to_owned())
            }
            Phase::Member { cluster, .. } => {
                Err(format!("it is a member of another store, {}", cluster.store_id()))
            }
            Phase::Forming { .. } => Err("it has not joined yet".to_owned()),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Append(AppendEntriesRequest<Types>, Acknowledged),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    /// Asks for the head of the source log.
    Head,
    /// Carries one chunk of a snapshot: committed source entries. The response is the new head.
    Entries(Blob),
    /// Ends a snapshot transfer, once the source log holds the position.
    InstallSnapshot(Vote, AppliedState, Position),
    /// Carries writes for the leader to decide.
    Forward(Blob),
    /// Carries a call to the log storage that the leader holds.
    CallStorage(Blob),
    /// Asks the leader for its head, and whether its log holds the caller's head. It carries the
    /// caller's vote, as it was after the reads began.
    ConfirmHead(Position, Option<Vote>),
    ChangeMembership(MembershipChange),
    /// Asks for a verification at this position, with these anchors.
    Verify(Position, Vec<Position>),
    /// Asks whether the member's release reads this format.
    CheckFormat(Format),
    RaiseFormat(Format),
    HandOver(Successor),
}

/// Who should lead after a hand-over.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum Successor {
    Member(NodeId),
    AnyBut(NodeId),
}

impl Successor {
    pub(crate) fn includes(self, node: NodeId) -> bool {
        match self {
            Self::Member(wanted) => node == wanted,
            Self::AnyBut(former) => node != former,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum MembershipChange {
    Add(Peer),
    Remove(NodeId),
}

/// A response is sent together with a reading of the sender's clock.
#[derive(Serialize, Deserialize)]
pub(crate) enum Response {
    Append(StreamAppendResult<Types>),
    Vote(VoteResponse<Types>),
    TransferLeader(TransferLeaderResponse<Types>),
    Head(Position),
    SnapshotInstalled(SnapshotResponse<Types>),
    /// The outcomes of forwarded writes, or of a call to the log storage.
    Outcomes(Blob),
    ConfirmedHead(LogIndex),
    /// The leader, confirmed by a majority, lacks the caller's head.
    Diverged,
    /// The change is committed, or the text says why it is invalid.
    MembershipChanged(Result<(), String>),
    Verified(MemberReport),
    Done,
    /// The request had no effect, and may be sent again.
    Refused(String),
    /// The request may have had an effect.
    Failed(String),
    /// The sender is the wanted successor and takes writes, or the text says why there can be none.
    HandedOver(Result<(), String>),
}

impl Response {
    pub(crate) fn into_result(self) -> Result<Self, CallError> {
        match self {
            Self::Refused(cause) => Err(CallError::not_run(cause)),
            Self::Failed(cause) => Err(CallError::outcome_unknown(cause)),
            response => Ok(response),
        }
    }
}

impl From<CallError> for Response {
    fn from(CallError { cause, may_have_run }: CallError) -> Self {
        if may_have_run { Self::Failed(cause) } else { Self::Refused(cause) }
    }
}

/// The failure of a call to a member.
#[derive(Clone, Debug)]
pub(crate) struct CallError {
    pub(crate) cause: String,
    /// This is false only if the call certainly had no effect.
    pub(crate) may_have_run: bool,
}

impl CallError {
    pub(crate) fn not_run(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), may_have_run: false }
    }

    pub(crate) fn outcome_unknown(cause: impl fmt::Display) -> Self {
        Self { cause: cause.to_string(), may_have_run: true }
    }

    pub(crate) fn unexpected_response() -> Self {
        Self::outcome_unknown("a member's answer does not fit the call")
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl From<CallError> for streambook::Error {
    fn from(CallError { cause, may_have_run }: CallError) -> Self {
        if may_have_run { Self::OutcomeUnknown(cause) } else { Self::Unavailable(cause) }
    }
}
