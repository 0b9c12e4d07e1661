//! One tenant's catalog. Each file adds the operations on one kind of record.

mod calendars;
mod consumers;
pub(crate) mod documents;
mod kv;
mod logs;
mod namespaces;
mod policies;
mod presence;
mod search;
mod silences;
mod streams;
mod tables;
mod watches;

use std::sync::Arc;

use streambook_data::{Call, StreamReader};
use streambook_model::{
    Actor, Command, Consumer, KvRecord, LogIndex, Page, Reply, ResolvedMaterialization, Result,
    Step, StreamIdentifier, StreamLayout, StreamMetadata, TenantName,
    internal::{FeedSelection, PageRequest, View},
};

use crate::{
    engine::Engine,
    listing::Listing,
    mutation::{
        Mutation,
        reply::{self, Extract},
    },
    options::Reads,
    store::{Store, status::consumers::ConsumerStatus},
};

/// The namespaces, streams, policies, feeds, keys and consumers of one tenant.
///
/// Clones are cheap, and every method is safe to call from many threads at once. A read sees one
/// log index, and every write that was acknowledged before it began.
///
/// A write returns a [`Mutation`], and names the refusals that are particular to it. These are
/// common to all:
///
/// | Call | May fail with |
/// |---|---|
/// | Any | `closed`, or a fault of the storage: damage is never reported as "not found" |
/// | A write | `invalid_argument`, `limit_exceeded`, `read_only`, `outcome_unknown` or `writes_stopped` |
/// | A lookup | `lagging`, if a built-in projection has stopped short of the log |
/// | Any, on a member of a cluster | `unavailable` without a majority, or `lagging` if the member cannot catch up in time. A [local](Reads::Local) read waits for neither |
///
/// ```
/// use streambook::{Store, StreamIdentifier};
///
/// let catalog = Store::temporary()?.catalog();
/// let id = StreamIdentifier::new("web", "clicks");
/// catalog.create_stream(&id).run()?;
/// catalog.increase_partitions(&id, 4).run()?;
///
/// assert_eq!(catalog.load_stream(&id)?.layout.log_ids.len(), 4);
/// assert_eq!(catalog.list_streams("web")?.into_vec()?, [id]);
/// # Ok::<(), streambook::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Catalog {
    store: Store,
    tenant: TenantName,
    actor: Actor,
}

impl Catalog {
    pub(crate) fn new(store: Store, tenant: TenantName) -> Self {
        Self { actor: store.engine().options.actor.clone(), store, tenant }
    }

    /// The tenant's name.
    pub fn name(&self) -> &TenantName {
        &self.tenant
    }

    /// The store that holds this catalog.
    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Returns a handle on the same catalog that records `actor` with each of its writes.
    #[must_use]
    pub fn acting_as(&self, actor: Actor) -> Self {
        Self { actor, ..self.clone() }
    }

    /// Returns a handle on the same catalog whose reads, on a member of a cluster, are as fresh as
    /// `reads` says.
    #[must_use]
    pub fn reading(&self, reads: Reads) -> Self {
        Self { store: self.store.reading(reads), ..self.clone() }
    }

