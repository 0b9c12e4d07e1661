//! The public handles.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use streambook::{
    Error, Options, Result, Store,
    internal::replication::{ClusterIdentity, Replicator, StoreRole},
    limits::WAIT_MAX,
};
use tokio::{
    runtime::{Builder, Runtime},
    sync::{oneshot, watch},
};

use crate::{
    Config, NodeId,
    formation::Formation,
    network::PeerListener,
    node::{Node, closed},
};

const RUNTIME_THREADS: usize = 2;

/// One member of a cluster. Dropping it closes it.
pub struct Member {
    door: PeerListener,
    is_newcomer: bool,
    start: Arc<Start>,
    running: Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>,
}

/// A cluster, by way of one of its members. Clones are cheap, and fail with `closed` once that
/// [`Member`] has closed. Each call blocks.
#[derive(Clone)]
pub struct Cluster {
    store: Store,
    node_id: NodeId,
    node: Weak<Node>,
}

/// How starting has gone.
#[derive(Default)]
struct Start {
    outcome: Mutex<Option<Result<Cluster>>>,
    finished: Condvar,
    awaited: watch::Sender<String>,
}

enum Origin {
    Member(ClusterIdentity),
    Newcomer(Box<Formation>),
}

impl Member {
    /// Starts the member that lives in `dir`, and returns without waiting for the others.
    ///
    /// A directory that is no member yet asks the peers. If they have a cluster it joins that, and
    /// must be empty. Otherwise, once all of them answer, the one that holds a store founds the
    /// cluster, or else the one with the lowest number. The mode in `options` is ignored.
    ///
    /// # Errors
    /// The settings are invalid, the address cannot be bound, or the directory is locked, is
    /// unreadable or belongs to another member.
    pub fn start(dir: impl AsRef<Path>, options: Options, config: Config) -> Result<Self> {
        config.for_raft()?;
        let (dir, wait) = (dir.as_ref().to_owned(), options.close_wait);
        let origin = Origin::of(&dir, &options, &config)?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(RUNTIME_THREADS)
            .thread_name("streambook-raft")
            .enable_all()
            .build()
            .map_err(|cause| Error::io("start threads", cause))?;
        let forming = if let Origin::Newcomer(it) = &origin { Some(it.identity()) } else { None };
        let is_newcomer = forming.is_some();
        let door = PeerListener::new(runtime.handle().clone(), config.secret.clone(), forming);
        let address = config.listens.then(|| config.address().to_owned());

        let (start, (stop, stopped)) = (Arc::<Start>::default(), oneshot::channel());
        let life = Life { dir, options, config, door: door.clone(), start: Arc::clone(&start) };
        // A runtime may be neither entered nor dropped inside another, which the caller may be in.
        let (go, gone) = std::sync::mpsc::channel();
        let thread = thread::Builder::new().name("streambook-member".to_owned()).spawn(move || {
            let lived = gone.recv().map_or(Ok(()), |()| life.live(&runtime, origin, stopped));
            runtime.shutdown_timeout(wait);
            lived
        });
        let thread = thread.map_err(|cause| Error::io("start a thread", cause))?;
        address.map_or(Ok(()), |address| door.listen(&address))?;
        let _ = go.send(());
        Ok(Self { door, is_newcomer, start, running: Some((stop, thread)) })
    }

    /// Waits until this member has a cluster, and its store is open. One that had a cluster before
    /// needs no other member for that.
    ///
    /// # Errors
    /// `timed_out`, which says whom it is waiting for; it goes on trying. Or it cannot join, as its
    /// directory holds another store, or cannot be opened.
    pub fn joined(&self, timeout: Duration) -> Result<Cluster> {
        let (deadline, mut outcome) =
            (Instant::now() + timeout.min(WAIT_MAX), self.start.outcome.lock());
        self.start.finished.wait_while_until(&mut outcome, |it| it.is_none(), deadline);
        outcome.clone().unwrap_or_else(|| {
            let awaited = self.start.awaited.borrow();
            let awaited = if awaited.is_empty() { "the store to open" } else { &awaited };
            Err(Error::TimedOut(awaited.to_owned()))
        })
    }

    /// Whether its directory belonged to no cluster when it started. If so, it has no store until
    /// it has heard from other members, or they from it.
    pub fn is_newcomer(&self) -> bool {
        self.is_newcomer
    }

