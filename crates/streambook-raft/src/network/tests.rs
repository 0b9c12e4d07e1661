//! Members of one version of the protocol must read each other's messages, whatever their releases.

#[path = "../../../../tests/support/variants.rs"]
mod variants;

use openraft::raft::{
    AppendEntriesRequest, SnapshotResponse, StreamAppendError, TransferLeaderRequest, VoteRequest,
    VoteResponse,
};
use serde::de::DeserializeOwned;
use streambook::{ChainHash, Format, LogIndex, Position, internal::replication::OffloadState};

use self::variants::{assert_same_protocol, lines_of};
use super::{MembershipChange, Phase, Request, Response, Successor};
use crate::{
    config::NodeId,
    types::{AppliedState, Blob, LeaderId, LogId, RaftNodeId, Vote},
    verify::{ClusterFinding, MemberReport},
};

const NODE: NodeId = NodeId::new(3);
const RAFT_ID: RaftNodeId = RaftNodeId { node: NODE, incarnation: 9 };

fn vote() -> Vote {
    Vote::new_committed(2, RAFT_ID)
}

fn id(index: u64) -> LogId {
    LogId::new(LeaderId { term: 1, node_id: RAFT_ID }, index)
}

fn position(index: u8) -> Position {
    Position { index: LogIndex::new(index.into()), hash: ChainHash::from_bytes([index; 32]) }
}

fn blob() -> Blob {
    vec![5, 6].into()
}

/// Makes a value whose fields are private.
fn from_json<T: DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn phases() -> Vec<Phase> {
    let (store_id, cluster_id) = ("01".repeat(16), "02".repeat(16));
    let cluster =
        serde_json::json!({"store_id": store_id, "cluster_id": cluster_id, "data": "external"});
    let trimmed_to: OffloadState = from_json(serde_json::json!({
        "url": "s3://b/p", "fork": position(1), "through": position(3), "trimmed": position(2),
    }));
    vec![
        Phase::Forming { peers: [NODE].into(), has_entries: true },
        Phase::Member {
            cluster: from_json(cluster),
            incarnation: 9,
            format: Format::V2,
            trimmed_to: Some(Box::new(trimmed_to)),
        },
    ]
}

fn requests() -> Vec<Request> {
    let append = AppendEntriesRequest {
        vote: vote(),
        prev_log_id: Some(id(7)),
        entries: Vec::new(),
        leader_commit: Some(id(6)),
    };
    vec![
        Request::Append(append, [(RAFT_ID, id(5))].into()),
        Request::Vote(VoteRequest::new(vote(), Some(id(7)))),
        Request::PreVote(VoteRequest::new(vote(), Some(id(8)))),
        Request::TransferLeader(TransferLeaderRequest::new(vote(), RAFT_ID, Some(id(7)))),
        Request::Head,
        Request::Entries(blob()),
        Request::InstallSnapshot(vote(), AppliedState::default(), position(1)),
        Request::Forward(vec![7].into()),
        Request::CallStorage(vec![8].into()),
        Request::ConfirmHead(position(1), Some(vote())),
        Request::ChangeMembership(MembershipChange::Remove(NODE)),
        Request::Verify(position(2), vec![position(1)]),
        Request::CheckFormat(Format::V1),
        Request::RaiseFormat(Format::V2),
        Request::HandOver(Successor::AnyBut(NODE)),
    ]
}

fn responses() -> Vec<Response> {
    let mut report: MemberReport = from_json(serde_json::json!({
        "is_mismatch": true, "digests": {"p": "04".repeat(32)}, "findings": [],
        "not_checked": ["n"], "witnessed_through": 6,
    }));
    report.findings.push(ClusterFinding {
        node_id: NODE,
        code: "c".to_owned(),
        message: "m".to_owned(),
        index: Some(LogIndex::new(7)),
        projection: Some("p".parse().unwrap()),
        key: Some("k".to_owned()),
    });
    vec![
        Response::Append(Ok(Some(id(7)))),
        Response::Append(Err(StreamAppendError::Conflict(id(7)))),
        Response::Append(Err(StreamAppendError::HigherVote(vote()))),
        Response::Vote(VoteResponse::new(vote(), Some(id(7)), true)),
        Response::TransferLeader(Ok(())),
        Response::Head(position(1)),
        Response::SnapshotInstalled(SnapshotResponse::new(vote())),
        Response::Outcomes(blob()),
        Response::ConfirmedHead(LogIndex::new(7)),
        Response::Diverged,
        Response::MembershipChanged(Err("m".to_owned())),
        Response::Verified(report),
        Response::Done,
        Response::Refused("r".to_owned()),
        Response::Failed("f".to_owned()),
        Response::HandedOver(Ok(())),
    ]
}

#[test]
fn messages_keep_their_bytes() {
    let add = MembershipChange::Add("3=h:1".parse().unwrap());
    let actual = [
        lines_of("Phase", &phases()),
        lines_of("Request", &requests()),
        lines_of("MembershipChange", &[add, MembershipChange::Remove(NODE)]),
        lines_of("Successor", &[Successor::Member(NODE), Successor::AnyBut(NodeId::new(4))]),
        lines_of("Response", &responses()),
    ];
    assert_same_protocol(&actual.concat(), include_str!("protocol-2.txt"));
}
