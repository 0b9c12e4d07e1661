//! The client side of the connections between members.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use streambook::{
    Store,
    internal::replication::{ClusterIdentity, Replica},
};
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    channel::{Channel, IDLE_TIMEOUT},
    message::{CallError, MemberIdentity, Phase, Request, Response},
};
use crate::{
    clocks::Clocks,
    config::{NodeId, Secret},
    types::RaftNodeId,
};

const IDLE_CONNECTIONS_PER_PEER_MAX: usize = 8;
/// If connecting takes longer than this, a new attempt is more likely to succeed.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMED_OUT: &str = "it did not answer in time";

/// The member that a request is for.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) node: NodeId,
    /// If this is set, the request is not sent to any other incarnation of the member.
    pub(crate) incarnation: Option<u64>,
    pub(crate) address: String,
}

struct Connection {
    channel: Channel,
    peer: RaftNodeId,
    used_at: Instant,
}

/// Sends requests to the other members of one cluster, over a pool of connections.
pub(crate) struct PeerClient {
    pub(crate) clocks: Clocks,
    own: RaftNodeId,
    replica: Arc<Replica>,
    cluster: ClusterIdentity,
    secret: Secret,
    /// The idle connections, by address.
    pool: Mutex<HashMap<String, Vec<Connection>>>,
}

impl PeerClient {
    pub(crate) fn new(
        own: RaftNodeId,
        cluster: ClusterIdentity,
        secret: Secret,
        store: Store,
        replica: Arc<Replica>,
    ) -> Self {
        Self {
            clocks: Clocks::new(own.node, store),
            own,
            replica,
            cluster,
            secret,
            pool: Mutex::default(),
        }
    }

    pub(crate) fn identity(&self) -> MemberIdentity {
        let RaftNodeId { node, incarnation } = self.own;
        let format = self.replica.format();
        let trimmed_to = self.replica.trimmed_to().map(Box::new);
        MemberIdentity {
            node,
            phase: Phase::Member { cluster: self.cluster, incarnation, format, trimmed_to },
        }
    }

    pub(crate) fn cluster(&self) -> ClusterIdentity {
        self.cluster
    }

    /// Asks who is at an address. Neither end has to belong to a cluster for this.
    pub(crate) async fn identify(address: &str, secret: &Secret) -> io::Result<MemberIdentity> {
        let (_, identity) = connect(address, secret).await?;
        Ok(identity)
    }

    /// Sends a request, and returns the response and the incarnation that sent it.
    ///
    /// The exchange goes on if the caller gives up, so that its connection is kept. Otherwise a peer
    /// that is too slow for a heartbeat would also have to do a handshake for each.
    pub(crate) async fn call(
        self: &Arc<Self>,
        target: Target,
        request: Request,
        deadline: Instant,
    ) -> Result<(Response, RaftNodeId), CallError> {
        let node = target.node;
        let client = Arc::clone(self);
        let task = tokio::spawn(async move { client.exchange(target, request, deadline).await });
        let outcome = task.await.unwrap_or_else(|cause| Err(CallError::outcome_unknown(cause)));
        outcome.map_err(|error| CallError { cause: format!("member {node}: {error}"), ..error })
    }

    async fn exchange(
        &self,
        target: Target,
        request: Request,
        deadline: Instant,
    ) -> Result<(Response, RaftNodeId), CallError> {
        let connected = timeout_at(deadline, self.take_connection(&target.address)).await;
        let mut connection = connected.map_err(|_| CallError::not_run(TIMED_OUT))??;
        let peer = connection.peer;
        let response = if peer.node != target.node {
            Response::Refused(format!("member {} is at its address", peer.node))
        } else if target.incarnation.is_some_and(|wanted| wanted != peer.incarnation) {
            Response::Refused("it has been wiped".to_owned())
        } else {
            let channel = &mut connection.channel;
            let round_trip = async {
                // A member never acts on a message that was not sent whole.
                channel.send(&request).await.map_err(CallError::not_run)?;
                drop(request);
                channel.receive().await.map_err(|_| CallError::outcome_unknown("it hung up"))
            };
            let received = timeout_at(deadline, round_trip).await;
            let (response, clock) =
                received.map_err(|_| CallError::outcome_unknown(TIMED_OUT))??;
            self.clocks.record(peer.node, clock);
            response
        };
        self.return_to_pool(target.address, connection);
        Ok((response.into_result()?, peer))
    }

    /// Takes a connection from the pool, or opens a new one.
    async fn take_connection(&self, address: &str) -> Result<Connection, CallError> {
        if let Some(connection) = self.take_from_pool(address) {
            return Ok(connection);
        }
        let (mut channel, identity) =
            connect(address, &self.secret).await.map_err(CallError::not_run)?;
        let peer = identity.raft_id_in(self.cluster).map_err(CallError::not_run)?;
        channel.send(&self.identity()).await.map_err(CallError::not_run)?;
        Ok(Connection { channel, peer, used_at: Instant::now() })
    }

    fn take_from_pool(&self, address: &str) -> Option<Connection> {
        let mut pool = self.pool.lock();
        let idle = pool.get_mut(address)?;
        idle.retain(|it| it.used_at.elapsed() < IDLE_TIMEOUT / 2 && it.channel.is_open());
        idle.pop()
    }

    fn return_to_pool(&self, address: String, connection: Connection) {
        let mut pool = self.pool.lock();
        let idle = pool.entry(address).or_default();
        if idle.len() < IDLE_CONNECTIONS_PER_PEER_MAX {
            idle.push(Connection { used_at: Instant::now(), ..connection });
        }
    }
}

/// Opens a channel, and receives the identity of the member at the other end.
async fn connect(address: &str, secret: &Secret) -> io::Result<(Channel, MemberIdentity)> {
    let connecting = async {
        let mut channel = Channel::connect(address, secret).await?;
        let identity = channel.receive().await?;
        Ok((channel, identity))
    };
    timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| io::Error::other(TIMED_OUT))?
}
