//! A cluster for tests. Each member has a directory and a loopback port, which outlive its
//! restarts.

use std::{
    fmt::Debug,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use streambook::{audit::Verdict, *};
use streambook_raft::{
    internal::{MemberInternals, PeerListener},
    *,
};
use tempfile::TempDir;

pub use crate::wait::{TIMEOUT, eventually};

pub struct TestCluster {
    hosts: Vec<Host>,
    pub options: Options,
    pub secret: &'static str,
    pub timeout: Duration,
    dir: TempDir,
}

/// The port of one member. It stays bound while the member is stopped, so that nothing else takes
/// it.
struct Host {
    address: String,
    listener: Arc<Mutex<Option<PeerListener>>>,
    member: Option<Member>,
}

impl Host {
    fn new() -> Self {
        let socket = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = socket.local_addr().unwrap().to_string();
        let listener = Arc::<Mutex<Option<PeerListener>>>::default();
        let weak = Arc::downgrade(&listener);
        thread::spawn(move || {
            while let (Ok((stream, _)), Some(listener)) = (socket.accept(), weak.upgrade()) {
                if let Some(listener) = &*listener.lock().unwrap() {
                    listener.admit(stream);
                }
            }
        });
        Self { address, listener, member: None }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // The connection wakes the accepting thread, which ends once it finds the listener gone.
        self.listener = Arc::default();
        drop(TcpStream::connect(&self.address));
    }
}

impl TestCluster {
    /// Prepares the members 1 to 4, and starts none of them.
    pub fn new() -> Self {
        let options =
            Options::default().with_memory_budget_bytes(16 << 20).with_upkeep_interval(None);
        let hosts = (0..4).map(|_| Host::new()).collect();
        let dir = tempfile::tempdir().unwrap();
        Self { hosts, options, secret: "a secret for a test", timeout: Duration::from_mins(1), dir }
    }

    /// Starts the members 1 to 3, and waits until all have a vote.
    pub fn of_three() -> Self {
        Self::new().formed()
    }

    pub fn formed(mut self) -> Self {
        for node in 1..=3 {
            self.start(node);
        }
        self.await_voters(&[1, 2, 3]);
        self
    }

    pub fn dir(&self, node: u64) -> PathBuf {
        self.dir.path().join(node.to_string())
    }

    pub fn peer(&self, node: u64) -> Peer {
        Peer::new(NodeId::new(node), &self.host(node).address).unwrap()
    }

    pub fn config(&self, node: u64, peers: impl IntoIterator<Item = Peer>) -> Config {
        let config = Config::new(NodeId::new(node), peers, Secret::new(self.secret).unwrap());
        config.unwrap().with_listens(false).with_raft_log_bytes(1 << 20).with_timeout(self.timeout)
    }

    pub fn start(&mut self, node: u64) {
        self.start_with(node, self.config(node, (1..=node.max(3)).map(|it| self.peer(it))));
    }

    pub fn start_with(&mut self, node: u64, config: Config) {
        let member = Member::start(self.dir(node), self.options.clone(), config).unwrap();
        *self.host(node).listener.lock().unwrap() = Some(member.peer_listener());
        self.hosts[node as usize - 1].member = Some(member);
    }

    pub fn stop(&mut self, node: u64) {
        self.hosts[node as usize - 1].member.take().unwrap().close().unwrap();
    }

    pub fn wipe(&mut self, node: u64) {
        self.stop(node);
        std::fs::remove_dir_all(self.dir(node)).unwrap();
    }

    pub fn member(&self, node: u64) -> &Member {
        self.host(node).member.as_ref().unwrap()
    }

    pub fn cluster(&self, node: u64) -> Cluster {
        self.member(node).joined(TIMEOUT).unwrap()
    }

    pub fn catalog(&self, node: u64) -> Catalog {
        self.cluster(node).store().catalog()
    }

    /// Returns the leader among the members 1 to 3, and then the other two.
    pub fn roles(&self) -> [u64; 3] {
        let leads = |node: &u64| self.cluster(*node).leader() == Some(NodeId::new(*node));
        let leader = eventually(|| (1..=3).find(leads).ok_or("no leader"));
        [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    /// Waits until each of these members sees exactly these members, all reachable and with a vote.
    pub fn await_voters(&self, ids: &[u64]) {
        for &node in ids {
            eventually(|| {
                let status = self.cluster(node).status().unwrap();
                let votes = |it: &MemberStatus| it.role != Role::Joining && it.problem.is_none();
                let is_complete =
                    status.members.iter().map(|it| it.node_id.get()).eq(ids.iter().copied());
                if is_complete && status.has_quorum && status.members.iter().all(votes) {
                    Ok(())
                } else {
                    Err(status)
                }
            });
        }
    }

    /// Repeats a verification until it could check every member.
    pub fn verified(&self, node: u64, anchors: &[Position]) -> ClusterVerification {
        eventually(|| {
            let report = self.cluster(node).verify(anchors).unwrap();
            let is_complete = report.members.iter().all(|it| it.verdict != Verdict::CouldNotCheck);
            if is_complete { Ok(report) } else { Err(report.findings) }
        })
    }

    #[track_caller]
    pub fn assert_agreement(&self, ids: &[u64]) {
        self.await_voters(ids);
        let report = self.verified(ids[0], &[]);
        assert_eq!(report.verdict, Verdict::Ok, "{report:#?}");
        assert!(report.members.iter().map(|it| it.node_id.get()).eq(ids.iter().copied()));
        assert!(
            report
                .members
                .iter()
                .all(|it| it.digests == report.digests && it.digests.len() == BuiltIn::ALL.len())
        );
    }

    fn host(&self, node: u64) -> &Host {
        &self.hosts[node as usize - 1]
    }
}

/// Retries a write under one idempotency key, since a loaded machine may cause an election at any
/// time.
#[track_caller]
pub fn write_with_retries<T>(write: impl Fn() -> Mutation<T>) -> Result<Committed<T>> {
    static KEYS: AtomicU64 = AtomicU64::new(0);
    let key = IdempotencyKey::new(format!("key-{}", KEYS.fetch_add(1, Relaxed))).unwrap();
    with_retries(|| write().idempotency_key(key.clone()).submit().wait())
}

/// Repeats a call until it succeeds, or fails for a reason that is not transient.
#[track_caller]
pub fn with_retries<T>(call: impl Fn() -> Result<T>) -> Result<T> {
    eventually(|| match call() {
        Err(
            transient @ (Error::Unavailable(_) | Error::OutcomeUnknown(_) | Error::Lagging { .. }),
        ) => Err(transient),
        outcome => Ok(outcome),
    })
}

pub fn id(name: impl ToString) -> StreamIdentifier {
    StreamIdentifier::new("md", name.to_string())
}

#[track_caller]
pub fn create(catalog: &Catalog, name: impl ToString) -> Committed<Arc<StreamMetadata>> {
    let id = id(name);
    write_with_retries(|| catalog.create_stream(&id)).unwrap()
}

#[track_caller]
pub fn code<T: Debug>(outcome: Result<T>) -> ErrorCode {
    outcome.unwrap_err().code()
}
