//! Runs a case once for each way of calling a store, and compares the answers.
//!
//! The test's process holds the store and serves it as an embedder would, so the faults of its
//! storage also hit the calls of the real binary.

use std::{
    cell::Cell, collections::VecDeque, fmt::Debug, os::unix::fs::symlink, sync::Arc, thread,
    time::Duration,
};

use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::Mutex;
use serde_json::Value;
use streambook::{
    Catalog, LogId, ManualClock, Options, Store, StreamIdentifier, TenantName, UnixMs,
    data::{
        Fault, FaultyLogStorage, LogKey, LogStorage, Offset, Pause, ReadRequest, RocksLogStorage,
    },
};
use streambook_server::{LocalSocket, Server, router};
use tokio::runtime::{self, Runtime};

use super::{
    cluster::{self, Role, ThreeMembers},
    library::Embedder,
    script::{Answer, Step, answer_of, normalize, parse_script},
};
use crate::{
    support::{Running, Sandbox},
    wait::{TIMEOUT, eventually},
};

/// The time on the clock of the store that the test holds. That clock stands still.
pub const NOW: UnixMs = UnixMs::new(1_700_000_000_000);

/// A way of calling a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Library,
    /// The binary with `--dir` opens the store itself, so the test must leave it closed.
    Dir,
    /// The binary with `--dir` finds the store open, and uses its local socket.
    Socket,
    /// The binary with `--url` uses HTTP.
    Url,
}

/// The ways in which the test's process keeps the store open, as a node does.
pub const WAYS_WITH_A_NODE: [Way; 3] = [Way::Library, Way::Socket, Way::Url];
pub const EVERY_WAY: [Way; 4] = [Way::Library, Way::Dir, Way::Socket, Way::Url];

/// The ways in which a case calls a cluster, and the member that it calls.
const CLUSTER_WAYS: [(Way, Role); 3] =
    [(Way::Library, Role::Follower), (Way::Url, Role::Follower), (Way::Library, Role::Leader)];

/// Runs a case on the built-in storage, and on external storage with and without provisioning.
pub fn on_each_storage(ways: &[Way], case: impl Fn(&mut Harness)) {
    if !cluster::is_selected() {
        on_built_in_storage(ways, &case);
    }
    // Only a node can give a store an external storage.
    let ways = Vec::from_iter(ways.iter().copied().filter(|&way| way != Way::Dir));
    for storage in [FaultyLogStorage::default, provisioning] {
        compare_on_external_storage(&ways, storage, |harness, _| case(harness));
    }
}

/// A cluster cannot use the built-in storage, so there the case gets a bucket.
pub fn on_built_in_storage(ways: &[Way], case: impl Fn(&mut Harness)) {
    if cluster::is_selected() {
        compare_on_external_storage(ways, FaultyLogStorage::default, |harness, _| case(harness));
    } else {
        compare_transcripts(ways, |way| Harness::new(way, None, None).transcript_of(&case));
    }
}

/// Runs a case in each of the [`WAYS_WITH_A_NODE`], each time on a new external storage.
///
/// The case gets the storage's faults and its record of calls. The logs themselves are in
/// [`Harness::external_storage`].
pub fn on_external_storage(
    storage: fn() -> FaultyLogStorage,
    case: impl Fn(&mut Harness, &FaultyLogStorage),
) {
    compare_on_external_storage(&WAYS_WITH_A_NODE, storage, case);
}

fn compare_on_external_storage(
    ways: &[Way],
    storage: fn() -> FaultyLogStorage,
    case: impl Fn(&mut Harness, &FaultyLogStorage),
) {
    // The first run is on a single node, and gives the transcript that the others must match.
    let mut runs = Vec::from_iter(ways.iter().map(|&way| (way, None)));
    if cluster::is_selected() {
        runs.truncate(1);
        let wanted = CLUSTER_WAYS.into_iter().filter(|(way, _)| ways.contains(way));
        runs.extend(wanted.map(|(way, role)| (way, Some(role))));
    }
    compare_transcripts(&runs, |(way, role)| {
        let storage = storage();
        let harness = Harness::new(way, Some(storage.clone()), role);
        harness.transcript_of(|harness| case(harness, &storage))
    });
}

