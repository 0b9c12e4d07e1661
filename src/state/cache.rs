//! The cache in front of the rows. A hot read finds its finished answer with one hash lookup, and
//! many more streams are kept as [packed rows](super::packed), which cost a decode as well.
//!
//! It is filled only while no publication is under way, and a publication invalidates what it
//! changes before anyone can see the change. So a hit is current, and needs no lock.

use std::{
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use foldhash::fast::RandomState;
use quick_cache::{Equivalent, Weighter, sync::Cache};
use streambook_model::{
    BuiltIn, Key, KeyRange, KvRecord, ResolvedMaterialization, Result, RowSource, StreamMetadata,
    Visitor,
    internal::{
        PerBuiltIn, RowDecoder, Run, SharedRow, active_record, is_shared_by_resolutions, kv_record,
        record_bytes, resolution_bytes,
    },
};

use super::{image::ImageRows, packed::PackedRows};

/// These estimate the memory of a cache entry: a fixed part, and what decoding a row adds to it.
const ENTRY_BYTES: u64 = 160;
const DECODED_ROW_BYTES: u64 = 800;
const DECODED_BYTES_PER_STORED_BYTE: u64 = 4;

/// A stream's table, or `None` if it is not materialized.
pub(super) type Resolution = Option<Arc<ResolvedMaterialization>>;
type DecodedRows = Cache<(BuiltIn, Key), Cached, ByBytes>;

/// Only these projections are cached. The others are seldom read by key.
const CACHED: [BuiltIn; 2] = [BuiltIn::Catalog, BuiltIn::Materialization];

pub(super) struct RowCache {
    decoded: DecodedRows,
    packed: PackedRows,
    /// The epoch rises when a policy that streams share changes. That invalidates every resolution
    /// in constant time.
    policy_epoch: AtomicU64,
    admission: AdmissionFilter,
}

#[derive(Clone)]
enum Decoded {
    /// A tenant, namespace, policy or table catalog. A missing row is cached too, because most
    /// namespaces have no policy and every resolution asks for one.
    Row(Option<SharedRow>),
    ActiveStream(Arc<StreamMetadata>),
    Resolution {
        policy_epoch: u64,
        resolution: Resolution,
    },
}

impl RowCache {
    pub(super) fn new(bytes: usize) -> Self {
        let decoded_bytes = bytes / 4;
        let rows = decoded_bytes / DECODED_ROW_BYTES as usize;
        Self {
            decoded: DecodedRows::with_weighter(rows, decoded_bytes as u64, ByBytes),
            packed: PackedRows::new(bytes - decoded_bytes),
            policy_epoch: AtomicU64::new(0),
            admission: AdmissionFilter::new(rows / 4),
        }
    }

    /// Returns `rows` with this cache in front of them.
    pub(super) fn over<'a>(&'a self, projection: BuiltIn, rows: ImageRows<'a>) -> CachedRows<'a> {
        CachedRows { cache: CACHED.contains(&projection).then_some(self), projection, rows }
    }

    pub(super) fn stream(&self, key: &Key) -> Option<Arc<StreamMetadata>> {
        let cached = self.decoded.get(&RowRef(BuiltIn::Catalog, key))?;
        let Decoded::ActiveStream(stream) = cached.value else { return None };
        Some(stream)
    }

    /// Decodes an active stream from its packed row, and offers it for the next read.
    pub(super) fn unpack_stream(&self, key: Key) -> Option<Arc<StreamMetadata>> {
        let stream = active_record(&self.packed.get(BuiltIn::Catalog, &key)?)?;
        self.offer_stream(key, &stream);
        Some(stream)
    }

    /// Caches a stream, if the admission filter agrees.
    pub(super) fn offer_stream(&self, key: Key, stream: &Arc<StreamMetadata>) {
        if self.admission.admits(RowRef(BuiltIn::Catalog, &key)) {
            let value = Decoded::ActiveStream(Arc::clone(stream));
            self.decoded
                .insert((BuiltIn::Catalog, key), Cached::new(value, Some(record_bytes(stream))));
        }
    }

    pub(super) fn kv_record(&self, key: &Key) -> Option<KvRecord> {
        kv_record(&self.packed.get(BuiltIn::Catalog, key)?)
    }

    pub(super) fn resolution(&self, key: &Key) -> Option<Resolution> {
        let cached = self.decoded.get(&RowRef(BuiltIn::Materialization, key))?;
        let Decoded::Resolution { policy_epoch, resolution } = cached.value else {
            return None;
        };
        (policy_epoch == self.policy_epoch.load(SeqCst)).then_some(resolution)
    }

    /// Caches a resolution, if the admission filter agrees.
    pub(super) fn offer_resolution(&self, key: Key, resolution: &Resolution) {
        if self.admission.admits(RowRef(BuiltIn::Materialization, &key)) {
            let bytes = resolution.as_deref().map(resolution_bytes);
            let policy_epoch = self.policy_epoch.load(SeqCst);
            let value = Decoded::Resolution { policy_epoch, resolution: resolution.clone() };
            self.decoded.insert((BuiltIn::Materialization, key), Cached::new(value, bytes));
        }
    }

    /// Removes everything that depends on the `changed` rows.
    pub(super) fn invalidate(&self, changed: &PerBuiltIn<Run>) {
        if self.decoded.is_empty() && self.packed.is_unused() {
            return;
        }
        if changed[BuiltIn::Materialization].iter().any(|(key, _)| is_shared_by_resolutions(key)) {
            self.policy_epoch.fetch_add(1, SeqCst);
        }
        for projection in CACHED {
            for (key, _) in changed[projection].iter() {
                self.decoded.remove(&RowRef(projection, key));
                self.packed.remove(projection, key);
            }
        }
    }

    pub(super) fn clear(&self) {
        self.decoded.clear();
        self.packed.clear();
    }
}

/// Finds a decoded row without a copy of its key.
#[derive(Hash)]
struct RowRef<'a>(BuiltIn, &'a [u8]);

