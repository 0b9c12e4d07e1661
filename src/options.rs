//! How a store is opened.

use std::{fmt, sync::Arc, time::Duration};

use derive_setters::Setters;
use streambook_data::LogStorage;
use streambook_log::{
    DataLocation,
    bucket::{BucketUrl, Buckets, Connector},
};
use streambook_model::{
    Actor, Applier, BuiltIn, CatalogPaths, Clock, DefaultPaths, Error, Format,
    OBSERVATION_STALE_AFTER_DEFAULT, ProgressMonitor, Result, SystemClock,
    internal::{check_duration, check_limit},
    limits::WAIT_MAX,
};
use streambook_projector::Plan;

use crate::proof::Signer;

const MIB: usize = 1024 * 1024;
const MEMORY_BUDGET_MIN: usize = 8 * MIB;
const PROJECTION_NAME_BYTES_MAX: usize = 64;
const RESERVED_PREFIX: &str = "streambook.";

/// What an open may do to its directory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OpenMode {
    /// Opens the store there, or makes one if the directory is missing or empty.
    #[default]
    OpenOrCreate,
    /// Makes a store, and refuses a directory that holds anything.
    Create,
    /// Opens an existing store.
    Open,
    /// Opens an existing store, and writes no byte to it. Any number of processes can at once.
    ReadOnly,
}

/// How fresh a read on a member of a cluster is. On a single store the two are the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reads {
    /// It sees every write that any member acknowledged before it began. That takes a round trip to
    /// a majority, and fails with `unavailable` without one.
    #[default]
    Linearizable,
    /// It sees what this member has applied, which may be behind. It never waits.
    Local,
}

/// Where a store's history goes, and how much of it stays in `log/`.
#[derive(Clone, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct Offload {
    /// The bucket.
    #[setters(skip)]
    pub url: BucketUrl,
    /// The size that `log/` is trimmed toward. By default nothing is trimmed.
    pub keep_local_bytes: Option<u64>,
    /// How often new entries are uploaded: every 5 s by default.
    pub interval: Duration,
}

impl Offload {
    /// Offloads to `url`. Any but a directory needs a [connector](Options::with_connector).
    pub fn to(url: BucketUrl) -> Self {
        Self { url, keep_local_bytes: None, interval: Duration::from_secs(5) }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.url.fork().is_some() {
            return Err(Error::invalid("a store offloads to its own fork, so the URL takes no #"));
        }
        if self.interval.is_zero() {
            return Err(Error::invalid("the interval of offloading must be above 0"));
        }
        check_duration("the interval of offloading", self.interval, WAIT_MAX)
    }
}

