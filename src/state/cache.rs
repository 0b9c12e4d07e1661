//! A cache of decoded rows and finished resolutions, so that a hot read costs one hash lookup.
//!
//! It is filled only while no publication is under way, and a publication invalidates what it
//! changes before anyone can see the change. So a hit is current, and needs no lock.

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
    BuiltIn, Key, KeyRange, ResolvedMaterialization, Result, RowSource, StreamMetadata, Visitor,
    internal::{
        PerBuiltIn, RowDecoder, Run, SharedRow, is_shared_by_resolutions, record_bytes,
        resolution_bytes,
    },
};

use super::image::ImageRows;

/// These estimate the memory of a cache entry: a fixed part, and what decoding a row adds to it.
const ENTRY_BYTES: u64 = 160;
const DECODED_ROW_BYTES: u64 = 800;
const DECODED_BYTES_PER_STORED_BYTE: u64 = 4;

/// A stream's table, or `None` if it is not materialized.
pub(super) type Resolution = Option<Arc<ResolvedMaterialization>>;
type SizedCache<T> = Cache<Key, Cached<T>, ByBytes>;

pub(super) struct RowCache {
    /// Tenants, namespaces, policies and table catalogs, which only two projections hold. A missing
    /// row is cached too, because most namespaces have no policy and every resolution asks for one.
    rows: PerBuiltIn<Option<SizedCache<Option<SharedRow>>>>,
    active_streams: SizedCache<Arc<StreamMetadata>>,
    /// Each resolution is kept with the policy epoch in which it was made.
    resolutions: SizedCache<(u64, Resolution)>,
    /// The epoch rises when a policy that streams share changes. That invalidates every resolution
    /// in constant time.
    policy_epoch: AtomicU64,
    admission: AdmissionFilter,
}

impl RowCache {
    pub(super) fn new(bytes: usize) -> Self {
        let is_cached = |it| matches!(it, BuiltIn::Catalog | BuiltIn::Materialization);
        Self {
            rows: PerBuiltIn::from_fn(|it| is_cached(it).then(|| sized_cache(bytes / 16))),
            active_streams: sized_cache(bytes / 2),
            resolutions: sized_cache(bytes / 8 * 3),
            policy_epoch: AtomicU64::new(0),
            admission: AdmissionFilter::new(bytes / 2 / DECODED_ROW_BYTES as usize),
        }
    }

    /// Returns `rows` with this cache in front of them.
    pub(super) fn over<'a>(&'a self, projection: BuiltIn, rows: ImageRows<'a>) -> CachedRows<'a> {
        CachedRows { cache: self.rows[projection].as_ref(), rows }
    }

    pub(super) fn stream(&self, key: &Key) -> Option<Arc<StreamMetadata>> {
        Some(self.active_streams.get(key)?.value)
    }

    /// Caches a stream, if the admission filter agrees.
    pub(super) fn offer_stream(&self, key: Key, stream: &Arc<StreamMetadata>) {
        if self.admission.admits(&self.active_streams, &key) {
            let cached = Cached::new(Arc::clone(stream), Some(record_bytes(stream)));
            self.active_streams.insert(key, cached);
        }
    }

    pub(super) fn resolution(&self, key: &Key) -> Option<Resolution> {
        let (epoch, resolution) = self.resolutions.get(key)?.value;
        (epoch == self.policy_epoch.load(SeqCst)).then_some(resolution)
    }

    /// Caches a resolution, if the admission filter agrees.
    pub(super) fn offer_resolution(&self, key: Key, resolution: &Resolution) {
        if self.admission.admits(&self.resolutions, &key) {
            let bytes = resolution.as_deref().map(resolution_bytes);
            let value = (self.policy_epoch.load(SeqCst), resolution.clone());
            self.resolutions.insert(key, Cached::new(value, bytes));
        }
    }

    /// Removes everything that depends on the `changed` rows.
    pub(super) fn invalidate(&self, changed: &PerBuiltIn<Run>) {
        let policies = &changed[BuiltIn::Materialization];
        if policies.iter().any(|(key, _)| is_shared_by_resolutions(key)) {
            self.policy_epoch.fetch_add(1, SeqCst);
        }
        remove_keys(&self.resolutions, policies);
        remove_keys(&self.active_streams, &changed[BuiltIn::Catalog]);
        for (projection, cache) in self.rows.iter() {
            if let Some(cache) = cache {
                remove_keys(cache, &changed[projection]);
            }
        }
    }

    pub(super) fn clear(&self) {
        for cache in self.rows.iter().filter_map(|(_, cache)| cache.as_ref()) {
            cache.clear();
        }
        self.active_streams.clear();
        self.resolutions.clear();
    }
}

fn sized_cache<T: Clone>(bytes: usize) -> SizedCache<T> {
    SizedCache::with_weighter(bytes / DECODED_ROW_BYTES as usize, bytes as u64, ByBytes)
}

fn remove_keys<T: Clone>(cache: &SizedCache<T>, changed: &Run) {
    if cache.is_empty() {
        return;
    }
    for (key, _) in changed.iter() {
        cache.remove(key);
    }
}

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

/// Once a cache is half full, this admits a key only on its second recent miss. Otherwise a caller
/// that reads each stream once would pay for an eviction every time, and gain nothing.
struct AdmissionFilter {
    hasher: RandomState,
    /// Each slot holds 32-bit tags of its last two misses, so two hot keys cannot keep each other out.
    recent_misses: Box<[AtomicU64]>,
}

impl AdmissionFilter {
    fn new(slots: usize) -> Self {
        Self { hasher: RandomState::new(), recent_misses: (0..slots).map(|_| 0.into()).collect() }
    }

    /// Records a miss of `key`, and returns whether to cache it.
    fn admits<T: Clone>(&self, cache: &SizedCache<T>, key: &Key) -> bool {
        if cache.weight() < cache.capacity() / 2 {
            return true;
        }
        let hash = self.hasher.hash_one(key);
        let slot = &self.recent_misses[hash as usize % self.recent_misses.len()];
        let tag = hash >> 32;
        let missed = slot.load(Relaxed);
        slot.store(missed << 32 | tag, Relaxed);
        tag == missed >> 32 || tag == missed & u64::from(u32::MAX)
    }
}

pub(super) struct CachedRows<'a> {
    cache: Option<&'a SizedCache<Option<SharedRow>>>,
    rows: ImageRows<'a>,
}

impl RowSource for CachedRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        self.rows.get(key)
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        self.rows.scan(range, visit)
    }

    fn get_shared(&self, key: &Key, decode: RowDecoder) -> Result<Option<SharedRow>> {
        let Some(cache) = self.cache else { return self.rows.get_shared(key, decode) };
        if let Some(cached) = cache.get(key) {
            return Ok(cached.value);
        }
        let stored = self.rows.get(key)?;
        let row = stored.as_ref().map(|bytes| decode(key, bytes)).transpose()?;
        cache.insert(key.clone(), Cached::new(row.clone(), stored.map(|bytes| bytes.len())));
        Ok(row)
    }
}
