//! A store that a test can reach into, and one way of calling it.
//!
//! The test's process holds the store and serves it as an embedder would, so the faults of its
//! storage strike the calls of the real binary too.

use std::{
    collections::VecDeque,
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use streambook::{
    Catalog, LogId, Options, Store, StreamIdentifier, TenantName,
    data::{
        Fault, FaultyLogStorage, LogKey, LogStorage, Offset, Pause, ReadRequest, RocksLogStorage,
    },
};
use streambook_server::{LocalSocket, Server, router};
use tokio::runtime::{self, Runtime};

use super::{
    library::Embedder,
    script::{Answer, Step, answer_of, steps, timeless},
};
use crate::{
    support::{Running, Sandbox},
    wait::{TIMEOUT, eventually},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Library,
    /// The binary with `--dir` opens the store itself, so the test must leave it closed.
    Dir,
    /// The binary with `--dir` finds the socket.
    Socket,
    Url,
}

pub const BESIDE_A_NODE: [Way; 3] = [Way::Library, Way::Socket, Way::Url];
pub const EVERY_WAY: [Way; 4] = [Way::Library, Way::Dir, Way::Socket, Way::Url];

/// Runs a case on the built-in storage, in each of these ways.
pub fn each_way(ways: &[Way], case: impl Fn(&mut Stage)) {
    compare(ways, |way| Stage::new(way, None).after(&case));
}

/// Runs a case on a new external storage in each way. Only a node has such a storage.
pub fn each_way_on(
    storage: fn() -> FaultyLogStorage,
    case: impl Fn(&mut Stage, &FaultyLogStorage),
) {
    compare(&BESIDE_A_NODE, |way| {
        let storage = storage();
        Stage::new(way, Some(storage.clone())).after(|stage| case(stage, &storage))
    });
}

/// Storage on which a stream shows every middle state.
pub fn provisioning() -> FaultyLogStorage {
    FaultyLogStorage::default().with_provisioning()
}

/// Beyond what each step expects, the whole of every answer must be the same in all ways.
fn compare(ways: &[Way], transcript: impl Fn(Way) -> Vec<String>) {
    let expected = transcript(ways[0]);
    assert!(!expected.is_empty());
    for &way in &ways[1..] {
        let actual = transcript(way);
        assert_eq!(actual.len(), expected.len(), "{way:?}");
        actual.iter().zip(&expected).for_each(|(a, b)| assert_eq!(a, b, "{way:?}"));
    }
}

pub fn orders() -> StreamIdentifier {
    StreamIdentifier::new("shop/eu", "orders")
}

/// The logs of the stream that a step gave.
pub fn logs_of(stream: &Value) -> Vec<LogId> {
    serde_json::from_value(stream["layout"]["log_ids"].clone()).unwrap()
}

pub struct Stage {
    pub way: Way,
    pub tenant: TenantName,
    node: Option<Node>,
    external: Option<FaultyLogStorage>,
    transcript: Mutex<Vec<String>>,
    pub sandbox: Sandbox,
}

struct Node {
    _socket: Option<LocalSocket>,
    port: Option<(String, Runtime)>,
    store: Store,
}

impl Stage {
    fn new(way: Way, external: Option<FaultyLogStorage>) -> Self {
        let (sandbox, tenant) = (Sandbox::empty(), TenantName::default());
        let mut stage =
            Self { way, tenant, node: None, external, transcript: Mutex::default(), sandbox };
        stage.open();
        stage
    }

    fn after(mut self, case: impl FnOnce(&mut Self)) -> Vec<String> {
        case(&mut self);
        self.transcript.into_inner()
    }

    /// Nothing runs in the background, which would finish what a fault has left.
    fn open_store(&self) -> Store {
        let options = Options::default().with_upkeep_interval(None);
        let mut options = options.with_close_wait(Duration::from_millis(50));
        if let Some(storage) = &self.external {
            options = options.with_log_storage(Arc::new(storage.clone()));
        }
        Store::open_with(self.sandbox.path("store"), options).unwrap()
    }

    /// Only the door of this way is open, so the binary cannot take another.
    fn open(&mut self) {
        let (store, dir) = (self.open_store(), self.sandbox.path("store"));
        let _socket = (self.way == Way::Socket).then(|| LocalSocket::open(&store, dir).unwrap());
        let port = (self.way == Way::Url).then(|| {
            let server = Server::bind(([127, 0, 0, 1], 0).into(), Default::default()).unwrap();
            let mut runtime = runtime::Builder::new_multi_thread();
            let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
            let (url, routes) = (server.url(), router(store.clone(), server.options()));
            runtime.spawn(server.run(routes));
            (url, runtime)
        });
        self.node = Some(Node { _socket, port, store });
        if self.way == Way::Dir {
            self.close();
        }
    }

    fn close(&mut self) {
        if let Some(node) = self.node.take() {
            eventually(|| node.store.close());
        }
    }

    /// Does something with the store's files, and opens it again.
    pub fn while_closed<T>(&mut self, work: impl FnOnce(&Self) -> T) -> T {
        self.close();
        let result = work(self);
        self.open();
        result
    }

    pub fn store(&self) -> &Store {
        &self.node.as_ref().unwrap().store
    }

    pub fn catalog(&self) -> Catalog {
        self.store().tenant(&self.tenant).unwrap()
    }

    pub fn key(&self, log: LogId) -> LogKey {
        LogKey::new(self.store().id(), log)
    }

    /// How many entries the storage itself holds for these logs.
    pub fn stored_entries(&mut self, logs: &[LogId]) -> usize {
        self.while_closed(|stage| {
            let dir = stage.sandbox.path("store");
            let store = Store::open_read_only(&dir).unwrap().id();
            let storage: Box<dyn LogStorage> = match &stage.external {
                Some(storage) => Box::new(storage.clone()),
                None => Box::new(RocksLogStorage::open_read_only(dir.join("data")).unwrap()),
            };
            let everything = ReadRequest::new(Offset::ZERO).with_include_trimmed(true);
            let read = |&log| storage.read(LogKey::new(store, log), everything).wait().unwrap();
            logs.iter().map(read).map(|entries| entries.len()).sum()
        })
    }

    /// A command line, with the flags of this way.
    pub fn line(&self, command: &str) -> String {
        let url = self.node.as_ref().and_then(|node| node.port.as_ref());
        let place = url.map_or("--dir store".to_owned(), |(url, _)| format!("--url {url}"));
        let tenant = shlex::try_quote(self.tenant.as_str()).unwrap();
        format!("{place} --tenant {tenant} --show-secrets {command}")
    }

    /// A thread that calls the library, or a `batch` that stays open.
    pub fn caller(&self) -> Caller<'_> {
        let end = if self.way == Way::Library {
            let ((steps, asked), (answered, answers)) = (mpsc::channel(), mpsc::channel());
            let mut embedder = Embedder::new(self.catalog());
            thread::spawn(move || {
                asked.iter().try_for_each(|it| answered.send(embedder.answer(&it)))
            });
            End::Thread(steps, answers)
        } else {
            End::Process(self.sandbox.spawn(&self.line("batch -")))
        };
        Caller { stage: self, end, sent: VecDeque::new(), exit: 0 }
    }

    /// Has a new caller run a script, and gives the last result.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.run_steps(steps(script))
    }

    #[track_caller]
    pub fn run_steps(&self, steps: Vec<Step>) -> Value {
        let mut caller = self.caller();
        caller.send_steps(steps);
        caller.finish()
    }

    /// Creates [`orders`] with one record in each log, and gives its logs.
    pub fn create_filled(&self, partitions: u32) -> Vec<LogId> {
        let mut caller = self.caller();
        let create = format!(r#"create_stream {{"id":@orders,"partitions":{partitions}}} -> ok"#);
        let logs = logs_of(&caller.run(&create));
        logs.iter().for_each(|_| caller.send(r#"append {"id":@orders,"payload":"kept"} -> ok"#));
        caller.finish();
        logs
    }

    /// Starts a script, and returns once the storage is holding it at `fault`.
    pub fn hold(&self, fault: Fault, script: &str) -> Held<'_> {
        let (pause, mut caller) = (self.external.as_ref().unwrap().pause(fault), self.caller());
        caller.send(script);
        pause.reached(TIMEOUT).wait().unwrap();
        Held { pause, caller }
    }

    /// Adds to what must be the same in all ways.
    pub fn note(&self, fact: String) {
        self.transcript.lock().push(fact);
    }
}

pub struct Held<'a> {
    pub pause: Pause,
    pub caller: Caller<'a>,
}

