//! Decoded rows and finished resolutions, so that a hot read costs one hash lookup.
//!
//! It is filled only while no publication is under way, and a publication forgets what it changes
//! before anyone can see it. So a hit is current, and needs no lock.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use quick_cache::{Weighter, sync::Cache};
use streambook_model::{
    BuiltIn, Key, KeyRange, ResolvedMaterialization, Result, RowSource, StreamIdentifier,
    StreamMetadata, TenantName, Visitor,
    internal::{
        PerBuiltIn, RowDecoder, Run, SharedRow, is_shared_by_resolutions, record_bytes, record_key,
        resolution_bytes, resolution_key,
    },
};

use super::{Engine, published::PublishedRows};

/// What an entry takes before its content, and what a decoded row's maps and strings add.
const ENTRY_BYTES: u64 = 160;
const DECODED_ROW_BYTES: u64 = 800;
const DECODED_BYTES_PER_STORED_BYTE: u64 = 4;

/// A missing row is cached too: most namespaces have no policy, and every resolution asks.
#[derive(Clone)]
struct Cached<T> {
    value: T,
    bytes: u64,
}

impl<T> Cached<T> {
    fn new(value: T, stored_bytes: Option<usize>) -> Self {
        let decoded = |stored| DECODED_ROW_BYTES + DECODED_BYTES_PER_STORED_BYTE * stored as u64;
        Self { value, bytes: stored_bytes.map_or(0, decoded) }
    }
}

#[derive(Clone)]
struct ByBytes;

impl<T> Weighter<Key, Cached<T>> for ByBytes {
    fn weight(&self, key: &Key, cached: &Cached<T>) -> u64 {
        ENTRY_BYTES + key.len() as u64 + cached.bytes
    }
}

type Shelf<T = Option<SharedRow>> = Cache<Key, Cached<T>, ByBytes>;
type Resolution = Option<Arc<ResolvedMaterialization>>;

pub(super) struct RowCache {
    /// Tenants, namespaces, policies and table catalogs. Only two projections have such rows.
    rows: PerBuiltIn<Option<Shelf>>,
    active_streams: Shelf<Arc<StreamMetadata>>,
    /// Each with the era in which it was made.
    resolutions: Shelf<(u64, Resolution)>,
    /// Rises when a policy that streams share changes, which so costs the same however many do.
    era: AtomicU64,
    doorkeeper: Doorkeeper,
}

/// Admits a stream to a crowded shelf only when it is missed a second time within a while. Otherwise
/// a caller that reads each stream once would pay for an eviction every time, and gain nothing.
struct Doorkeeper {
    hasher: RandomState,
    /// Each slot has the last two that were missed, so that two hot ones cannot shut each other out.
    last_missed: Box<[AtomicU64]>,
}

impl Doorkeeper {
    fn new(slots: usize) -> Self {
        Self { hasher: RandomState::new(), last_missed: (0..slots).map(|_| 0.into()).collect() }
    }

    fn admits<T: Clone>(&self, shelf: &Shelf<T>, key: &Key) -> bool {
        if shelf.weight() < shelf.capacity() / 2 {
            return true;
        }
        let hash = self.hasher.hash_one(key);
        let (slot, tag) = (&self.last_missed[hash as usize % self.last_missed.len()], hash >> 32);
        let missed = slot.load(Relaxed);
        slot.store(missed << 32 | tag, Relaxed);
        [missed >> 32, missed & u64::from(u32::MAX)].contains(&tag)
    }
}

fn shelf<T: Clone>(bytes: usize) -> Shelf<T> {
    Shelf::with_weighter(bytes / DECODED_ROW_BYTES as usize, bytes as u64, ByBytes)
}

impl RowCache {
    pub(super) fn new(bytes: usize) -> Self {
        let is_cached = |it| matches!(it, BuiltIn::Catalog | BuiltIn::Materialization);
        Self {
            rows: PerBuiltIn::from_fn(|it| is_cached(it).then(|| shelf(bytes / 16))),
            active_streams: shelf(bytes / 2),
            resolutions: shelf(bytes / 8 * 3),
            era: AtomicU64::new(0),
            doorkeeper: Doorkeeper::new(bytes / 2 / DECODED_ROW_BYTES as usize),
        }
    }

