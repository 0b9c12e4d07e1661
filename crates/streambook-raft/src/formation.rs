//! How a directory that belongs to no cluster finds one, or founds one.
//!
//! It asks each peer. If one is a member already, it joins that cluster. It founds a cluster only
//! once every peer has said that it has none, since a silent one may hold the only copy of a store.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::future::join_all;
use openraft::StoredMembership;
use streambook::{
    Error, Options, Result,
    internal::replication::{self, ClusterIdentity},
};
use tokio::{sync::watch, time::sleep};

use crate::{
    Config, NodeId,
    network::{Dialer, Identity, Phase},
    storage::RaftLog,
    types::{Applied, LogId, Membership, Post, Reign, Seat, blocking, encode},
};

const ROUND_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct Formation {
    pub(crate) dir: PathBuf,
    pub(crate) options: Options,
    pub(crate) config: Config,
    pub(crate) has_entries: bool,
}

enum Next {
    Found,
    Join(ClusterIdentity),
    /// Says for what.
    Wait(String),
}

impl Formation {
    pub(crate) fn identity(&self) -> Identity {
        let (peers, has_entries) = (self.config.peers.keys().copied().collect(), self.has_entries);
        Identity::new(self.config.node_id, Phase::Forming { peers, has_entries })
    }

    /// Returns once the directory is a member. Meanwhile `awaited` says what is missing.
    pub(crate) async fn run(self, awaited: &watch::Sender<String>) -> Result<ClusterIdentity> {
        loop {
            match self.judge(&self.ask_peers().await)? {
                Next::Found => return blocking(move || self.found()).await,
                Next::Join(charter) => {
                    let Self { dir, options, config, .. } = self;
                    let join =
                        move || replication::join(&dir, &options, config.node_id.get(), charter);
                    return blocking(join).await.map(|()| charter);
                }
                Next::Wait(what) if *awaited.borrow() != what => {
                    tracing::info!("waiting for {what}");
                    awaited.send_replace(what);
                }
                Next::Wait(_) => {}
            }
            sleep(ROUND_INTERVAL).await;
        }
    }

    async fn ask_peers(&self) -> BTreeMap<NodeId, Result<Phase, String>> {
        let others = self.config.peers.iter().filter(|(node, _)| **node != self.config.node_id);
        let asking = others.map(|(&node, address)| async move {
            let phase = match Dialer::identify(address, &self.config.secret).await {
                Ok(identity) if identity.node == node => Ok(identity.phase),
                Ok(identity) => Err(format!("member {} is there", identity.node)),
                Err(cause) => Err(cause.to_string()),
            };
            (node, phase.map_err(|cause| format!("peer {node} at {address} ({cause})")))
        });
        join_all(asking).await.into_iter().collect()
    }

    fn judge(&self, peers: &BTreeMap<NodeId, Result<Phase, String>>) -> Result<Next> {
        let own = self.config.node_id;
        let (mut charters, mut missing) = (Vec::new(), Vec::new());
        let mut with_entries = Vec::from_iter(self.has_entries.then_some(own));
        for (&node, phase) in peers {
            match phase {
                Ok(Phase::Member { charter, .. }) => charters.push((node, *charter)),
                Ok(Phase::Forming { peers, .. }) if !peers.iter().eq(self.config.peers.keys()) => {
                    missing.push(format!("peer {node}, which lists other peers"));
                }
                Ok(Phase::Forming { has_entries, .. }) => {
                    with_entries.extend(has_entries.then_some(node))
                }
                Err(cause) => missing.push(cause.clone()),
            }
        }
        let rival = charters.first().map(|it| it.0).or(with_entries.get(1).copied());
        if let Some(rival) = rival.filter(|_| self.has_entries) {
            let dir = self.dir.display();
            return Err(Error::invalid(format!(
                "{dir} holds entries of its own, and so does peer {rival}; only a cluster's first \
                 member may bring a store, and the others need empty directories"
            )));
        }
        if let Some(&(node, charter)) = charters.first() {
            return Ok(match charters.iter().find(|it| it.1 != charter) {
                Some((other, _)) => {
                    Next::Wait(format!("peers {node} and {other} to share a cluster"))
                }
                None => Next::Join(charter),
            });
        }
        let founder =
            with_entries.first().or(self.config.peers.keys().next()).copied().unwrap_or(own);
        Ok(match missing.is_empty() {
            false => Next::Wait(missing.join(", and ")),
            true if founder == own => Next::Found,
            true => Next::Wait(format!("peer {founder} to found the cluster")),
        })
    }

    fn found(&self) -> Result<ClusterIdentity> {
        tracing::info!("founding a cluster");
        if self.config.peers.len() == 1 && !self.has_entries {
            tracing::warn!("no other peer is listed, so this is a new cluster with an empty store");
        }
        let node = self.config.node_id.get();
        replication::found(&self.dir, &self.options, node, |raft_dir| self.first_note(raft_dir))
    }

    /// Raft starts as from a snapshot, whose only voter is the founder. No entry of Raft's holds what
    /// the store had before, so this also makes every other member start from a snapshot.
    fn first_note(&self, raft_dir: &Path) -> Result<Vec<u8>> {
        let own =
            Seat { node: self.config.node_id, incarnation: RaftLog::open(raft_dir)?.incarnation() };
        let posts = self.config.peers.iter().map(|(&node, address)| {
            let seat = if node == own.node { own } else { Seat::reserved_for(node) };
            (seat, Post { address: address.clone(), is_founding: true })
        });
        let members = Membership::new(vec![[own].into()], posts.collect::<BTreeMap<_, _>>());
        let members = members.map_err(|cause| Error::invalid(cause.to_string()))?;
        let first = Some(LogId::new(Reign { term: 0, node_id: Seat::default() }, 0));
        encode(&Applied {
            last_log_id: first,
            last_membership: StoredMembership::new(first, members),
        })
    }
}