/// Returns a storage whose logs need provisioning, so that a stream passes through every state.
pub fn provisioning() -> FaultyLogStorage {
    FaultyLogStorage::default().with_provisioning()
}

/// Checks that the whole of every answer is the same in all ways, beyond what its step expects.
fn compare_transcripts<W: Copy + Debug>(ways: &[W], transcript: impl Fn(W) -> Vec<String>) {
    let expected = transcript(ways[0]);
    assert!(!expected.is_empty());
    for &way in &ways[1..] {
        let actual = transcript(way);
        assert_eq!(actual.len(), expected.len(), "{way:?}");
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(actual, expected, "{way:?}");
        }
    }
}

pub fn orders() -> StreamIdentifier {
    StreamIdentifier::new("shop/eu", "orders")
}

/// Returns the logs of a stream that a step returned.
pub fn logs_of(stream: &Value) -> Vec<LogId> {
    serde_json::from_value(stream["layout"]["log_ids"].clone()).unwrap()
}

/// A store that a case can inspect, and one way of calling it.
pub struct Harness {
    pub way: Way,
    pub tenant: TenantName,
    node: Option<Node>,
    /// The other members that take the calls which a case pauses. See [`ThreeMembers::stores_to_pause`].
    nodes_to_pause: Vec<Node>,
    paused_calls: Cell<usize>,
    cluster: Option<ThreeMembers>,
    external: Option<FaultyLogStorage>,
    transcript: Mutex<Vec<String>>,
    pub sandbox: Sandbox,
}

/// The open store and its listeners.
struct Node {
    socket: Option<LocalSocket>,
    /// The URL of the server, and the runtime that it runs on.
    http: Option<(String, Runtime)>,
    store: Store,
}

impl Node {
    fn url(&self) -> Option<&str> {
        self.http.as_ref().map(|(url, _)| url.as_str())
    }
}

/// Leaves out upkeep, which would finish the work that a fault has left.
fn options() -> Options {
    Options::default().with_upkeep_interval(None).with_clock(ManualClock::new(NOW))
}

impl Harness {
    /// With a `role`, the store is that member of a new cluster.
    fn new(way: Way, external: Option<FaultyLogStorage>, role: Option<Role>) -> Self {
        let cluster = role.map(|it| ThreeMembers::form(it, options(), external.clone().unwrap()));
        let mut harness = Self {
            way,
            tenant: TenantName::default(),
            node: None,
            nodes_to_pause: Vec::new(),
            paused_calls: Cell::new(0),
            cluster,
            external,
            transcript: Mutex::default(),
            sandbox: Sandbox::empty(),
        };
        if let Some(cluster) = &harness.cluster {
            symlink(cluster.dir(), harness.sandbox.path("store")).unwrap();
            let stores = cluster.stores_to_pause().into_iter();
            harness.nodes_to_pause = stores.map(|store| harness.serve(store)).collect();
        }
        harness.open();
        harness
    }

    fn transcript_of(mut self, case: impl FnOnce(&mut Self)) -> Vec<String> {
        case(&mut self);
        if let Some(cluster) = &self.cluster {
            cluster::report_run(&cluster.bucket);
        }
        self.transcript.into_inner()
    }

    fn open_store(&self) -> Store {
        if let Some(cluster) = &self.cluster {
            return cluster.store();
        }
        let mut options = options().with_close_wait(Duration::from_millis(50));
        if let Some(storage) = &self.external {
            options = options.with_log_storage(Arc::new(storage.clone()));
        }
        Store::open_with(self.sandbox.path("store"), options).unwrap()
    }

    /// Starts only the listener of this way, so that the binary cannot use another.
    fn serve(&self, store: Store) -> Node {
        let mut node = Node { socket: None, http: None, store };
        if self.way == Way::Socket {
            node.socket = Some(LocalSocket::open(&node.store, self.sandbox.path("store")).unwrap());
        }
        if self.way == Way::Url {
            let server = Server::bind(([127, 0, 0, 1], 0).into(), Default::default()).unwrap();
            let mut runtime = runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
            let url = server.url();
            let routes = router(node.store.clone(), server.options());
            runtime.spawn(server.run(routes));
            node.http = Some((url, runtime));
        }
        node
    }

