//! Members with a directory and a loopback port each, which outlive them.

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
    internal::{ConfigInternals, MemberInternals, PeerListener},
    *,
};
use tempfile::TempDir;

pub use crate::patience::{PATIENCE, eventually};

pub struct Rig {
    sites: Vec<Site>,
    pub options: Options,
    pub secret: &'static str,
    pub timeout: Duration,
    dir: TempDir,
}

struct Site {
    address: String,
    door: Arc<Mutex<Option<PeerListener>>>,
    member: Option<Member>,
}

impl Site {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let door = Arc::<Mutex<Option<PeerListener>>>::default();
        let weak = Arc::downgrade(&door);
        thread::spawn(move || {
            while let (Ok((stream, _)), Some(door)) = (listener.accept(), weak.upgrade()) {
                if let Some(door) = &*door.lock().unwrap() {
                    door.admit(stream);
                }
            }
        });
        Self { address, door, member: None }
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.door = Arc::default();
        drop(TcpStream::connect(&self.address));
    }
}

impl Rig {
    /// Room for the members 1 to 4, none of which runs yet.
    pub fn new() -> Self {
        let options =
            Options::default().with_memory_budget_bytes(16 << 20).with_upkeep_interval(None);
        let (sites, dir) = ((0..4).map(|_| Site::new()).collect(), tempfile::tempdir().unwrap());
        Self { sites, options, secret: "a secret for a test", timeout: Duration::from_mins(1), dir }
    }

    /// The members 1 to 3, all with a vote.
    pub fn of_three() -> Self {
        Self::new().formed()
    }

    pub fn formed(mut self) -> Self {
        (1..=3).for_each(|node| self.start(node));
        self.await_voters(&[1, 2, 3]);
        self
    }

    pub fn dir(&self, node: u64) -> PathBuf {
        self.dir.path().join(node.to_string())
    }

    pub fn peer(&self, node: u64) -> Peer {
        Peer::new(NodeId::new(node), &self.site(node).address).unwrap()
    }

    pub fn config(&self, node: u64, peers: impl IntoIterator<Item = Peer>) -> Config {
        let config = Config::new(NodeId::new(node), peers, Secret::new(self.secret).unwrap());
        config.unwrap().without_listener().with_raft_log_bytes(1 << 20).with_timeout(self.timeout)
    }

    pub fn start(&mut self, node: u64) {
        self.start_with(node, self.config(node, (1..=node.max(3)).map(|it| self.peer(it))));
    }

    pub fn start_with(&mut self, node: u64, config: Config) {
        let member = Member::start(self.dir(node), self.options.clone(), config).unwrap();
        *self.site(node).door.lock().unwrap() = Some(member.peer_listener());
        self.sites[node as usize - 1].member = Some(member);
    }

    pub fn stop(&mut self, node: u64) {
        self.sites[node as usize - 1].member.take().unwrap().close().unwrap();
    }

    pub fn wipe(&mut self, node: u64) {
        self.stop(node);
        std::fs::remove_dir_all(self.dir(node)).unwrap();
    }

    pub fn member(&self, node: u64) -> &Member {
        self.site(node).member.as_ref().unwrap()
    }

    pub fn cluster(&self, node: u64) -> Cluster {
        self.member(node).joined(PATIENCE).unwrap()
    }

    pub fn catalog(&self, node: u64) -> Catalog {
        self.cluster(node).store().catalog()
    }

    /// The leader of the members 1 to 3, then the other two.
    pub fn roles(&self) -> [u64; 3] {
        let leads = |node: &u64| self.cluster(*node).leader() == Some(NodeId::new(*node));
        let leader = eventually(|| (1..=3).find(leads).ok_or("no leader"));
        [leader, leader % 3 + 1, (leader + 1) % 3 + 1]
    }

    /// Waits until each of these sees exactly these, in reach and with a vote.
    pub fn await_voters(&self, nodes: &[u64]) {
        for &node in nodes {
            eventually(|| {
                let status = self.cluster(node).status().unwrap();
                let votes = |it: &MemberStatus| it.role != Role::Joining && it.problem.is_none();
                let is_whole =
                    status.members.iter().map(|it| it.node_id.get()).eq(nodes.iter().copied());
                (is_whole && status.has_quorum && status.members.iter().all(votes))
                    .then_some(())
                    .ok_or(status)
            });
        }
    }

    /// The first verification that could check every member.
    pub fn verified(&self, node: u64, anchors: &[Position]) -> ClusterVerification {
        eventually(|| {
            let report = self.cluster(node).verify(anchors).unwrap();
            let is_whole = report.members.iter().all(|it| it.verdict != Verdict::CouldNotCheck);
            if is_whole { Ok(report) } else { Err(report.findings) }
        })
    }

    #[track_caller]
    pub fn assert_agreement(&self, nodes: &[u64]) {
        self.await_voters(nodes);
        let report = self.verified(nodes[0], &[]);
        assert_eq!(report.verdict, Verdict::Ok, "{report:#?}");
        assert!(report.members.iter().map(|it| it.node_id.get()).eq(nodes.iter().copied()));
        assert!(
            report
                .members
                .iter()
                .all(|it| it.digests == report.digests && it.digests.len() == BuiltIn::ALL.len())
        );
    }

    fn site(&self, node: u64) -> &Site {
        &self.sites[node as usize - 1]
    }
}

/// Runs a write as a careful caller does, since a loaded machine may cause an election at any time.
#[track_caller]
pub fn surely<T>(write: impl Fn() -> Mutation<T>) -> Result<Committed<T>> {
    static KEYS: AtomicU64 = AtomicU64::new(0);
    let key = IdempotencyKey::new(format!("key-{}", KEYS.fetch_add(1, Relaxed))).unwrap();
    settled(|| write().idempotency_key(key.clone()).submit().wait())
}

/// Repeats a call until the cluster has had its say.
#[track_caller]
pub fn settled<T>(call: impl Fn() -> Result<T>) -> Result<T> {
    eventually(|| match call() {
        Err(
            passing @ (Error::Unavailable(_) | Error::OutcomeUnknown(_) | Error::Lagging { .. }),
        ) => Err(passing),
        outcome => Ok(outcome),
    })
}

pub fn id(name: impl ToString) -> StreamIdentifier {
    StreamIdentifier::new("md", name.to_string())
}

#[track_caller]
pub fn create(catalog: &Catalog, name: impl ToString) -> Committed<Arc<StreamMetadata>> {
    let id = id(name);
    surely(|| catalog.create_stream(&id)).unwrap()
}

#[track_caller]
pub fn code<T: Debug>(outcome: Result<T>) -> ErrorCode {
    outcome.unwrap_err().code()
}
