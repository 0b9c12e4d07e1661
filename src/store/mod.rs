//! The handle of an open store.

mod close;
pub(crate) mod member;
mod offload;
pub(crate) mod open;
pub(crate) mod rebuild;
mod reset;
mod secrets;
mod signing;
pub(crate) mod status;
pub(crate) mod tokens;
mod upgrade;
mod waits;

use std::{fmt, path::Path, sync::Arc};

use parking_lot::Mutex;
use streambook_data::Call;
use streambook_model::{
    CatalogPaths, Command, Error, ErrorCode, Position, ProjectionName, Result, StoreId, Tenant,
    TenantName, UnixMs,
};
use streambook_projector::{Repair, snapshot::HistoryRows};
use tempfile::TempDir;

use self::status::faults::Faults;
use crate::{
    catalog::Catalog,
    engine::{Engine, Freshness, StoreKind, StoreRef},
    listing::Listing,
    logs::{PartitionLogs, PausedWrites},
    meter::Meter,
    mutation::{Mutation, reply},
    offload::Offloader,
    options::{OpenMode, Options, Reads},
    pipeline::statistics::CommitStatistics,
    projection::CustomProjections,
    signing::Signing,
    upkeep::Upkeep,
};

/// One directory with its source log, its projections and its partition logs.
///
/// Clones are cheap and share everything. The store closes when the last of them, and of the
/// [`Catalog`]s made from it, is dropped; [`close`](Self::close) does so at once and reports errors.
///
/// ```
/// use streambook::{Options, Store};
///
/// # let dir = tempfile::tempdir()?;
/// let store = Store::open_with(&dir, Options::default().with_actor("node-1".parse()?))?;
/// store.catalog().create_namespace("web").run()?;
/// store.close()?;
///
/// assert_eq!(Store::open_read_only(&dir)?.head()?.index.get(), 1);
/// # Ok::<(), streambook::BoxError>(())
/// ```
#[derive(Clone)]
pub struct Store {
    handle: Arc<Handle>,
    pub(crate) freshness: Freshness,
    meter: Option<Arc<dyn Meter>>,
}

/// Dropping this closes the store. Background threads hold only its parts, so that they do not keep
/// the store open.
struct Handle {
    engine: Arc<Engine>,
    upkeep: Arc<Upkeep>,
    offloader: Arc<Offloader>,
    signing: Arc<Signing>,
    projections: CustomProjections,
    kind: StoreKind,
    history: HistoryRows,
    repairs: Vec<Repair>,
    /// The projections that are being rebuilt on request.
    rebuilding: Mutex<Vec<ProjectionName>>,
    _temporary: Option<TempDir>,
}