    fn open(&mut self) {
        self.node = Some(self.serve(self.open_store()));
        if self.way == Way::Dir {
            self.close();
        }
    }

    fn close(&mut self) {
        if let Some(node) = self.node.take() {
            eventually(|| node.store.close());
        }
    }

    /// Closes the store, runs `work`, and opens the store again.
    pub fn while_closed<T>(&mut self, work: impl FnOnce(&Self) -> T) -> T {
        self.close();
        self.cluster.iter_mut().for_each(ThreeMembers::stop_called);
        let result = work(self);
        self.cluster.iter_mut().for_each(ThreeMembers::start_called);
        self.open();
        result
    }

    pub fn store(&self) -> &Store {
        &self.node.as_ref().unwrap().store
    }

    pub fn catalog(&self) -> Catalog {
        self.store().tenant(&self.tenant).unwrap()
    }

    /// Returns the catalog for one call that the storage is going to hold.
    pub fn catalog_to_pause(&self) -> Catalog {
        self.next_node_to_pause().unwrap().store.tenant(&self.tenant).unwrap()
    }

    fn next_node_to_pause(&self) -> Option<&Node> {
        let earlier = self.paused_calls.replace(self.paused_calls.get() + 1);
        self.nodes_to_pause.get(earlier).or(self.nodes_to_pause.last()).or(self.node.as_ref())
    }

    /// Returns the storage that holds the logs, which in a cluster is the leader's.
    pub fn external_storage(&self) -> Arc<dyn LogStorage> {
        match &self.cluster {
            Some(cluster) => cluster.leaders_storage(),
            None => Arc::new(self.external.clone().unwrap()),
        }
    }

    pub fn key(&self, log: LogId) -> LogKey {
        LogKey::new(self.store().id(), log)
    }

    /// Counts the entries that the storage itself holds for these logs.
    pub fn stored_entries(&mut self, logs: &[LogId]) -> usize {
        self.while_closed(|harness| {
            let dir = harness.sandbox.path("store");
            let store = Store::open_read_only(&dir).unwrap().id();
            let storage: Arc<dyn LogStorage> = match &harness.external {
                Some(_) => harness.external_storage(),
                None => Arc::new(RocksLogStorage::open_read_only(dir.join("data")).unwrap()),
            };
            let everything = ReadRequest::new(Offset::ZERO).with_include_trimmed(true);
            let read = |&log| storage.read(LogKey::new(store, log), everything).wait().unwrap();
            logs.iter().map(read).map(|entries| entries.len()).sum()
        })
    }

    /// Adds the flags of this way to a command.
    pub fn command_line(&self, command: &str) -> String {
        self.command_line_for(self.node.as_ref(), command)
    }

    fn command_line_for(&self, node: Option<&Node>, command: &str) -> String {
        let url = node.and_then(Node::url);
        let place = url.map_or("--dir store".to_owned(), |url| format!("--url {url}"));
        let tenant = shlex::try_quote(self.tenant.as_str()).unwrap();
        format!("{place} --tenant {tenant} --show-secrets {command}")
    }