/// Settings for [`Store::open_with`](crate::Store::open_with).
#[derive(Clone, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Options {
    /// What the open may do to the directory.
    pub mode: OpenMode,
    /// Who is recorded with a write that names nobody else.
    pub actor: Actor,
    /// Roughly the memory for caches and buffers: 256 MiB by default, and 8 MiB at least. A
    /// [search](crate::Catalog::search) may add as much again.
    pub memory_budget_bytes: usize,
    /// How many submitted writes are kept even if their [`Pending`](crate::Pending) is dropped.
    /// They must also fit in a quarter of the memory budget.
    pub queue_capacity: usize,
    /// How long to wait for another process to release the store: 2 s by default.
    pub lock_wait: Duration,
    /// How long closing waits for open handles and running work: 10 s by default.
    pub close_wait: Duration,
    /// How often unfinished lifecycle work is retried, declared streams are observed, and lost
    /// observers and expired silences are logged: 10 s by default. With `None`, only [`Store::run_until_idle`](crate::Store::run_until_idle) does so, or
    /// takes a snapshot. Lapsed leases on keys are ended either way.
    pub upkeep_interval: Option<Duration>,
    /// How old a feed's observation may be before its observer counts as lost: 15 minutes by default.
    pub observation_stale_after: Duration,
    /// How fresh reads are on a member of a cluster: linearizable by default.
    pub reads: Reads,
    /// The format of a store that the open makes: the latest by default. An existing store keeps its
    /// own until it is [upgraded](crate::Store::upgrade).
    pub format: Format,
    /// The fewest entries between two snapshots: 50,000 by default. A large catalog gets them less
    /// often. With `None`, none is taken.
    pub snapshot_entries: Option<u64>,
    /// Where the history is continuously offloaded to, if anywhere. A member uploads while it leads.
    #[setters(strip_option)]
    pub offload: Option<Offload>,
    /// Who signs the store's heads, if anyone. Give every member of a cluster the same key.
    #[setters(strip_option)]
    pub signer: Option<Signer>,
    /// How often the signer signs a new head: every 10 s by default.
    pub sign_interval: Duration,
    /// Where long-running work shows how far it has got, including that of the open itself.
    pub progress: ProgressMonitor,
    #[setters(skip)]
    pub(crate) buckets: Buckets,
    #[setters(skip)]
    pub(crate) clock: Arc<dyn Clock>,
    #[setters(skip)]
    pub(crate) paths: Arc<dyn CatalogPaths>,
    #[setters(skip)]
    pub(crate) log_storage: Option<Arc<dyn LogStorage>>,
    #[setters(skip)]
    pub(crate) projections: Vec<Arc<dyn Applier>>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            mode: OpenMode::default(),
            actor: Actor::default(),
            memory_budget_bytes: 256 * MIB,
            queue_capacity: 16 * 1024,
            lock_wait: Duration::from_secs(2),
            close_wait: Duration::from_secs(10),
            upkeep_interval: Some(Duration::from_secs(10)),
            observation_stale_after: OBSERVATION_STALE_AFTER_DEFAULT,
            clock: Arc::new(SystemClock),
            paths: Arc::new(DefaultPaths::default()),
            log_storage: None,
            projections: Vec::new(),
            reads: Reads::default(),
            format: Format::LATEST,
            snapshot_entries: Some(50_000),
            offload: None,
            signer: None,
            sign_interval: Duration::from_secs(10),
            progress: ProgressMonitor::default(),
            buckets: Buckets::default(),
        }
    }
}

impl Options {
    /// Takes commit times, lease times and ages from this clock.
    #[must_use]
    pub fn with_clock(self, clock: impl Clock) -> Self {
        Self { clock: Arc::new(clock), ..self }
    }

    /// Takes the paths of records, as watches and diffs show them, from `paths`.
    #[must_use]
    pub fn with_paths(self, paths: impl CatalogPaths) -> Self {
        Self { paths: Arc::new(paths), ..self }
    }

    /// Keeps partition logs in this storage rather than under `data/`.
    ///
    /// The store remembers that, so a program without the storage leaves its work alone. A store
    /// that has had a stream under `data/` cannot switch to another storage.
    #[must_use]
    pub fn with_log_storage(self, storage: Arc<dyn LogStorage>) -> Self {
        Self { log_storage: Some(storage), ..self }
    }

    /// Reaches buckets other than directories through `connector`. A store that has been trimmed needs
    /// it to read its old entries, whether or not it offloads.
    #[must_use]
    pub fn with_connector(self, connector: impl Connector) -> Self {
        Self { buckets: Buckets(Some(Arc::new(connector))), ..self }
    }

    /// Adds a custom projection. Its name is up to 64 ASCII letters, digits, `_`, `-` and `.`.
    /// Names that start with `streambook.` are reserved for future built-in projections.
    #[must_use]
    pub fn with_projection(mut self, applier: impl Applier) -> Self {
        self.projections.push(Arc::new(applier));
        self
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.mode == OpenMode::ReadOnly
    }