impl Held<'_> {
    #[track_caller]
    pub fn resume(self) -> Value {
        self.pause.resume();
        self.caller.finish()
    }
}

pub struct Caller<'a> {
    stage: &'a Stage,
    end: End,
    sent: VecDeque<Step>,
    /// The exit status that the answers so far call for.
    exit: i32,
}

enum End {
    Thread(mpsc::Sender<Value>, mpsc::Receiver<Answer>),
    Process(Running),
}

impl Caller<'_> {
    /// Sends a script without waiting for its answers.
    pub fn send(&mut self, script: &str) {
        self.send_steps(steps(script));
    }

    fn send_steps(&mut self, steps: Vec<Step>) {
        let calls = steps.iter().map(|(call, _)| call);
        match &mut self.end {
            End::Thread(asked, _) => calls.for_each(|call| asked.send(call.clone()).unwrap()),
            End::Process(batch) => {
                batch.send(&calls.map(|it| format!("{it}\n")).collect::<String>())
            }
        }
        self.sent.extend(steps);
    }

    /// The next answer of a race, which is neither checked nor compared.
    pub fn unchecked(&mut self) -> Answer {
        self.sent.pop_front();
        self.receive()
    }

    fn receive(&mut self) -> Answer {
        let answer = match &self.end {
            End::Thread(_, answers) => answers.recv_timeout(TIMEOUT).unwrap(),
            End::Process(batch) => answer_of(&batch.next_line()),
        };
        if let Err(code) = &answer {
            let is_fault = ["closed", "damaged", "io"].contains(&code.as_str());
            self.exit = self.exit.max(if is_fault { 3 } else { 1 });
        }
        answer
    }

    /// Runs a script, and stays open.
    #[track_caller]
    pub fn run(&mut self, script: &str) -> Value {
        self.send(script);
        self.check()
    }

    #[track_caller]
    fn check(&mut self) -> Value {
        let (mut last, way) = (Value::Null, self.stage.way);
        while let Some((call, expected)) = self.sent.pop_front() {
            let answer = self.receive().map(timeless);
            assert!(
                expected.is_met_by(&answer),
                "{way:?}: {call} gave {answer:?}, not {expected:?}"
            );
            self.stage.note(format!("{call} -> {answer:?}"));
            last = answer.unwrap_or_default();
        }
        last
    }

    /// Checks the answers that are due, and leaves. It gives the last result.
    #[track_caller]
    pub fn finish(mut self) -> Value {
        let last = self.check();
        if let End::Process(batch) = self.end {
            assert_eq!(batch.finish(), Some(self.exit), "{:?}", self.stage.way);
        }
        last
    }
}
