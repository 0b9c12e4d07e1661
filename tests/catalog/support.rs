//! A store that can be reopened, on any kind of storage, with nothing running in the background.

use std::{
    fmt::Debug,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use streambook::{data::*, *};
use tempfile::TempDir;

pub use crate::wait::{TIMEOUT, eventually, wait_until};

pub type Outcome<T = ()> = Result<T, BoxError>;

pub const NAMESPACE: &str = "acme/prod";
pub const START: UnixMs = UnixMs::new(1_700_000_000_000);

pub struct Rig {
    catalog: Catalog,
    pub clock: ManualClock,
    pub options: Options,
    external: Option<FaultyLogStorage>,
    dir: TempDir,
}

impl Rig {
    pub fn built_in() -> Result<Self> {
        Self::with(None, |options| options)
    }

    /// Opens a store on external storage that provisions its logs, so that a stream passes through
    /// every state.
    pub fn staged() -> Result<(Self, FaultyLogStorage)> {
        let storage = FaultyLogStorage::default().with_provisioning();
        Ok((Self::with(Some(storage.clone()), |options| options)?, storage))
    }

    pub fn with(
        external: Option<FaultyLogStorage>,
        configure: impl FnOnce(Options) -> Options,
    ) -> Result<Self> {
        let clock = ManualClock::new(START);
        let dir = TempDir::new().unwrap();
        let mut options = Options::default().with_upkeep_interval(None).with_clock(clock.clone());
        if let Some(storage) = &external {
            options = options.with_log_storage(Arc::new(storage.clone()));
        }
        let options = configure(options);
        let catalog = Store::open_with(dir.path(), options.clone())?.catalog();
        Ok(Self { catalog, clock, options, external, dir })
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn reopen(&mut self) -> Result<()> {
        self.reopen_with(self.options.clone())
    }

    pub fn reopen_with(&mut self, options: Options) -> Result<()> {
        self.store().close()?;
        self.catalog = Store::open_with(self.path(), options)?.catalog();
        Ok(())
    }

    pub fn head(&self) -> u64 {
        self.store().head().unwrap().index.get()
    }

    /// Creates [`clicks`], and returns its logs.
    pub fn create(&self, partitions: u32) -> Result<Vec<LogId>> {
        Ok(self.create_stream(new_clicks(partitions)).run()?.layout.log_ids.clone())
    }

    /// Creates [`clicks`] with one record in each log.
    pub fn create_filled(&self, partitions: u32) -> Result<Vec<LogId>> {
        let logs = self.create(partitions)?;
        for &log in &logs {
            self.open_log(&clicks(), log).wait()?.append(1, "record").wait()?;
        }
        Ok(logs)
    }

    pub fn entries(&self) -> Result<Vec<(String, LifecycleState)>> {
        let entries = self.list_stream_entries(NAMESPACE)?;
        entries.map(|entry| entry.map(|it| (it.identifier.name, it.state))).collect()
    }

    /// Counts the entries that the storage itself holds for these logs. It restarts the store.
    pub fn stored_entries(&mut self, logs: &[LogId]) -> Result<usize> {
        self.store().close()?;
        let storage: Box<dyn LogStorage> = match &self.external {
            Some(storage) => Box::new(storage.clone()),
            None => Box::new(RocksLogStorage::open_read_only(self.path().join("data"))?),
        };
        let everything = ReadRequest::new(Offset::ZERO).with_include_trimmed(true);
        let count = |&log| Ok(storage.read(self.key(log), everything).wait()?.len());
        let total = logs.iter().map(count).sum();
        drop(storage);
        self.reopen().and(total)
    }

    pub fn key(&self, log: LogId) -> LogKey {
        LogKey::new(self.store().id(), log)
    }

    /// Returns the code that a write is refused with, and checks that it logged nothing.
    #[track_caller]
    pub fn refusal<T: Debug>(&self, mutation: Mutation<T>) -> ErrorCode {
        let before = self.head();
        let code = code(mutation.run());
        assert_eq!(self.head(), before, "a write was refused with {code}, yet logged");
        code
    }
}

impl Deref for Rig {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

/// A clock that stalls the sequencer for as long as a test holds its lock.
#[derive(Clone, Debug, Default)]
pub struct BlockingClock(pub Arc<Mutex<()>>);

impl Clock for BlockingClock {
    fn now(&self) -> UnixMs {
        drop(self.0.lock());
        START
    }
}

/// Runs a test on the built-in storage, and on external storage with and without provisioning.
pub fn on_each_storage(test: impl Fn(&mut Rig) -> Outcome) -> Outcome {
    on_each_storage_with(|options| options, test)
}

pub fn on_each_storage_with(
    configure: impl Fn(Options) -> Options,
    test: impl Fn(&mut Rig) -> Outcome,
) -> Outcome {
    let external = FaultyLogStorage::default;
    for storage in [None, Some(external()), Some(external().with_provisioning())] {
        println!("on {:?}", storage.as_ref().map(LogStorage::capabilities));
        test(&mut Rig::with(storage, &configure)?)?;
    }
    Ok(())
}

pub fn id(name: &str) -> StreamIdentifier {
    StreamIdentifier::new(NAMESPACE, name)
}

pub fn clicks() -> StreamIdentifier {
    id("clicks")
}

pub fn new_clicks(partitions: u32) -> NewStream {
    NewStream::new(clicks()).with_partitions(partitions)
}

pub fn lake() -> TableCatalog {
    TableCatalog::new("lake", TableCatalogType::Iceberg)
}

pub fn to_lake() -> Policy {
    Policy::for_catalog("lake")
}

#[track_caller]
pub fn code<T: Debug>(result: Result<T>) -> ErrorCode {
    result.unwrap_err().code()
}

/// Submits a write, and returns once the storage is holding it at `fault`.
pub fn submit_and_pause<T>(
    storage: &FaultyLogStorage,
    fault: Fault,
    mutation: Mutation<T>,
) -> Result<(Pause, Pending<T>)> {
    let pause = storage.pause(fault);
    let pending = mutation.submit();
    pause.reached(TIMEOUT).wait()?;
    Ok((pause, pending))
}

/// Runs a write that the storage fails at `fault`.
#[track_caller]
pub fn interrupt<T: Debug>(storage: &FaultyLogStorage, fault: Fault, mutation: Mutation<T>) {
    storage.fail(fault);
    assert_eq!(code(mutation.run()), ErrorCode::Io);
}

/// Returns the logs that `op` was called on, sorted and without repeats.
pub fn logs_touched_by(storage: &FaultyLogStorage, op: StorageOp) -> Vec<LogId> {
    let mut logs = storage.calls_of(op);
    logs.sort();
    logs.dedup();
    logs
}

/// Overwrites the rows of a closed store's column family for which `edit` gives new bytes.
pub fn edit_derived(store: &Path, family: &str, edit: impl Fn(&[u8], &[u8]) -> Option<Vec<u8>>) {
    let path = store.join("derived");
    let options = rocksdb::Options::default();
    let families = rocksdb::DB::list_cf(&options, &path).unwrap();
    let db = rocksdb::DB::open_cf(&options, &path, families).unwrap();
    let family = db.cf_handle(family).unwrap();
    for (key, row) in db.iterator_cf(&family, rocksdb::IteratorMode::Start).map(Result::unwrap) {
        if let Some(edited) = edit(&key, &row) {
            db.put_cf(&family, key, edited).unwrap();
        }
    }
}

/// Returns every file under a directory, in order.
pub fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|it| if it.is_dir() { files(&it) } else { vec![it] }).collect();
    files.sort();
    files
}

/// Returns all the events of a family so far.
pub fn envelopes(catalog: &Catalog, family: Family) -> Result<Vec<Envelope>> {
    let watch = catalog.watch(family, Start::Beginning)?.until_head()?;
    Ok(watch.collect::<Result<Vec<_>>>()?.iter().flat_map(Delivery::envelopes).cloned().collect())
}

/// Turns the background work on, at a pace that suits a test.
pub fn in_the_background(options: Options) -> Options {
    options.with_upkeep_interval(Some(Duration::from_millis(10)))
}