    pub(crate) fn plan(&self) -> Plan<'_> {
        Plan {
            custom: &self.projections,
            memory_bytes: self.derived_bytes(),
            progress: &self.progress,
        }
    }

    /// Refuses a log storage of another kind than the cluster's, because every leader must run a
    /// stream's lifecycle in the same steps.
    pub(crate) fn require_data_location(&self, of_cluster: DataLocation) -> Result<()> {
        if self.log_storage.is_none() || self.data_location() == of_cluster {
            return Ok(());
        }
        Err(Error::invalid(
            "this member's log storage is not of the kind that its cluster was founded with; for --data, \
             found a new cluster from a restore, after `data move`",
        ))
    }

    pub(crate) fn data_location(&self) -> DataLocation {
        let Some(storage) = &self.log_storage else { return DataLocation::Local };
        let capabilities = storage.capabilities();
        match (capabilities.needs_provisioning, capabilities.durable_fencing) {
            (false, true) => DataLocation::External,
            (true, true) => DataLocation::ExternalProvisioned,
            (false, false) => DataLocation::ExternalUnfenced,
            (true, false) => DataLocation::ExternalProvisionedUnfenced,
        }
    }

    /// The share of the budget that goes to RocksDB's caches and buffers for derived rows.
    pub(crate) fn derived_bytes(&self) -> usize {
        self.memory_budget_bytes / 8 * 3
    }

    /// The bytes of submitted writes that stay queued even if their callers drop them.
    pub(crate) fn queue_bytes(&self) -> usize {
        self.memory_budget_bytes / 4
    }

    /// The share of the budget that goes to the cache of rows.
    pub(crate) fn cache_bytes(&self) -> usize {
        self.memory_budget_bytes / 8 * 3
    }

    /// The bytes of committed rows that are worth flushing to `derived/` at once.
    pub(crate) fn flush_bytes(&self) -> usize {
        self.memory_budget_bytes / 16
    }

    /// The stored bytes of the newest entries that watches share. Once decoded, they may take
    /// sixteen times that, which is the eighth that the other shares leave.
    pub(crate) fn recent_bytes(&self) -> usize {
        self.memory_budget_bytes / 128
    }

    /// The most that the cache of names takes. It is outside the budget, and empty until a search.
    pub(crate) fn name_cache_bytes(&self) -> usize {
        self.memory_budget_bytes
    }

    /// The size of the key filter, which by default suits ten million streams.
    pub(crate) fn key_filter_bytes(&self) -> usize {
        self.memory_budget_bytes / 16
    }

    pub(crate) fn validate(&self) -> Result<()> {
        if self.memory_budget_bytes < MEMORY_BUDGET_MIN {
            return Err(Error::invalid("the memory budget must be 8 MiB at least"));
        }
        if self.queue_capacity == 0 || self.upkeep_interval == Some(Duration::ZERO) {
            return Err(Error::invalid(
                "the queue capacity and the upkeep interval must be above 0",
            ));
        }
        for wait in [self.lock_wait, self.close_wait, self.upkeep_interval.unwrap_or_default()] {
            check_duration("a wait", wait, WAIT_MAX)?;
        }
        if self.snapshot_entries == Some(0) {
            return Err(Error::invalid("the interval of snapshots must be above 0"));
        }
        if self.sign_interval.is_zero() {
            return Err(Error::invalid("the interval of signing must be above 0"));
        }
        check_duration("the interval of signing", self.sign_interval, WAIT_MAX)?;
        self.offload.as_ref().map_or(Ok(()), Offload::validate)?;
        self.validate_projection_names()
    }

    fn validate_projection_names(&self) -> Result<()> {
        for (at, name) in self.projections.iter().map(|it| it.name()).enumerate() {
            check_limit("bytes in a projection name", name.len(), PROJECTION_NAME_BYTES_MAX)?;
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            if name.is_empty() || !name.bytes().all(is_allowed) {
                let rule = "ASCII letters, digits, '_', '-' and '.'";
                return Err(Error::invalid(format!(
                    "the projection name {name:?} must be made of {rule}"
                )));
            }
            if name.starts_with(RESERVED_PREFIX) {
                return Err(Error::invalid(format!(
                    "the projection name {name:?} starts with {RESERVED_PREFIX:?}, which is reserved"
                )));
            }
            if BuiltIn::named(name).is_some()
                || self.projections[..at].iter().any(|it| it.name() == name)
            {
                return Err(Error::invalid(format!("the projection name {name:?} is taken")));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("mode", &self.mode)
            .field("memory_budget_bytes", &self.memory_budget_bytes)
            .field("upkeep_interval", &self.upkeep_interval)
            .finish_non_exhaustive()
    }
}