impl Store {
    /// Opens the store in `dir`, or makes one if the directory is missing or empty.
    ///
    /// # Errors
    /// As [`open_with`](Self::open_with).
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, Options::default())
    }

    /// Opens an existing store without writing a byte to it.
    ///
    /// # Errors
    /// As [`open_with`](Self::open_with).
    pub fn open_read_only(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(dir, Options::default().with_mode(OpenMode::ReadOnly))
    }

    /// Opens a store, and catches its built-in projections up with its log. Derived state that is
    /// missing, damaged or outdated is rebuilt, and listed in [`repairs`](Self::repairs).
    ///
    /// # Errors
    /// `no_such_store`, `locked`, `newer_format`, `already_exists` for a directory that holds
    /// something else, or `damaged` if the log is.
    pub fn open_with(dir: impl AsRef<Path>, options: Options) -> Result<Self> {
        open::open(dir.as_ref(), StoreKind::Single, options, None)
    }

    /// A new store in a temporary directory, which is deleted when the store closes.
    ///
    /// # Errors
    /// The file system refused.
    pub fn temporary() -> Result<Self> {
        Self::temporary_with(Options::default())
    }

    /// [`temporary`](Self::temporary), with options.
    ///
    /// # Errors
    /// The options are invalid, or the file system refused.
    pub fn temporary_with(options: Options) -> Result<Self> {
        let dir = streambook_log::scratch::directory()?;
        let path = dir.path().to_owned();
        open::open(&path, StoreKind::Single, options.with_mode(OpenMode::Create), Some(dir))
    }

    /// The same store, whose reads on a member of a cluster are as fresh as `reads` says. That holds
    /// for the catalogs and the audits that are made from it too.
    #[must_use]
    pub fn reading(&self, reads: Reads) -> Self {
        Self { freshness: reads.into(), ..self.clone() }
    }

    /// The catalog of the tenant `default`, which needs no set-up.
    pub fn catalog(&self) -> Catalog {
        Catalog::new(self.clone(), TenantName::default())
    }

    /// The catalog of an existing tenant.
    ///
    /// # Errors
    /// `no_such_tenant`.
    pub fn tenant(&self, name: &TenantName) -> Result<Catalog> {
        let require_tenant = || self.engine().state.lookup(name, |view| view.require_tenant());
        // A tenant is never removed, so only a miss can be out of date.
        if require_tenant().is_err() {
            self.read_barrier()?;
            require_tenant()?;
        }
        Ok(Catalog::new(self.clone(), name.clone()))
    }

    /// The catalog of a tenant, which is created if need be.
    ///
    /// # Errors
    /// The tenant could not be created.
    pub fn initialize(&self, name: &TenantName) -> Result<Catalog> {
        if let Ok(catalog) = self.tenant(name) {
            return Ok(catalog);
        }
        match self.create_tenant(name).run() {
            Err(error) if error.code() != ErrorCode::AlreadyExists => Err(error),
            _ => self.tenant(name),
        }
    }

    /// Creates a tenant. Refused with `already_exists`.
    pub fn create_tenant(&self, name: &TenantName) -> Mutation<()> {
        Mutation::by_store(self.engine(), name, Command::CreateTenant, reply::done)
    }

    /// The tenants that were created. `default` exists besides them.
    ///
    /// # Errors
    /// The store is closed.
    pub fn list_tenants(&self) -> Result<Listing<Tenant>> {
        self.catalog().list(|view, page| view.tenants(page))
    }

    /// The store's id, which its copies share.
    pub fn id(&self) -> StoreId {
        self.engine().state.store_id()
    }

    /// The last entry that reads reflect. Its text form is an anchor. A member of a cluster gives
    /// its own, and asks no other.
    ///
    /// # Errors
    /// The store is closed.
    pub fn head(&self) -> Result<Position> {
        Ok(self.engine().state.image()?.head())
    }

    /// The derived state that this open had to throw away and rebuild.
    pub fn repairs(&self) -> &[Repair] {
        &self.handle.repairs
    }

    /// What a read-only open found wrong with the ends of the log. Reads then show only what is left.
    pub fn log_damage(&self) -> Option<Error> {
        self.engine().state.image().ok()?.log().damage().cloned()
    }

    /// The layout that names this store's records.
    pub fn paths(&self) -> &dyn CatalogPaths {
        &*self.engine().options.paths
    }

    /// The time by the store's clock.
    pub fn now(&self) -> UnixMs {
        self.engine().options.clock.now()
    }

    /// How old a feed's observation may be before its observer counts as lost.
    pub fn observation_stale_after(&self) -> std::time::Duration {
        self.engine().options.observation_stale_after
    }

    /// The latencies of commits since the store was opened, and how many shared each sync.
    pub fn commit_statistics(&self) -> CommitStatistics {
        self.engine().pipeline.statistics()
    }

    /// On a member of a cluster, waits until a read would be as fresh as this handle promises.
    pub(crate) fn read_barrier(&self) -> Result<()> {
        self.engine().read_barrier(self.freshness)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.handle.engine
    }

    pub(crate) fn upkeep(&self) -> &Arc<Upkeep> {
        &self.handle.upkeep
    }

    pub(crate) fn partition_logs(&self) -> &PartitionLogs {
        &self.handle.upkeep.logs
    }

    /// Returns whether this is a view of a store as of an earlier index.
    pub(crate) fn is_past(&self) -> bool {
        self.handle.kind == StoreKind::Past
    }

    /// Returns whether this is a view of the past whose `history` projection must not be read.
    pub(crate) fn lacks_history(&self) -> bool {
        self.handle.history == HistoryRows::Omitted
    }

    /// Returns a reference for a follower to hold, which keeps the store open.
    pub(crate) fn to_ref(&self) -> StoreRef {
        StoreRef {
            engine: Arc::clone(self.engine()),
            freshness: self.freshness,
            meter: self.meter.clone(),
            _handle: self.handle.clone(),
        }
    }

    fn projections(&self) -> &CustomProjections {
        &self.handle.projections
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("id", &self.id()).finish_non_exhaustive()
    }
}

/// The methods of [`Store`] that only Streambook's own crates may call.
pub trait StoreInternals {
    /// The same store, whose watch or consumer asks `meter` before it decodes an entry. A meter
    /// serves one reader.
    #[must_use]
    fn metered(&self, meter: Option<Arc<dyn Meter>>) -> Self;

    /// Whether a create or a growth takes several entries, because its logs must be provisioned.
    fn provisions_logs(&self) -> bool;

    /// Starts a call to the log storage that another member has forwarded. An error here means that it
    /// had no effect.
    fn serve_storage_call(&self, request: &[u8]) -> Result<Call<Vec<u8>>>;

    /// Waits for the writes that this leader has in its log storage, and holds back later ones, so
    /// that a hand-over leaves no outcome unknown.
    fn pause_storage_writes(&self) -> impl Future<Output = Option<PausedWrites>> + Send;

    /// Reads no consumer and no projection.
    fn faults(&self) -> Result<Faults>;

    /// The same store, whose reads are local and are answered even by a member that has stopped
    /// serving. Status and metrics read this way.
    #[must_use]
    fn for_diagnostics(&self) -> Self;

    /// Returns a call, to await under any runtime, after which a [local](Reads::Local) read is as
    /// fresh as this handle promises. Returns `None` if there is nothing to wait for.
    fn read_barrier_async(&self) -> Option<Call<()>>;
}

impl StoreInternals for Store {
    fn metered(&self, meter: Option<Arc<dyn Meter>>) -> Self {
        Self { meter, ..self.clone() }
    }

    fn serve_storage_call(&self, request: &[u8]) -> Result<Call<Vec<u8>>> {
        self.partition_logs().serve(request)
    }

    async fn pause_storage_writes(&self) -> Option<PausedWrites> {
        self.partition_logs().pause_writes().await
    }

    fn provisions_logs(&self) -> bool {
        self.partition_logs().requirements().provisions
    }

    fn faults(&self) -> Result<Faults> {
        self.read_faults()
    }

    fn for_diagnostics(&self) -> Self {
        Self { freshness: Freshness::Diagnostic, ..self.clone() }
    }

    fn read_barrier_async(&self) -> Option<Call<()>> {
        self.engine().read_barrier_async(self.freshness)
    }
}