    pub(super) fn over<'a>(
        &'a self,
        projection: BuiltIn,
        rows: PublishedRows<'a>,
    ) -> CachedRows<'a> {
        CachedRows { shelf: self.rows[projection].as_ref(), rows }
    }

    pub(super) fn forget(&self, changed: &PerBuiltIn<Run>) {
        let keys = |projection: BuiltIn| changed[projection].iter().map(|(key, _)| key);
        if keys(BuiltIn::Materialization).any(is_shared_by_resolutions) {
            self.era.fetch_add(1, SeqCst);
        }
        forget(&self.resolutions, keys(BuiltIn::Materialization));
        forget(&self.active_streams, keys(BuiltIn::Catalog));
        self.row_shelves().for_each(|(projection, shelf)| forget(shelf, keys(projection)));
    }

    pub(super) fn clear(&self) {
        self.row_shelves().for_each(|(_, shelf)| shelf.clear());
        self.active_streams.clear();
        self.resolutions.clear();
    }

    fn row_shelves(&self) -> impl Iterator<Item = (BuiltIn, &Shelf)> {
        self.rows.iter().filter_map(|(projection, shelf)| Some((projection, shelf.as_ref()?)))
    }
}

fn forget<'a, T: Clone>(shelf: &Shelf<T>, keys: impl Iterator<Item = &'a [u8]>) {
    if !shelf.is_empty() {
        keys.for_each(|key| drop(shelf.remove(key)));
    }
}

impl Engine {
    pub(crate) fn load_stream(
        &self,
        tenant: &TenantName,
        id: &StreamIdentifier,
    ) -> Result<Arc<StreamMetadata>> {
        let (cache, key) = (&self.cache, record_key(tenant, id));
        if let Some(cached) = cache.active_streams.get(&key) {
            return Ok(cached.value);
        }
        self.read(tenant, |view| {
            let stream = view.load_stream(id)?;
            if cache.doorkeeper.admits(&cache.active_streams, &key) {
                let bytes = record_bytes(&stream);
                cache.active_streams.insert(key, Cached::new(Arc::clone(&stream), Some(bytes)));
            }
            Ok(stream)
        })
    }

    pub(crate) fn resolve(&self, tenant: &TenantName, id: &StreamIdentifier) -> Result<Resolution> {
        let (cache, key) = (&self.cache, resolution_key(tenant, id));
        if let Some(Cached { value: (era, resolution), .. }) = cache.resolutions.get(&key)
            && era == cache.era.load(SeqCst)
        {
            return Ok(resolution);
        }
        self.read(tenant, |view| {
            let resolution = view.resolve(id)?.map(Arc::new);
            if cache.doorkeeper.admits(&cache.resolutions, &key) {
                let bytes = resolution.as_deref().map(resolution_bytes);
                let made = (cache.era.load(SeqCst), resolution.clone());
                cache.resolutions.insert(key, Cached::new(made, bytes));
            }
            Ok(resolution)
        })
    }
}

pub(super) struct CachedRows<'a> {
    shelf: Option<&'a Shelf>,
    rows: PublishedRows<'a>,
}

impl RowSource for CachedRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.rows.get(key)
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        self.rows.scan(range, visit)
    }

    fn get_shared(&self, key: &Key, decode: RowDecoder) -> Result<Option<SharedRow>> {
        let Some(shelf) = self.shelf else { return self.rows.get_shared(key, decode) };
        if let Some(cached) = shelf.get(key) {
            return Ok(cached.value);
        }
        let stored = self.rows.get(key)?;
        let row = stored.as_ref().map(|bytes| decode(key, bytes)).transpose()?;
        shelf.insert(key.clone(), Cached::new(row.clone(), stored.map(|bytes| bytes.len())));
        Ok(row)
    }
}
