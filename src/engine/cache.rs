//! Decoded rows and finished resolutions, so that a hot read costs one hash lookup.
//!
//! It is filled only while no publication is under way, and a publication forgets what it changes
//! before anyone can see it. So a hit is current, and needs no lock.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use quick_cache::{Weighter, sync::Cache};
use streambook_model::{
    BuiltIn, Key, KeyRange, LifecycleState, PerBuiltIn, ResolvedMaterialization, Result,
    RowDecoder, RowSource, Run, SharedRow, StreamIdentifier, StreamMetadata, TenantName, Visitor,
    caching,
};

use super::{Engine, published::PublishedRows};

/// What an entry takes before its content, and what a decoded row's maps and strings add.
const ENTRY_BYTES: u64 = 160;
const DECODED_ROW_BYTES: u64 = 1600;
const DECODED_BYTES_PER_STORED_BYTE: u64 = 8;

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
    /// Only the two projections behind loads and resolution have one.
    rows: PerBuiltIn<Option<Shelf>>,
    /// Each with the era in which it was made.
    resolutions: Shelf<(u64, Resolution)>,
    /// Rises when a policy that streams share changes, which so costs the same however many do.
    era: AtomicU64,
}

fn shelf<T: Clone>(bytes: usize) -> Shelf<T> {
    Shelf::with_weighter(bytes / DECODED_ROW_BYTES as usize, bytes as u64, ByBytes)
}

impl RowCache {
    pub(super) fn new(bytes: usize) -> Self {
        let rows = PerBuiltIn::from_fn(|it| match it {
            BuiltIn::Catalog => Some(shelf(bytes / 2)),
            BuiltIn::Materialization => Some(shelf(bytes / 8)),
            _ => None,
        });
        Self { rows, resolutions: shelf(bytes / 8 * 3), era: AtomicU64::new(0) }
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
        let (shared, own): (Vec<_>, Vec<_>) =
            keys(BuiltIn::Materialization).partition(|key| caching::is_shared_by_resolutions(key));
        if !shared.is_empty() {
            self.era.fetch_add(1, SeqCst);
        }
        forget(Some(&self.resolutions), own);
        forget(self.rows[BuiltIn::Materialization].as_ref(), shared);
        forget(self.rows[BuiltIn::Catalog].as_ref(), keys(BuiltIn::Catalog));
    }

    pub(super) fn clear(&self) {
        self.rows.iter().filter_map(|(_, shelf)| shelf.as_ref()).for_each(Shelf::clear);
        self.resolutions.clear();
    }
}

fn forget<'a, T: Clone>(shelf: Option<&Shelf<T>>, keys: impl IntoIterator<Item = &'a [u8]>) {
    if let Some(shelf) = shelf {
        keys.into_iter().for_each(|key| drop(shelf.remove(key)));
    }
}

impl Engine {
    pub(crate) fn load_stream(
        &self,
        tenant: &TenantName,
        id: &StreamIdentifier,
    ) -> Result<Arc<StreamMetadata>> {
        let shelf = self.cache.rows[BuiltIn::Catalog].as_ref();
        let row = shelf.and_then(|shelf| shelf.get(&caching::record_key(tenant, id))?.value);
        match row.and_then(|row| row.downcast::<StreamMetadata>().ok()) {
            Some(stream) if stream.state == LifecycleState::Active => Ok(stream),
            _ => self.read(tenant, |view| view.load_stream(id)),
        }
    }

    pub(crate) fn resolve(&self, tenant: &TenantName, id: &StreamIdentifier) -> Result<Resolution> {
        let (RowCache { resolutions, era, .. }, key) =
            (&self.cache, caching::resolution_key(tenant, id));
        if let Some(Cached { value: (made_in, resolution), .. }) = resolutions.get(&key)
            && made_in == era.load(SeqCst)
        {
            return Ok(resolution);
        }
        self.read(tenant, |view| {
            let resolution = view.resolve(id)?.map(Arc::new);
            let stored_bytes = resolution.as_deref().map(caching::stored_bytes);
            resolutions
                .insert(key, Cached::new((era.load(SeqCst), resolution.clone()), stored_bytes));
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