impl Equivalent<(BuiltIn, Key)> for RowRef<'_> {
    fn equivalent(&self, (projection, key): &(BuiltIn, Key)) -> bool {
        self.0 == *projection && *self.1 == **key
    }
}

#[derive(Clone)]
struct Cached {
    value: Decoded,
    bytes: u64,
}

impl Cached {
    fn new(value: Decoded, stored_bytes: Option<usize>) -> Self {
        let decoded = |stored| DECODED_ROW_BYTES + DECODED_BYTES_PER_STORED_BYTE * stored as u64;
        Self { value, bytes: stored_bytes.map_or(0, decoded) }
    }
}

#[derive(Clone)]
struct ByBytes;

impl Weighter<(BuiltIn, Key), Cached> for ByBytes {
    fn weight(&self, (_, key): &(BuiltIn, Key), cached: &Cached) -> u64 {
        ENTRY_BYTES + key.len() as u64 + cached.bytes
    }
}

/// This admits a row only on its second recent miss. Otherwise a caller that reads each stream once
/// would pay for an eviction every time, and gain nothing.
struct AdmissionFilter {
    hasher: RandomState,
    /// Each slot holds 32-bit tags of its last two misses, so two hot keys cannot keep each other out.
    recent_misses: Box<[AtomicU64]>,
}

impl AdmissionFilter {
    fn new(slots: usize) -> Self {
        let recent_misses = (0..slots).map(|_| 0.into()).collect();
        Self { hasher: RandomState::default(), recent_misses }
    }

    /// Records a miss of `row`, and returns whether to cache it.
    fn admits(&self, row: RowRef<'_>) -> bool {
        let hash = self.hasher.hash_one(row);
        let slot = &self.recent_misses[hash as usize % self.recent_misses.len()];
        let tag = hash >> 32;
        let missed = slot.load(Relaxed);
        slot.store(missed << 32 | tag, Relaxed);
        tag == missed >> 32 || tag == missed & u64::from(u32::MAX)
    }
}

pub(super) struct CachedRows<'a> {
    cache: Option<&'a RowCache>,
    projection: BuiltIn,
    rows: ImageRows<'a>,
}

impl RowSource for CachedRows<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let Some(RowCache { packed, .. }) = self.cache else { return self.rows.get(key) };
        if let Some(value) = packed.get(self.projection, key) {
            return Ok(Some(value));
        }
        Ok(self.rows.get(key)?.inspect(|value| packed.insert(self.projection, key, value)))
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        self.rows.scan(range, visit)
    }

    fn get_shared(&self, key: &Key, decode: RowDecoder) -> Result<Option<SharedRow>> {
        let Some(RowCache { decoded, .. }) = self.cache else {
            return self.rows.get_shared(key, decode);
        };
        let cached = decoded.get(&RowRef(self.projection, key));
        if let Some(Cached { value: Decoded::Row(row), .. }) = cached {
            return Ok(row);
        }
        let stored = self.rows.get(key)?;
        let row = stored.as_ref().map(|bytes| decode(key, bytes)).transpose()?;
        let cached = Cached::new(Decoded::Row(row.clone()), stored.map(|bytes| bytes.len()));
        decoded.insert((self.projection, key.clone()), cached);
        Ok(row)
    }
}
