//! Opening a member's directory, and starting Raft and the background tasks.

use std::{
    path::Path,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Duration,
};

use parking_lot::Mutex;
use streambook::{
    Error, Options, Result, Store,
    internal::replication::{self, ClusterIdentity, Replica},
};
use tokio::runtime::Handle;

use super::state::{Node, Raft};
use crate::{
    blocking::run_blocking,
    config::Config,
    error::with_advice,
    network::{CommitNotices, Network, PeerClient},
    storage::{RaftLog, StateMachine, check_raft_dir, decode_applied_state},
    types::RaftNodeId,
};

impl Node {
    /// Starts the member in a directory that already belongs to `cluster`.
    pub(crate) async fn start(
        dir: &Path,
        options: Options,
        config: Config,
        cluster: ClusterIdentity,
    ) -> Result<Arc<Self>> {
        let dir = dir.to_owned();
        let timeout = config.timeout;
        let (store, replica, log, machine) =
            run_blocking(move || open_storage(&dir, options, timeout))
                .await
                .map_err(with_advice)?;

        let raft_id = RaftNodeId { node: config.node_id, incarnation: log.incarnation() };
        let secret = config.secret.clone();
        let client = Arc::new(PeerClient::new(
            raft_id,
            cluster,
            secret,
            store.clone(),
            Arc::clone(&replica),
        ));
        let network = Network {
            client: Arc::clone(&client),
            commit_notices: CommitNotices::default(),
            log: log.clone(),
            replica: Arc::clone(&replica),
            peers: config.peers.clone(),
            timeout,
        };
        let raft_config = config.for_raft()?.into();
        let raft = Raft::new(raft_id, raft_config, network.clone(), log.clone(), machine.clone())
            .await
            .map_err(|cause| Error::io_from("start Raft", cause))?;
        let (pending_reads, read_queue) = tokio::sync::mpsc::unbounded_channel();
        let node = Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            server_metrics: raft.server_metrics(),
            runtime: Handle::current(),
            membership_lock: tokio::sync::Mutex::default(),
            forwarded_writes: tokio::sync::RwLock::default(),
            is_handing_over: AtomicBool::new(false),
            last_probes: Mutex::default(),
            established_leader: Mutex::default(),
            raft_id,
            config,
            log,
            store,
            replica,
            raft,
            client,
            network,
            machine,
            pending_reads,
        });
        node.replica.attach(node.this.clone());
        tokio::spawn(Arc::clone(&node).confirm_reads(read_queue));
        tokio::spawn(Arc::clone(&node).record_acknowledgements());
        tokio::spawn(Arc::clone(&node).run_maintenance());
        tokio::spawn(Arc::clone(&node).reconcile_membership());
        Ok(node)
    }
}

fn open_storage(
    dir: &Path,
    options: Options,
    timeout: Duration,
) -> Result<(Store, Arc<Replica>, RaftLog, StateMachine)> {
    // A writable open can destroy the evidence of a loss, so a read-only check comes first.
    replication::inspect(dir, &options, |raft_dir, note| {
        check_raft_dir(raft_dir, decode_applied_state(note, raft_dir)?.last_log_id)
    })?;
    let (store, replica) = Replica::open(dir, options, timeout)?;
    let replica = Arc::new(replica);
    let log = RaftLog::open(&replica.replicator_dir())?;
    let machine = StateMachine::open(Arc::clone(&replica))?;
    Ok((store, replica, log, machine))
}
