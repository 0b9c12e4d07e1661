//! The network that openraft uses for its own requests.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::{Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use openraft::{
    RaftNetworkFactory,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, stream_append_sequential, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use streambook::{Position, internal::replication::Replica};
use tokio::time::Instant;

use super::{
    client::{PeerClient, Target},
    commit_notices::CommitNotices,
    message::{CallError, Request, Response},
};
use crate::{
    blocking::run_blocking,
    config::NodeId,
    storage::{RaftLog, Snapshot},
    types::{NodeInfo, RaftNodeId, Types, Vote, entry_bytes},
};

/// A snapshot is sent in chunks of about this size, one at a time.
const SNAPSHOT_CHUNK_BYTES: usize = 1024 * 1024;
/// The timeout of a request is extended by the time that its bytes need at this rate.
const BYTES_PER_MS_MIN: usize = 1024;

type AppendResults<'s> = BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>;

/// Resolves the addresses of members, and gives openraft a client for each.
#[derive(Clone)]
pub(crate) struct Network {
    pub(crate) client: Arc<PeerClient>,
    pub(crate) commit_notices: CommitNotices,
    pub(crate) log: RaftLog,
    pub(crate) replica: Arc<Replica>,
    /// The addresses in this member's own settings.
    pub(crate) peers: BTreeMap<NodeId, String>,
    pub(crate) timeout: Duration,
}

/// Sends Raft's requests to one incarnation of one member.
pub(crate) struct RaftClient {
    network: Network,
    peer: RaftNodeId,
    info: NodeInfo,
}

impl Network {
    /// Returns the target for any incarnation of a member.
    ///
    /// The address of a founding member comes from this member's own settings. That lets a member
    /// move, and lets members reach each other by different routes.
    pub(crate) fn target(&self, node: NodeId, info: &NodeInfo) -> Target {
        let address = match self.peers.get(&node) {
            Some(configured) if info.is_founding => configured,
            _ => &info.address,
        };
        Target { node, incarnation: None, address: address.clone() }
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = RaftClient;

    async fn new_client(&mut self, peer: RaftNodeId, info: &NodeInfo) -> RaftClient {
        RaftClient { network: self.clone(), peer, info: info.clone() }
    }
}

impl RaftClient {
    /// Sends a request whose payload has about `bytes` bytes.
    async fn call(&self, request: Request, bytes: usize) -> Result<Response, CallError> {
        let Self { network, peer, info } = self;
        if peer.is_placeholder() {
            return Err(CallError::not_run("the member has not been met yet"));
        }
        let target =
            Target { incarnation: Some(peer.incarnation), ..network.target(peer.node, info) };
        let timeout = network.timeout + Duration::from_millis((bytes / BYTES_PER_MS_MIN) as u64);
        let (response, _) = network.client.call(target, request, Instant::now() + timeout).await?;
        Ok(response)
    }

    async fn call_for_vote(
        &self,
        request: Request,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        match self.call(request, 0).await? {
            Response::Vote(response) => Ok(response),
            _ => Err(CallError::unexpected_response().into()),
        }
    }

    async fn call_for_head(&self, request: Request, bytes: usize) -> Result<Position, CallError> {
        match self.call(request, bytes).await? {
            Response::Head(head) => Ok(head),
            _ => Err(CallError::unexpected_response()),
        }
    }

    /// Sends only the entries that the peer lacks, so an interrupted transfer resumes where it stopped.
    async fn send_snapshot(
        &self,
        vote: Vote,
        snapshot: Snapshot,
    ) -> Result<SnapshotResponse<Types>, CallError> {
        let through = snapshot.snapshot;
        let mut head = self.call_for_head(Request::Head, 0).await?;
        while head.index < through.index {
            let replica = Arc::clone(&self.network.replica);
            let read = move || replica.run_after(head, through.index, SNAPSHOT_CHUNK_BYTES);
            let run = run_blocking(read).await.map_err(CallError::not_run)?;
            let bytes = run.len();
            head = self.call_for_head(Request::Entries(run.into()), bytes).await?;
        }
        match self.call(Request::InstallSnapshot(vote, snapshot.meta, through), 0).await? {
            Response::SnapshotInstalled(response) => Ok(response),
            _ => Err(CallError::unexpected_response()),
        }
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Position;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let bytes = request.entries.iter().map(entry_bytes).sum();
        match self.call(Request::Append(request, self.network.log.acknowledged()), bytes).await? {
            Response::Append(response) => Ok(response.map_err(Into::into)),
            _ => Err(CallError::unexpected_response().into()),
        }
    }

    fn stream_append<'s, S>(
        &'s mut self,
        appends: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<AppendResults<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let appends = self.network.commit_notices.clone().merge(self.peer.node, appends);
        stream_append_sequential(self, appends.boxed(), option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call_for_vote(Request::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.call_for_vote(Request::PreVote(request)).await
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
            outcome = self.send_snapshot(vote, snapshot) => Ok(outcome.map_err(RPCError::from)?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match self.call(Request::TransferLeader(request), 0).await? {
            Response::TransferLeader(response) => Ok(response),
            _ => Err(CallError::unexpected_response().into()),
        }
    }
}

impl From<CallError> for RPCError<Types> {
    fn from(error: CallError) -> Self {
        Unreachable::from_string(error).into()
    }
}
