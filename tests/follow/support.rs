//! Stores, workloads, an applier and child processes for the tests to share.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    fs,
    io::{BufRead, BufReader, Read},
    ops::Range,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{self, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use streambook::*;
use streambook_log::{Access, Directory, Record, SourceLog};
use streambook_model::internal::EntryInternals;

pub use crate::wait::{TIMEOUT, wait_until};

pub const MINUTE: Duration = Duration::from_mins(1);
pub const START: UnixMs = UnixMs::new(1_800_000_000_000);

pub fn options() -> Options {
    Options::default().with_upkeep_interval(None).with_memory_budget_bytes(32 << 20)
}

pub fn temporary(options: Options) -> (Store, Catalog) {
    let store = Store::temporary_with(options).unwrap();
    (store.clone(), store.catalog())
}

pub fn open(dir: impl AsRef<Path>, options: Options) -> (Store, Catalog) {
    let store = Store::open_with(dir, options.with_lock_wait(TIMEOUT)).unwrap();
    (store.clone(), store.catalog())
}

pub fn id(text: &str) -> StreamIdentifier {
    text.parse().unwrap()
}

pub fn at(index: u64) -> LogIndex {
    LogIndex::new(index)
}

pub fn head(store: &Store) -> LogIndex {
    store.head().unwrap().index
}

pub fn create(catalog: &Catalog, stream: &str) -> LogIndex {
    catalog.create_stream(id(stream)).submit().wait().unwrap().index
}

/// Creates the streams `NAMESPACE/sN`, each in an entry of its own.
pub fn fill(catalog: &Catalog, namespace: &str, numbers: Range<u64>) {
    let submit = |n| catalog.create_stream(id(&format!("{namespace}/s{n}"))).submit();
    let pending: Vec<_> = numbers.map(submit).collect();
    for pending in pending {
        pending.wait().unwrap();
    }
}

/// Creates these streams in one entry.
pub fn create_together(catalog: &Catalog, streams: &[&str]) {
    let steps = streams.iter().map(|it| catalog.create_stream(id(it)).into_step().unwrap());
    catalog.atomically(steps).run().unwrap();
}

/// Returns everything that a watch delivers up to the head.
pub fn drain(watch: Result<Watch>) -> Vec<Envelope> {
    let deliveries = watch.unwrap().until_head().unwrap();
    deliveries.flat_map(|it| it.unwrap().envelopes().to_vec()).collect()
}

pub fn indexes(envelopes: &[Envelope]) -> Vec<u64> {
    envelopes.iter().map(|it| it.index.get()).collect()
}

#[track_caller]
pub fn code<T: Debug>(outcome: Result<T>) -> ErrorCode {
    outcome.unwrap_err().code()
}

/// Runs its closure even if the test fails, so that scoped threads end and the failure shows.
pub struct Finally<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

pub fn copy_dir(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let from = entry.path();
        let to = to.join(entry.file_name());
        if from.is_dir() {
            copy_dir(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}

/// Runs `work` on the log of a closed store.
pub fn with_log<T>(dir: &Path, work: impl FnOnce(&SourceLog) -> T) -> T {
    let directory = Directory::open(dir, Access::ReadWrite, TIMEOUT).unwrap();
    work(&SourceLog::open(&directory, &Default::default()).unwrap())
}

/// Appends an event that no command decided on to the log of a closed store.
pub fn append_directly(dir: &Path, now: UnixMs, event: Event) {
    with_log(dir, |log| {
        let entry = Entry::new(log.head().index.next(), now, vec![event]);
        log.append(log.head(), &[Record::chained(log.head(), entry.encode())]).unwrap();
    });
}

pub fn projection_status(store: &Store, name: &str) -> ProjectionStatus {
    let all = store.status_with_digests().unwrap().projections;
    all.into_iter().find(|it| it.name.as_str() == name).unwrap()
}

/// Returns the status of the tenant's only consumer.
pub fn consumer_status(catalog: &Catalog) -> ConsumerStatus {
    let [only] = catalog.consumer_status().unwrap().try_into().unwrap();
    only
}

pub fn mirror() -> ConsumerId {
    "mirror".parse().unwrap()
}

/// Returns a runner for the consumer `mirror` of streams. It stops at the head, and does not pause
/// between attempts.
pub fn runner(catalog: &Catalog) -> ConsumerRunner {
    catalog.consumer(&mirror(), Family::Streams).with_follow(false).with_backoff(Duration::ZERO)
}

/// Runs a consumer, and returns the indexes that it was given.
pub fn consume(runner: &ConsumerRunner) -> Vec<u64> {
    let mut seen = Vec::new();
    let outcome = runner.run(|batch| {
        seen.extend(indexes(batch.envelopes()));
        Ok(())
    });
    outcome.unwrap();
    seen
}

pub fn digests(store: &Store) -> BTreeMap<ProjectionName, Digest> {
    store.run_until_idle().unwrap();
    let projections = store.status_with_digests().unwrap().projections;
    projections.into_iter().map(|it| (it.name, it.digest.unwrap())).collect()
}

/// Deletes a closed store's derived state, and returns the digests of a replay.
pub fn replayed_digests(dir: &Path, options: Options) -> BTreeMap<ProjectionName, Digest> {
    fs::remove_dir_all(dir.join("derived")).unwrap();
    digests(&open(dir, options).0)
}

/// Counts the streams created in each namespace, so an entry applied twice or never shows.
///
/// After counting a stream, it fails if the name is `bad`, panics if it is `boom`, and waits for
/// the gate if it is `slow`.
#[derive(Clone)]
pub struct Counts {
    pub name: &'static str,
    /// The version, which is also the amount that each stream adds to the count.
    pub version: u32,
    pub gate: Arc<Mutex<()>>,
    /// Whether it has come to a stream called `slow`.
    pub is_at_gate: Arc<AtomicBool>,
}

impl Counts {
    pub fn new() -> Self {
        Self { name: "counts", version: 1, gate: Arc::default(), is_at_gate: Arc::default() }
    }

    pub fn options(&self) -> Options {
        options().with_projection(self.clone())
    }

    pub fn key(namespace: &str) -> Key {
        Key::new(b'n').text(namespace)
    }

    pub fn follower() -> Follower {
        Follower::Projection("counts".parse().unwrap())
    }

    /// Returns the count of namespace `a` as of the head.
    pub fn of_a(store: &Store) -> Result<Option<u64>> {
        store.projection("counts")?.at_least(head(store), TIMEOUT).get(&Self::key("a"))
    }
}

impl Applier for Counts {
    fn name(&self) -> &str {
        self.name
    }

    fn version(&self) -> u32 {
        self.version
    }

    fn apply(&self, entry: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        for event in &entry.events {
            let Event::StreamCreated { stream } = event else { continue };
            let key = Self::key(&stream.identifier.namespace);
            let count: u64 = rows.get(&key)?.unwrap_or(0);
            rows.put(key, &(count + u64::from(self.version)))?;
            match stream.identifier.name.as_str() {
                "bad" => return Err("cannot count this".into()),
                "boom" => panic!("cannot count this"),
                "slow" => {
                    self.is_at_gate.store(true, SeqCst);
                    drop(self.gate.lock());
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The calling test, run again in a child process that the parent kills.
pub struct ChildProcess(process::Child);

impl ChildProcess {
    pub fn spawn(dir: &Path, task: &str) -> Self {
        let child = process::Command::new(std::env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
            .env("VICTIM_DIR", dir)
            .env("VICTIM_TASK", task)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn();
        Self(child.unwrap())
    }

    /// Returns the directory and the task, if this process is such a child. It then exits when its
    /// parent does.
    pub fn role() -> Option<(PathBuf, String)> {
        let role = (std::env::var_os("VICTIM_DIR")?.into(), std::env::var("VICTIM_TASK").ok()?);
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            process::exit(1);
        }));
        thread::spawn(|| {
            let _ = std::io::stdin().read(&mut [0]);
            process::exit(1);
        });
        Some(role)
    }

    #[expect(clippy::print_stdout, reason = "the parent reads it")]
    pub fn say_ready() {
        println!("ready");
    }

    /// Tells the parent that this process is ready, and blocks until the parent kills it.
    pub fn wait_to_be_killed() -> ! {
        Self::say_ready();
        loop {
            thread::park();
        }
    }

    pub fn wait_until_ready(&mut self) {
        let mut lines = BufReader::new(self.0.stdout.as_mut().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("ready")), "the child ended early");
    }

    pub fn kill(mut self) {
        self.0.kill().unwrap();
        assert_eq!(self.0.wait().unwrap().signal(), Some(9), "the child ended by itself");
    }
}
