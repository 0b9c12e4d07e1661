//! How a directory that belongs to no cluster joins one, or founds one.
//!
//! The new member asks each peer. If one is a member of a cluster, it joins that cluster. It founds a
//! cluster only once every peer has said that it has none, since a silent peer may hold the only copy
//! of a store.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::join_all;
use openraft::StoredMembership;
use streambook::{
    Error, Format, Options, Result,
    internal::replication::{self, ClusterIdentity},
};
use tokio::{sync::watch, time::sleep};

use crate::{
    blocking::run_blocking,
    config::{Config, NodeId},
    network::{MemberIdentity, PeerClient, Phase},
    storage::{RaftLog, encode},
    types::{AppliedState, LeaderId, LogId, Membership, NodeInfo, RaftNodeId},
};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A directory that is looking for its cluster.
pub(crate) struct Formation {
    pub(crate) dir: PathBuf,
    pub(crate) options: Options,
    pub(crate) config: Config,
    /// Whether the directory holds a store whose log is not empty.
    pub(crate) has_entries: bool,
}

enum Decision {
    Found,
    Join(ClusterIdentity, Format),
    /// The text says what the member is waiting for.
    Wait(String),
}

/// The phase that each peer reported, or why it reported none.
type PeerPhases = BTreeMap<NodeId, Result<Phase, String>>;

impl Formation {
    pub(crate) fn identity(&self) -> MemberIdentity {
        let peers = self.config.peers.keys().copied().collect();
        let phase = Phase::Forming { peers, has_entries: self.has_entries };
        MemberIdentity { node: self.config.node_id, phase }
    }

    /// Returns once the directory belongs to a cluster. Until then, `waiting_for` says why not.
    pub(crate) async fn run(self, waiting_for: &watch::Sender<String>) -> Result<ClusterIdentity> {
        loop {
            let phases = self.ask_peers().await;
            match self.decide(&phases)? {
                Decision::Found => return run_blocking(move || self.found()).await,
                Decision::Join(cluster, format) => {
                    return run_blocking(move || self.join(cluster, format, &phases)).await;
                }
                Decision::Wait(what) => {
                    if *waiting_for.borrow() != what {
                        tracing::info!("waiting for {what}");
                        waiting_for.send_replace(what);
                    }
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn ask_peers(&self) -> PeerPhases {
        let others = self.config.peers.iter().filter(|(node, _)| **node != self.config.node_id);
        let requests = others.map(|(&node, address)| async move {
            let phase = match PeerClient::identify(address, &self.config.secret).await {
                Ok(identity) if identity.node == node => Ok(identity.phase),
                Ok(identity) => Err(format!("member {} is there", identity.node)),
                Err(cause) => Err(cause.to_string()),
            };
            (node, phase.map_err(|cause| format!("peer {node} at {address} ({cause})")))
        });
        join_all(requests).await.into_iter().collect()
    }

    fn decide(&self, phases: &PeerPhases) -> Result<Decision> {
        let mut members = Vec::new();
        let mut with_entries = Vec::new();
        let mut obstacles = Vec::new();
        for (&node, phase) in phases {
            match phase {
                Ok(Phase::Member { cluster, format, .. }) => {
                    members.push((node, *cluster, *format))
                }
                Ok(Phase::Forming { peers, .. }) if !peers.iter().eq(self.config.peers.keys()) => {
                    obstacles.push(format!("peer {node}, which lists other peers"));
                }
                Ok(Phase::Forming { has_entries: true, .. }) => with_entries.push(node),
                Ok(Phase::Forming { has_entries: false, .. }) => {}
                Err(cause) => obstacles.push(cause.clone()),
            }
        }

        let other_store = members.first().map(|(node, ..)| node).or(with_entries.first());
        if self.has_entries
            && let Some(peer) = other_store
        {
            let dir = self.dir.display();
            return Err(Error::invalid(format!(
                "{dir} holds entries of its own, and so does peer {peer}; only a cluster's first \
                 member may bring a store, and the others need empty directories"
            )));
        }
        if let Some(&(node, cluster, format)) = members.first() {
            return Ok(match members.iter().find(|(_, theirs, _)| *theirs != cluster) {
                Some((other, ..)) => {
                    Decision::Wait(format!("peers {node} and {other} to share a cluster"))
                }
                None => Decision::Join(cluster, format),
            });
        }
        if !obstacles.is_empty() {
            return Ok(Decision::Wait(obstacles.join(", and ")));
        }

        // The founder is the peer that brings a store, or else the one with the lowest number.
        if self.has_entries {
            return Ok(Decision::Found);
        }
        match with_entries.first().or(self.config.peers.keys().next()) {
            Some(&founder) if founder != self.config.node_id => {
                Ok(Decision::Wait(format!("peer {founder} to found the cluster")))
            }
            _ => Ok(Decision::Found),
        }
    }

    fn join(
        &self,
        cluster: ClusterIdentity,
        format: Format,
        phases: &PeerPhases,
    ) -> Result<ClusterIdentity> {
        let trimmed_to = phases.values().flatten().find_map(|phase| match phase {
            Phase::Member { trimmed_to, .. } => trimmed_to.as_deref().cloned(),
            Phase::Forming { .. } => None,
        });
        let node = self.config.node_id.get();
        replication::join(&self.dir, &self.options, node, cluster, format, trimmed_to)?;
        Ok(cluster)
    }

    fn found(&self) -> Result<ClusterIdentity> {
        tracing::info!("founding a cluster");
        if self.config.peers.len() == 1 && !self.has_entries {
            tracing::warn!("no other peer is listed, so this is a new cluster with an empty store");
        }
        let node = self.config.node_id.get();
        replication::found(&self.dir, &self.options, node, |raft_dir| self.initial_state(raft_dir))
    }

    /// Encodes the applied state with which the founder starts.
    ///
    /// Raft starts as if from a snapshot whose only voter is the founder. No Raft entry holds what
    /// the store had before, so this also makes every other member start from a snapshot.
    fn initial_state(&self, raft_dir: &Path) -> Result<Vec<u8>> {
        let incarnation = RaftLog::open(raft_dir)?.incarnation();
        let own = RaftNodeId { node: self.config.node_id, incarnation };
        let mut nodes = BTreeMap::new();
        for (&node, address) in &self.config.peers {
            let raft_id = if node == own.node { own } else { RaftNodeId::placeholder(node) };
            nodes.insert(raft_id, NodeInfo { address: address.clone(), is_founding: true });
        }
        let membership = Membership::new(vec![[own].into()], nodes)
            .map_err(|cause| Error::invalid(cause.to_string()))?;
        let first = Some(LogId::new(LeaderId { term: 0, node_id: RaftNodeId::default() }, 0));
        encode(&AppliedState {
            last_log_id: first,
            last_membership: StoredMembership::new(first, membership),
        })
    }
}
