//! A running member: its Raft, its store, and the tasks around them.

mod answer;
mod history;
mod reads;
mod steward;
mod writes;

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{Arc, Weak, mpsc},
    time::Duration,
};

use openraft::{
    ServerState, async_runtime::WatchReceiver, metrics::RaftServerMetrics,
    type_config::alias::WatchReceiverOf,
};
use parking_lot::Mutex;
use streambook::{
    Error, Options, Result, Store,
    internal::replication::{self, ClusterIdentity, Replica},
};
use tokio::{
    runtime::Handle,
    time::{Instant, sleep},
};

use crate::{
    Config, NodeId,
    network::{Answer, Call, Dialer, Fault, Network},
    storage::{RaftLog, StateMachine, applied_by, check_raft_dir},
    types::{Membership, Post, Raft, Reign, Seat, Types, blocking, with_advice},
};

/// How soon something that the cluster was not ready for is tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// A leader that has just handed over may still have an answer on its way.
const LAST_WORD: Duration = Duration::from_millis(200);

pub(crate) struct Node {
    pub(crate) seat: Seat,
    pub(crate) config: Config,
    /// Before `replica`, so that it is closed while the directory is still locked.
    log: RaftLog,
    pub(crate) store: Store,
    pub(crate) replica: Arc<Replica>,
    pub(crate) raft: Raft,
    pub(crate) dialer: Arc<Dialer>,
    pub(crate) network: Network,
    /// Held across a change of membership, which takes two entries.
    pub(crate) reshaping: tokio::sync::Mutex<()>,
    /// For the tasks that a blocking call starts.
    this: Weak<Self>,
    machine: StateMachine,
    runtime: Handle,
    server: WatchReceiverOf<Types, RaftServerMetrics<Types>>,
    /// This member's reign, if it has applied all that was ever proposed in or before it.
    settled: Mutex<Option<Reign>>,
    readers: reads::Readers,
}

impl Node {
    /// Opens a directory that is a member already.
    pub(crate) async fn start(
        dir: &Path,
        options: Options,
        config: Config,
        charter: ClusterIdentity,
    ) -> Result<Arc<Self>> {
        let (dir, timeout) = (dir.to_owned(), config.timeout);
        let (store, replica, log, machine) = blocking(move || {
            replication::inspect(&dir, &options, |raft_dir, note| {
                check_raft_dir(raft_dir, applied_by(note, raft_dir)?.last_log_id)
            })?;
            let (store, replica) = Replica::open(&dir, options, timeout)?;
            let (log, replica) = (RaftLog::open(&replica.replicator_dir())?, Arc::new(replica));
            let machine = StateMachine::open(Arc::clone(&replica))?;
            Ok((store, replica, log, machine))
        })
        .await
        .map_err(with_advice)?;

        let seat = Seat { node: config.node_id, incarnation: log.incarnation() };
        let dialer = Dialer::new(seat, charter, config.secret.clone(), store.clone());
        let peers = config.peers.clone();
        let network = Network {
            dialer: dialer.clone(),
            log: log.clone(),
            replica: replica.clone(),
            peers,
            timeout,
        };
        let raft = Raft::new(
            seat,
            config.for_raft()?.into(),
            network.clone(),
            log.clone(),
            machine.clone(),
        );
        let raft = raft.await.map_err(|cause| Error::io("start Raft", cause))?;
        let (readers, waiting) = tokio::sync::mpsc::unbounded_channel();
        let node = Arc::new_cyclic(|this| Self {
            this: Weak::clone(this),
            server: raft.server_metrics(),
            runtime: Handle::current(),
            reshaping: tokio::sync::Mutex::default(),
            settled: Mutex::default(),
            seat,
            config,
            log,
            store,
            replica,
            raft,
            dialer,
            network,
            machine,
            readers,
        });
        node.replica.attach(node.this.clone());
        tokio::spawn(Arc::clone(&node).confirm_reads(waiting));
        tokio::spawn(Arc::clone(&node).record_acknowledgements());
        steward::start(&node);
        Ok(node)
    }

