//! A store and its bucket in a temporary directory, and a workload whose entries are easy to predict.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use streambook::{
    audit::{Audit, FindingCode, Moment, Verdict, Verification},
    bucket::BucketUrl,
    *,
};
use tempfile::TempDir;

use crate::bucket::TestCloud;

/// The workload changes this many streams, over and over.
pub const STREAMS: u64 = 3;
const START: UnixMs = UnixMs::new(1_800_000_000_000);

pub type Digests = BTreeMap<ProjectionName, Digest>;

pub struct Site {
    root: TempDir,
    pub dir: PathBuf,
    pub cloud: TestCloud,
    /// It moves on by a second before each entry of the workload.
    pub clock: ManualClock,
}

impl Site {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        let (dir, cloud) = (root.path().join("store"), TestCloud::new(root.path()));
        Self { root, dir, cloud, clock: ManualClock::new(START) }
    }

    /// Returns a closed store whose entries are all trimmed, with a segment for each of `lengths`.
    pub fn trimmed(lengths: &[u64]) -> Self {
        let site = Self::new();
        let store = site.open();
        for &length in lengths {
            site.write(&store, length);
            store.offload(&trim_all()).unwrap();
        }
        site
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn options(&self) -> Options {
        options_in(self.cloud.clone()).with_clock(self.clock.clone())
    }

    pub fn open(&self) -> Store {
        Store::open_with(&self.dir, self.options()).unwrap()
    }

    pub fn open_beside(&self, name: &str) -> Store {
        Store::open_with(self.beside(name), self.options()).unwrap()
    }

    /// Opens the store so that [`write`](Self::write) takes a snapshot whenever one is allowed.
    pub fn open_with_snapshots(&self, options: Options) -> Store {
        Store::open_with(&self.dir, options.with_snapshot_entries(Some(10))).unwrap()
    }

    pub fn audit(&self) -> Audit {
        Audit::of_directory(&self.dir).with_options(self.options())
    }

    pub fn bucket(&self) -> Audit {
        Audit::of_bucket(url()).with_options(self.options())
    }

    /// Logs `count` entries, each about one stream. The first for a stream creates it.
    pub fn write(&self, store: &Store, count: u64) {
        let catalog = store.catalog();
        for _ in 0..count {
            self.clock.advance(Duration::from_secs(1));
            let index = store.head().unwrap().index.next().get();
            let (id, properties) = (stream(index), [("index", index.to_string())]);
            if catalog.stream_exists(&id).unwrap() {
                catalog.replace_stream_properties(&id, properties, index).run().unwrap();
            } else {
                catalog
                    .create_stream(NewStream::new(id).with_properties(properties))
                    .run()
                    .unwrap();
            }
        }
        store.run_until_idle().unwrap();
    }

    /// Returns the files of the segments of all forks, in the order of their first entries.
    pub fn segments(&self) -> Vec<PathBuf> {
        files_with(&self.beside("bucket"), "archive")
    }

    /// Restores from the bucket alone, and returns the digests of the new store.
    pub fn restored_digests(&self, to: impl Into<Moment>) -> Digests {
        let dir = TempDir::new().unwrap();
        self.bucket().restore_to(&dir, to).unwrap();
        stored_digests(
            &Store::open_with(&dir, self.options().with_mode(OpenMode::ReadOnly)).unwrap(),
        )
    }
}

pub fn options_in(cloud: TestCloud) -> Options {
    Options::default().with_upkeep_interval(None).with_connector(cloud)
}

pub fn url() -> BucketUrl {
    "test://bucket".parse().unwrap()
}

pub fn keep_all() -> Offload {
    Offload::to(url()).with_interval(Duration::from_millis(10))
}

pub fn trim_all() -> Offload {
    keep_all().with_keep_local_bytes(0)
}

pub fn at(index: u64) -> LogIndex {
    LogIndex::new(index)
}

/// The commit time of an entry of the workload, if the log has no others.
pub fn time_of(index: u64) -> UnixMs {
    START.plus(Duration::from_secs(index))
}

/// The stream that the workload changes at `index`.
pub fn stream(index: u64) -> StreamIdentifier {
    StreamIdentifier::new("md", format!("s{}", index % STREAMS))
}

pub fn offload_status(store: &Store) -> OffloadStatus {
    store.status().unwrap().offload.unwrap()
}

pub fn stored_digests(store: &Store) -> Digests {
    let projections = store.status_with_digests().unwrap().projections;
    projections.into_iter().map(|it| (it.name, it.digest.unwrap())).collect()
}

pub fn replayed_digests(audit: &Audit, to: impl Into<Moment>) -> Digests {
    audit.replay(to).unwrap().digests
}

/// Returns the indexes that a watch delivers up to the head, and the error that ends it, if any.
pub fn watched(store: &Store, start: impl Into<Start>) -> (Vec<u64>, Option<Error>) {
    let mut indexes = Vec::new();
    let watch = store.catalog().watch(Family::All, start).and_then(Watch::until_head);
    let outcome = watch.and_then(|mut watch| {
        watch.try_for_each(|delivery| {
            indexes.extend(delivery?.envelopes().first().map(|it| it.index.get()));
            Ok(())
        })
    });
    (indexes, outcome.err())
}

/// Returns the files under `dir` with this extension, in the order of their names.
pub fn files_with(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(dir).into_iter().flatten().map(|it| it.unwrap().path()) {
        if path.is_dir() {
            files.extend(files_with(&path, extension));
        } else if path.extension().is_some_and(|it| it == extension) {
            files.push(path);
        }
    }
    files.sort_by_key(|it| it.file_name().map(ToOwned::to_owned));
    files
}

pub fn copy_dir(from: &Path, to: &Path) {
    assert!(
        std::process::Command::new("cp").arg("-pR").args([from, to]).status().unwrap().success()
    );
}

pub fn flip_a_bit(file: &Path) {
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(file, bytes).unwrap();
}

#[track_caller]
pub fn assert_ok(report: &Verification) {
    assert_eq!((report.verdict, &report.findings[..]), (Verdict::Ok, &[][..]));
}

/// Checks that the verdict is `mismatch`, and returns the message of the first finding.
#[track_caller]
pub fn assert_mismatch(report: &Verification, code: FindingCode) -> String {
    assert_eq!((report.verdict, report.findings[0].code), (Verdict::Mismatch, code), "{report:#?}");
    report.findings[0].message.clone()
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, code: ErrorCode, part: &str) {
    let error = outcome.unwrap_err();
    assert!(error.code() == code && error.to_string().contains(part), "{error}");
}

/// An applier that keeps the number of entries in its one row. It also counts its own calls.
#[derive(Clone, Default)]
pub struct Counter {
    pub version: u32,
    calls: Arc<AtomicU64>,
}

impl Counter {
    pub fn take_calls(&self) -> u64 {
        self.calls.swap(0, SeqCst)
    }

    pub fn read(store: &Store) -> u64 {
        let projection = store.projection("counter").unwrap();
        projection
            .at_least(store.head().unwrap().index, crate::wait::TIMEOUT)
            .get(&Key::new(b'n'))
            .unwrap()
            .unwrap()
    }
}

impl Applier for Counter {
    fn name(&self) -> &str {
        "counter"
    }

    fn version(&self) -> u32 {
        self.version
    }

    fn apply(&self, _: &Entry, rows: &mut Rows<'_>) -> Result<(), BoxError> {
        self.calls.fetch_add(1, SeqCst);
        let count: u64 = rows.get(&Key::new(b'n'))?.unwrap_or(0);
        Ok(rows.put(Key::new(b'n'), &(count + 1))?)
    }
}