    /// Starts a thread that calls the library, or a `batch` that stays open.
    pub fn caller(&self) -> Caller<'_> {
        self.caller_of(self.node.as_ref())
    }

    fn caller_of(&self, node: Option<&Node>) -> Caller<'_> {
        let transport = if self.way == Way::Library {
            let (step_sender, steps) = unbounded();
            let (answer_sender, answers) = unbounded();
            let mut embedder = Embedder::new(node.unwrap().store.tenant(&self.tenant).unwrap());
            thread::spawn(move || {
                for step in steps {
                    if answer_sender.send(embedder.answer(&step)).is_err() {
                        break;
                    }
                }
            });
            Transport::Thread(step_sender, answers)
        } else {
            Transport::Process(self.sandbox.spawn(&self.command_line_for(node, "batch -")))
        };
        Caller { harness: self, transport, sent: VecDeque::new(), exit_status: 0 }
    }

    /// Runs a script in a new caller, and returns the last result.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.run_steps(parse_script(script))
    }

    #[track_caller]
    pub fn run_steps(&self, steps: Vec<Step>) -> Value {
        let mut caller = self.caller();
        caller.send_steps(steps);
        caller.finish()
    }

    /// Creates [`orders`] with one record in each log, and returns its logs.
    pub fn create_filled(&self, partitions: u32) -> Vec<LogId> {
        let mut caller = self.caller();
        let create = format!(r#"create_stream {{"id":@orders,"partitions":{partitions}}} -> ok"#);
        let logs = logs_of(&caller.run(&create));
        for _ in logs.iter() {
            caller.send(r#"append {"id":@orders,"payload":"kept"} -> ok"#);
        }
        caller.finish();
        logs
    }

    /// Starts a script, and returns once the storage is holding it at `fault`.
    pub fn start_and_pause(&self, fault: Fault, script: &str) -> Paused<'_> {
        let pause = self.external.as_ref().unwrap().pause(fault);
        let mut caller = self.caller_of(self.next_node_to_pause());
        caller.send(script);
        pause.reached(TIMEOUT).wait().unwrap();
        Paused { pause, caller }
    }

    /// Adds a fact to the transcript, which must be the same in all ways.
    pub fn record(&self, fact: String) {
        self.transcript.lock().push(fact);
    }
}

/// A caller whose step the storage is holding.
pub struct Paused<'a> {
    pub pause: Pause,
    pub caller: Caller<'a>,
}

impl Paused<'_> {
    #[track_caller]
    pub fn resume(self) -> Value {
        self.pause.resume();
        self.caller.finish()
    }
}

/// One client of the store, which runs its steps in order.
pub struct Caller<'a> {
    harness: &'a Harness,
    transport: Transport,
    /// The steps whose answers have not been read yet.
    sent: VecDeque<Step>,
    /// The exit status that a batch must have, given the answers so far.
    exit_status: i32,
}

enum Transport {
    Thread(Sender<Step>, Receiver<Answer>),
    Process(Running),
}

impl Caller<'_> {
    /// Sends a script without waiting for its answers.
    pub fn send(&mut self, script: &str) {
        self.send_steps(parse_script(script));
    }

    fn send_steps(&mut self, steps: Vec<Step>) {
        match &mut self.transport {
            Transport::Thread(sender, _) => {
                for step in &steps {
                    sender.send(step.clone()).unwrap();
                }
            }
            Transport::Process(batch) => {
                batch.send(&steps.iter().map(|it| format!("{}\n", it.call)).collect::<String>());
            }
        }
        self.sent.extend(steps);
    }

    /// Returns the next answer without checking or recording it, for a step that is in a race.
    pub fn next_unchecked(&mut self) -> Answer {
        self.sent.pop_front();
        self.receive()
    }

    fn receive(&mut self) -> Answer {
        let answer = match &self.transport {
            Transport::Thread(_, answers) => answers.recv_timeout(TIMEOUT).unwrap(),
            Transport::Process(batch) => answer_of(&batch.next_line()),
        };
        if let Err(code) = &answer {
            let is_fault = ["closed", "damaged", "io"].contains(&code.as_str());
            self.exit_status = self.exit_status.max(if is_fault { 3 } else { 1 });
        }
        answer
    }

    /// Runs a script and returns the last result. The caller stays open.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        self.send(script);
        self.check()
    }

    #[track_caller]
    fn check(&mut self) -> Value {
        let way = (self.harness.way, self.harness.cluster.as_ref().map(|it| it.role));
        let mut previous = None;
        while let Some(Step { call, expected }) = self.sent.pop_front() {
            let answer = self.receive().map(normalize);
            assert!(
                expected.is_met_by(&answer, previous.as_ref()),
                "{way:?}: {call} gave {answer:?}, not {expected:?}"
            );
            self.harness.record(format!("{call} -> {answer:?}"));
            previous = Some(answer);
        }
        previous.and_then(Result::ok).unwrap_or_default()
    }

    /// Checks the outstanding answers, closes the caller, and returns the last result.
    #[track_caller]
    pub fn finish(mut self) -> Value {
        let last = self.check();
        if let Transport::Process(batch) = self.transport {
            assert_eq!(batch.finish(), Some(self.exit_status), "{:?}", self.harness.way);
        }
        last
    }
}