    /// Runs a task for a caller outside the runtime, or inside one of its own, and blocks.
    pub(crate) fn block_on<T, F>(&self, task: impl FnOnce(Arc<Self>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = task(self.this.upgrade().ok_or_else(closed)?);
        let (sender, outcome) = mpsc::sync_channel(1);
        self.runtime.spawn(async move { drop(sender.send(task.await)) });
        outcome.recv().map_err(|_| closed())?
    }

    /// The membership in force, which may not be committed yet.
    pub(crate) fn membership(&self) -> Membership {
        self.server.borrow_watched().membership_config.membership().clone()
    }

    /// Each member once, whichever seats it has.
    pub(crate) fn members(&self) -> BTreeMap<NodeId, Post> {
        self.membership().nodes().map(|(seat, post)| (seat.node, post.clone())).collect()
    }

    /// Who this member believes leads, and in which term.
    pub(crate) fn leader(&self) -> (Option<Seat>, u64) {
        let server = self.server.borrow_watched();
        (server.current_leader, server.vote.leader_id.term)
    }

    pub(crate) fn leads(&self) -> bool {
        self.server.borrow_watched().state == ServerState::Leader
    }

    /// The leader to report. Raft's metrics keep their last values once it has stopped.
    pub(crate) fn reported_leader(&self) -> Option<Seat> {
        self.leader().0.filter(|_| self.fault().is_none())
    }

    /// Whether the clock of a member, which may be this one, is far from that of most voters.
    pub(crate) fn has_wrong_clock(&self, node: NodeId) -> bool {
        let members = Arc::clone(&self.server.borrow_watched().membership_config);
        self.dialer.clocks.is_outlier(node, &members.voter_ids().map(|it| it.node).collect())
    }

    /// Why this member has stopped taking part, if it has.
    pub(crate) fn fault(&self) -> Option<Error> {
        let of_raft = self.raft.metrics().borrow_watched().running_state.clone().err();
        let of_raft = of_raft.map(|cause| Error::WritesStopped(format!("Raft stopped ({cause})")));
        self.replica.fault().or(of_raft)
    }

    /// Has the leader answer, which may be this member. It gives up when the leader changes, since
    /// one that is paused or cut off would never say so.
    pub(crate) async fn call_leader(&self, call: Call, deadline: Instant) -> Result<Answer, Fault> {
        let mut server = self.server.clone();
        let (vote, leader, members) = {
            let server = server.borrow_watched();
            (server.vote, server.current_leader, Arc::clone(&server.membership_config))
        };
        let found = leader.and_then(|seat| Some((seat, members.get_node(&seat)?)));
        let (seat, post) = found.ok_or_else(|| Fault::unsent(NO_LEADER))?;
        let calling = self.call_member(seat.node, post, call, deadline);
        let deposed = async {
            while { server.borrow_watched().vote == vote } && server.changed().await.is_ok() {}
            sleep(LAST_WORD).await;
        };
        tokio::select! {
            answer = calling => answer.map(|(answer, _)| answer),
            () = deposed => Err(Fault::unknown("the leader changed")),
        }
    }

    /// Has a member answer, which may be this one.
    pub(crate) async fn call_member(
        &self,
        node: NodeId,
        post: &Post,
        call: Call,
        deadline: Instant,
    ) -> Result<(Answer, Seat), Fault> {
        if node != self.seat.node {
            return self.dialer.call(self.network.target(node, post), call, deadline).await;
        }
        // It has just come to lead, and its one sequencer would be waiting for itself.
        if matches!(call, Call::Forward(_)) {
            return Err(Fault::unsent("the leader has changed"));
        }
        let answer =
            tokio::time::timeout_at(deadline, Box::pin(self.answer(self.seat, call))).await;
        let answer = answer.map_err(|_| Fault::unknown(NO_MAJORITY))?;
        Ok((answer.into_result()?, self.seat))
    }

    /// Lets another voter lead, so that writes need not wait for this one to be missed.
    pub(crate) async fn hand_over(&self) {
        let (voters, mut server) = (self.membership(), self.server.clone());
        let progress = self.raft.metrics().borrow_watched().replication.clone().unwrap_or_default();
        let others = voters.voter_ids().filter(|&it| it != self.seat);
        let fitness = |seat: &Seat| {
            let is_heard =
                self.dialer.clocks.was_read_within(seat.node, self.config.election_timeout);
            (is_heard, !self.has_wrong_clock(seat.node), progress.get(seat))
        };
        let Some(heir) = others.max_by_key(fitness).filter(|_| self.leads()) else {
            return;
        };
        if self.raft.trigger().transfer_leader(heir).await.is_ok() {
            let succeeded =
                async { while self.leader().0 != Some(heir) && server.changed().await.is_ok() {} };
            let _ = tokio::time::timeout(self.config.election_timeout, succeeded).await;
        }
    }
}

const FORMING: &str = "it is new, and not all of its members have caught up yet";
const WRONG_CLOCK: &str = "the leader's clock is far from that of most members";
const NO_LEADER: &str = "no leader is known";
const NO_MAJORITY: &str = "no majority of the members answered in time";

pub(crate) fn closed() -> Error {
    Error::Closed("the store".into())
}
