//! Raft's own calls.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use openraft::{
    RaftNetworkFactory,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use streambook::{Position, internal::replication::Replica};
use tokio::time::Instant;

use super::{Answer, Call, Dialer, Fault, Target};
use crate::{
    NodeId,
    storage::{RaftLog, Snapshot},
    types::{Post, Seat, Types, Vote, blocking, weight},
};

/// A snapshot is sent in pieces of about this size, one at a time.
const PIECE_BYTES: usize = 1024 * 1024;
/// A call has time for its bytes to travel at this rate, besides the usual timeout.
const BYTES_PER_MS_MIN: usize = 1024;

/// Finds the other members.
#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) log: RaftLog,
    pub(crate) replica: Arc<Replica>,
    pub(crate) peers: BTreeMap<NodeId, String>,
    pub(crate) timeout: Duration,
}

/// The way to one seat.
pub(crate) struct Link {
    network: Network,
    seat: Seat,
    post: Post,
}

impl Network {
    /// Any life of a member. This member's own list says where a founding one is, so that one can
    /// move, and so that members can reach each other by different routes.
    pub(crate) fn target(&self, node: NodeId, post: &Post) -> Target {
        let listed = self.peers.get(&node).filter(|_| post.is_founding);
        Target { node, incarnation: None, address: listed.unwrap_or(&post.address).clone() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, seat: Seat, post: &Post) -> Link {
        Link { network: self.clone(), seat, post: post.clone() }
    }
}

impl Link {
    async fn call(&self, call: Call, bytes: usize) -> Result<Answer, Fault> {
        let Self { network, seat, post } = self;
        if seat.is_reserved() {
            return Err(Fault::unsent("the member has not been met yet"));
        }
        let target =
            Target { incarnation: Some(seat.incarnation), ..network.target(seat.node, post) };
        let patience = network.timeout + Duration::from_millis((bytes / BYTES_PER_MS_MIN) as u64);
        Ok(network.dialer.call(target, call, Instant::now() + patience).await?.0)
    }

    async fn ask_for_vote(&self, call: Call) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Answer::Vote(response) = self.call(call, 0).await? else { Err(Fault::misfit())? };
        Ok(response)
    }

    /// Sends only what the member lacks, so a transfer that was cut off goes on where it stopped.
    async fn transfer(
        &self,
        vote: Vote,
        snapshot: Snapshot,
    ) -> Result<SnapshotResponse<Types>, Fault> {
        let (through, mut call, mut bytes) = (snapshot.snapshot, Call::Head, 0);
        loop {
            let Answer::Head(head) = self.call(call, bytes).await? else { Err(Fault::misfit())? };
            if head.index >= through.index {
                break;
            }
            let replica = Arc::clone(&self.network.replica);
            let run = blocking(move || replica.run_after(head, through.index, PIECE_BYTES)).await;
            let run = run.map_err(Fault::unsent)?;
            (bytes, call) = (run.len(), Call::Entries(run.into()));
        }
        match self.call(Call::Install(vote, snapshot.meta, through), 0).await? {
            Answer::Installed(response) => Ok(response),
            _ => Err(Fault::misfit()),
        }
    }
}

impl RaftNetworkV2<Types> for Link {
    type SnapshotData = Position;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let bytes = request.entries.iter().map(weight).sum();
        match self.call(Call::Append(request, self.network.log.acknowledged()), bytes).await? {
            Answer::Append(response) => Ok(response.map_err(Into::into)),
            _ => Err(Fault::misfit().into()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_for_vote(Call::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            outcome = self.transfer(vote, snapshot) => Ok(outcome.map_err(RPCError::from)?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(Call::TransferLeader(request), 0).await? {
            Answer::TransferLeader(response) => Ok(response),
            _ => Err(Fault::misfit().into()),
        }
    }
}

impl From<Fault> for RPCError<Types> {
    fn from(fault: Fault) -> Self {
        Unreachable::from_string(fault).into()
    }
}
