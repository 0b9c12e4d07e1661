//! The public handle on a member, and the thread that runs it from start to close.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use streambook::{
    Error, Options, Result,
    internal::replication::{ClusterIdentity, StoreRole, check_for_newcomer},
    limits::WAIT_MAX,
};
use tokio::{
    runtime::{Builder, Runtime},
    sync::{oneshot, watch},
};

use crate::{
    cluster::Cluster, config::Config, error::closed, formation::Formation, listener::PeerListener,
    node::Node,
};

/// Raft's tasks run one after another, so with a second thread each step would wake the other.
const RUNTIME_THREADS: usize = 1;

/// One member of a cluster. Dropping it closes it.
pub struct Member {
    listener: PeerListener,
    is_newcomer: bool,
    startup: Arc<Startup>,
    /// `None` once the member has been closed.
    running: Option<Running>,
}

struct Running {
    /// Dropping this tells the thread to close the member.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
}

/// The progress of a member's start, which its thread reports to [`Member::joined`].
#[derive(Default)]
struct Startup {
    outcome: Mutex<Option<Result<Cluster>>>,
    finished: Condvar,
    waiting_for: watch::Sender<String>,
}

/// What a directory is when its member starts.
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
        // The settings are validated here, so that the caller gets the error at once.
        config.for_raft()?;
        let dir = dir.as_ref().to_owned();
        let origin = Origin::of(&dir, &options, &config)?;
        let runtime = Builder::new_multi_thread()
            .worker_threads(RUNTIME_THREADS)
            .thread_name("streambook-raft")
            .enable_all()
            .build()
            .map_err(|cause| Error::io_from("start threads", cause))?;
        let forming = match &origin {
            Origin::Newcomer(formation) => Some(formation.identity()),
            Origin::Member(_) => None,
        };
        let is_newcomer = forming.is_some();
        let listener = PeerListener::new(runtime.handle().clone(), config.secret.clone(), forming);
        let address = config.listens.then(|| config.address().to_owned());

        let close_wait = options.close_wait;
        let startup = Arc::<Startup>::default();
        let (stop, stopped) = oneshot::channel();
        let runner = Runner {
            dir,
            options,
            config,
            listener: listener.clone(),
            startup: Arc::clone(&startup),
        };
        // A runtime may be neither entered nor dropped inside another, which the caller may be in.
        // So the thread takes the runtime first, and shuts it down if binding the address fails.
        let (bound_sender, bound) = crossbeam_channel::bounded(1);
        let thread = thread::Builder::new().name("streambook-member".to_owned()).spawn(move || {
            let outcome = match bound.recv() {
                Ok(()) => runner.run(&runtime, origin, stopped),
                Err(_) => Ok(()),
            };
            runtime.shutdown_timeout(close_wait);
            outcome
        });
        let thread = thread.map_err(|cause| Error::io_from("start a thread", cause))?;
        if let Some(address) = address {
            listener.listen(&address)?;
        }
        let _ = bound_sender.send(());
        Ok(Self { listener, is_newcomer, startup, running: Some(Running { stop, thread }) })
    }

    /// Waits until this member has a cluster, and its store is open. One that had a cluster before
    /// needs no other member for that.
    ///
    /// # Errors
    /// `timed_out`, which says whom it is waiting for; it goes on trying. Or it cannot join, as its
    /// directory holds another store, or cannot be opened.
    pub fn joined(&self, timeout: Duration) -> Result<Cluster> {
        let deadline = Instant::now() + timeout.min(WAIT_MAX);
        let mut outcome = self.startup.outcome.lock();
        self.startup.finished.wait_while_until(&mut outcome, |it| it.is_none(), deadline);
        match &*outcome {
            // A caller takes `timed_out` to mean that the member is still trying.
            Some(Err(fault @ Error::TimedOut(_))) => {
                return Err(Error::io_from("start the member", fault.clone()));
            }
            Some(outcome) => return outcome.clone(),
            None => {}
        }
        let waiting_for = self.startup.waiting_for.borrow();
        let what = if waiting_for.is_empty() { "the store to open" } else { &waiting_for };
        Err(Error::TimedOut(what.to_owned()))
    }

    /// Whether its directory belonged to no cluster when it started. If so, it has no store until
    /// it has exchanged messages with the other members.
    pub fn is_newcomer(&self) -> bool {
        self.is_newcomer
    }

    /// Closes the store as [`Store::close`](streambook::Store::close) does, transfers the leadership
    /// if this member has it, and stops.
    ///
    /// # Errors
    /// As [`Store::close`](streambook::Store::close). The member has stopped all the same.
    pub fn close(mut self) -> Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        let Some(Running { stop, thread }) = self.running.take() else { return Ok(()) };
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

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").finish_non_exhaustive()
    }
}

impl Origin {
    fn of(dir: &Path, options: &Options, config: &Config) -> Result<Self> {
        match StoreRole::of(dir, options)? {
            StoreRole::Member(cluster, node) if node == config.node_id.get() => {
                Ok(Self::Member(cluster))
            }
            StoreRole::Member(_, node) => Err(Error::invalid(format!(
                "{} belongs to member {node}, not to {}",
                dir.display(),
                config.node_id
            ))),
            role => {
                // Otherwise only the founder would learn of it, and this member would wait for ever.
                check_for_newcomer(options)?;
                Ok(Self::Newcomer(Box::new(Formation {
                    dir: dir.to_owned(),
                    options: options.clone(),
                    config: config.clone(),
                    has_entries: role != StoreRole::Empty,
                })))
            }
        }
    }
}

/// The state of the `streambook-member` thread.
struct Runner {
    dir: PathBuf,
    options: Options,
    config: Config,
    listener: PeerListener,
    startup: Arc<Startup>,
}

impl Runner {
    /// Starts the node, waits for `stopped`, and closes the node. Returns the outcome of closing.
    fn run(
        self,
        runtime: &Runtime,
        origin: Origin,
        mut stopped: oneshot::Receiver<()>,
    ) -> Result<()> {
        let Self { dir, options, config, listener, startup } = self;
        let started = runtime.block_on(async {
            let cluster = match origin {
                Origin::Member(cluster) => cluster,
                Origin::Newcomer(formation) => tokio::select! {
                    cluster = formation.run(&startup.waiting_for) => cluster?,
                    _ = &mut stopped => return Err(closed()),
                },
            };
            Node::start(&dir, options, config, cluster).await
        });
        let node = match started {
            Ok(node) => node,
            Err(error) => {
                startup.finish(Err(error));
                return Ok(());
            }
        };
        listener.attach(&node);
        startup.finish(Ok(Cluster::new(&node)));

        let _ = stopped.blocking_recv();
        // The store closes before Raft does, since its queued writes still need the cluster.
        let outcome = node.store.close();
        runtime.block_on(node.shut_down_raft());
        outcome
    }
}

impl Startup {
    fn finish(&self, outcome: Result<Cluster>) {
        *self.outcome.lock() = Some(outcome);
        self.finished.notify_all();
    }
}

/// The methods of [`Member`] that only Streambook's own crates may call.
pub trait MemberInternals {
    /// Returns the listener, to which a host can pass the connections that other members make to
    /// the host's own port.
    fn peer_listener(&self) -> PeerListener;
}

impl MemberInternals for Member {
    fn peer_listener(&self) -> PeerListener {
        self.listener.clone()
    }
}