    /// Closes the store as [`Store::close`] does, hands the lead to another member, and leaves.
    ///
    /// # Errors
    /// As [`Store::close`]. The member has left all the same.
    pub fn close(mut self) -> Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        let Some((stop, thread)) = self.running.take() else { return Ok(()) };
        drop(stop);
        thread.join().map_err(|_| Error::io("close the member", "its thread panicked"))?
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if let Err(error) = self.stop() {
            tracing::warn!(%error, "the member did not close cleanly");
        }
    }
}

impl Origin {
    fn of(dir: &Path, options: &Options, config: &Config) -> Result<Self> {
        match StoreRole::of(dir, options)? {
            StoreRole::Member(charter, node) if node == config.node_id.get() => {
                Ok(Self::Member(charter))
            }
            StoreRole::Member(_, node) => {
                let (dir, wanted) = (dir.display(), config.node_id);
                Err(Error::invalid(format!("{dir} belongs to member {node}, not to {wanted}")))
            }
            standing => Ok(Self::Newcomer(Box::new(Formation {
                dir: dir.to_owned(),
                options: options.clone(),
                config: config.clone(),
                has_entries: standing != StoreRole::Empty,
            }))),
        }
    }
}

/// A member from its start to its close.
struct Life {
    dir: PathBuf,
    options: Options,
    config: Config,
    door: PeerListener,
    start: Arc<Start>,
}

impl Life {
    fn live(
        self,
        runtime: &Runtime,
        origin: Origin,
        mut stopped: oneshot::Receiver<()>,
    ) -> Result<()> {
        let Self { dir, options, config, door, start } = self;
        let node = runtime.block_on(async {
            let charter = match origin {
                Origin::Member(charter) => charter,
                Origin::Newcomer(formation) => tokio::select! {
                    charter = formation.run(&start.awaited) => charter?,
                    _ = &mut stopped => return Err(closed()),
                },
            };
            Node::start(&dir, options, config, charter).await
        });
        node.iter().for_each(|node| door.lead_to(node));
        *start.outcome.lock() = Some(node.as_ref().map(Cluster::of).map_err(Error::clone));
        start.finished.notify_all();
        let Ok(node) = node else { return Ok(()) };

        let _ = stopped.blocking_recv();
        // First, since the writes that are queued still need the cluster.
        let closed = node.store.close();
        runtime.block_on(async {
            node.hand_over().await;
            let _ = node.raft.shutdown().await;
        });
        closed
    }
}

impl Cluster {
    fn of(node: &Arc<Node>) -> Self {
        Self { store: node.store.clone(), node_id: node.seat.node, node: Arc::downgrade(node) }
    }

    /// This member's store. It takes any write, and forwards it unless the member leads.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// This member's number.
    pub fn node_id(&self) -> NodeId {
        self.node_id
    }

    /// Who this member believes leads, or `None` once it has stopped taking part. It asks nobody, and
    /// does not block.
    pub fn leader(&self) -> Option<NodeId> {
        self.node().ok()?.reported_leader().map(|seat| seat.node)
    }

    /// The latest term that this member knows of. Each election raises it.
    pub fn term(&self) -> u64 {
        self.node().map_or(0, |node| node.leader().1)
    }

    /// Whether a linearizable read gets through within `timeout`, as a check of readiness asks.
    pub fn is_available(&self, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout.min(WAIT_MAX);
        let head = self
            .node()
            .and_then(|node| node.fault().map_or_else(|| node.confirmed_head(deadline), Err));
        let left = deadline.saturating_duration_since(Instant::now());
        head.and_then(|head| self.store.wait_for(head, left)).is_ok()
    }

    /// Whether this member has stopped serving because it has diverged from its cluster, or has lost
    /// entries that it acknowledged. Its reads and its store's status then give the details.
    pub fn must_be_replaced(&self) -> bool {
        self.node().is_ok_and(|node| node.replica.halted().is_some())
    }

    pub(crate) fn node(&self) -> Result<Arc<Node>> {
        self.node.upgrade().ok_or_else(closed)
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").finish_non_exhaustive()
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("node_id", &self.node_id).finish_non_exhaustive()
    }
}

/// The methods of [`Member`] that only Streambook's own crates may call.
pub trait MemberInternals {
    /// Where to pass connections from other members that arrive on a port of the host's.
    fn peer_listener(&self) -> PeerListener;
}

impl MemberInternals for Member {
    fn peer_listener(&self) -> PeerListener {
        self.door.clone()
    }
}