    /// Makes reads without blocking on the cluster: it awaits one confirmation by a majority, under
    /// any runtime, and then calls `read`. Every read in there sees each write that was acknowledged
    /// before this call. On a single store it calls `read` at once.
    ///
    /// ```
    /// # use streambook::*;
    /// # futures_lite::future::block_on(async {
    /// # let catalog = Store::temporary()?.catalog();
    /// catalog.kv_put("cluster-id", "7").await?;
    /// let record = catalog.read(|catalog| catalog.kv_get("cluster-id")).await?;
    /// assert_eq!(record.unwrap().value, b"7");
    /// # Ok::<(), Error>(()) })?;
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// # Errors
    /// `unavailable` or `lagging` on a member of a cluster, or that of `read`.
    pub async fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        self.store.read(|_| read(self)).await
    }

    /// Returns the index of the last entry that changed a table catalog, policy, namespace, stream,
    /// tombstone or calendar of this tenant. As the first step of an [atomic](Self::atomically)
    /// write, [`Command::CheckRevision`] makes sure that none has changed since.
    pub fn revision(&self) -> Result<LogIndex> {
        self.lookup(|view| view.revision())
    }

    /// Runs any one command. The named methods do the same, with typed results.
    pub fn execute(&self, step: impl Into<Step>) -> Mutation<Reply> {
        self.request(vec![step.into()], reply::any)
    }

    /// Commits several commands as one entry. Each sees those before it, and one refusal refuses
    /// them all.
    ///
    /// Among several steps, one that changes nothing gets a
    /// [warning](crate::Warning::StepChangedNothing), and
    /// [`Pending::wait_detailed`](crate::Pending::wait_detailed) says which one was refused.
    ///
    /// ```
    /// # use streambook::*;
    /// # let store = Store::temporary()?;
    /// # let catalog = store.catalog();
    /// let clicks: StreamIdentifier = "web/clicks".parse()?;
    /// let steps = [
    ///     catalog.create_namespace("web").into_step()?,
    ///     catalog.create_stream(&clicks).into_step()?,
    /// ];
    /// catalog.atomically(steps).run()?;
    /// assert_eq!(store.head()?.index, LogIndex::new(1));
    /// # Ok::<(), Error>(())
    /// ```
    pub fn atomically(
        &self,
        steps: impl IntoIterator<Item = impl Into<Step>>,
    ) -> Mutation<Vec<Reply>> {
        self.request(steps.into_iter().map(Into::into).collect(), Some)
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.store.engine()
    }

    pub(crate) fn mutate<T>(&self, command: Command, extract: Extract<T>) -> Mutation<T> {
        self.request(vec![command.into()], extract)
    }

    fn request<T>(&self, steps: Vec<Step>, extract: Extract<T>) -> Mutation<T> {
        Mutation::by_caller(self.engine(), &self.tenant, &self.actor, steps, extract)
    }

    /// Looks up a few rows through the cache. The next publication waits for `read`.
    pub(crate) fn lookup<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.engine().lookup(self.store.freshness, &self.tenant, read)
    }

    /// Runs a read that scans, and so bypasses the cache.
    pub(crate) fn scan<T>(&self, read: impl FnOnce(&View<'_>) -> Result<T>) -> Result<T> {
        self.engine().require_current(self.store.freshness)?;
        self.engine().state.image()?.view(&self.tenant, read)
    }

    pub(crate) fn list<T>(
        &self,
        query: impl Fn(&View<'_>, &PageRequest) -> Result<Page<T>> + Send + Sync + 'static,
    ) -> Result<Listing<T>> {
        self.store.read_barrier()?;
        Ok(Listing::new(self.engine().state.image()?, self.tenant.clone(), query))
    }
}

/// The methods of [`Catalog`] that only Streambook's own crates may call.
pub trait CatalogInternals {
    /// Returns how many feeds are selected, and the bytes of their keys.
    ///
    /// # Errors
    /// The store is closed, or the storage failed.
    fn size_of_feeds(&self, selection: FeedSelection<'_>) -> Result<(usize, usize)>;

    /// Returns the health of some of this tenant's consumers. It reads no entry of the log twice.
    ///
    /// # Errors
    /// As [`Catalog::consumer_status`].
    fn status_of_each(&self, consumers: Vec<Consumer>) -> Result<Vec<ConsumerStatus>>;

    /// Returns what [`Catalog::load_stream`] would, if that takes no wait and no read of the disk.
    fn cached_stream(&self, id: &StreamIdentifier) -> Option<Arc<StreamMetadata>>;

    /// The same for [`Catalog::resolve_materialization`].
    fn cached_resolution(
        &self,
        id: &StreamIdentifier,
    ) -> Option<Option<Arc<ResolvedMaterialization>>>;

    /// The same for a key that [`Catalog::kv_get`] would find.
    fn cached_kv_record(&self, key: &str) -> Option<KvRecord>;

    /// Opens a reader whose layout is the log of one partition, so that it stays small however many
    /// partitions the stream has.
    fn open_partition_reader(&self, id: &StreamIdentifier, partition: u32) -> Call<StreamReader>;
}

impl CatalogInternals for Catalog {
    fn size_of_feeds(&self, selection: FeedSelection<'_>) -> Result<(usize, usize)> {
        self.scan(|view| view.size_of_feeds(selection))
    }

    fn status_of_each(&self, consumers: Vec<Consumer>) -> Result<Vec<ConsumerStatus>> {
        self.consumer_statuses(consumers)
    }

    fn open_partition_reader(&self, id: &StreamIdentifier, partition: u32) -> Call<StreamReader> {
        self.open(id, move |plane, layout| {
            Ok(plane.open_reader(StreamLayout::new(vec![layout.log_of(partition)?])))
        })
    }

    fn cached_stream(&self, id: &StreamIdentifier) -> Option<Arc<StreamMetadata>> {
        let engine = self.engine();
        if !engine.is_current(self.store.freshness) {
            return None;
        }
        engine.state.cached_stream(&self.tenant, id)
    }

    fn cached_resolution(
        &self,
        id: &StreamIdentifier,
    ) -> Option<Option<Arc<ResolvedMaterialization>>> {
        let engine = self.engine();
        if !engine.is_current(self.store.freshness) {
            return None;
        }
        engine.state.cached_resolution(&self.tenant, id)
    }

    fn cached_kv_record(&self, key: &str) -> Option<KvRecord> {
        let engine = self.engine();
        if !engine.is_current(self.store.freshness) {
            return None;
        }
        engine.state.cached_kv_record(&self.tenant, key)
    }
}
