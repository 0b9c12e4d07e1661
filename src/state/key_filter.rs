//! A Bloom filter of the keys that `derived/` holds for streams and tombstones.
//!
//! Every create looks up two rows that do not exist. Without the filter, RocksDB would search each
//! of its files for them.

use std::{
    ops::ControlFlow,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Release},
    },
};

use fastbloom::AtomicBloomFilter;
use foldhash::fast::RandomState;
use streambook_model::{
    BuiltIn, KeyRange, Result, RowSource,
    internal::{PerBuiltIn, Run},
};

const FILTERED: [BuiltIn; 2] = [BuiltIn::Catalog, BuiltIn::Tombstones];

/// The filter has a fixed size and never removes a key. As it fills up it saves fewer lookups, but
/// it stays correct.
pub(super) struct KeyFilter {
    bloom: AtomicBloomFilter<RandomState>,
    /// This is set once the keys that were flushed before the filter existed have been inserted.
    is_complete: AtomicBool,
}

impl KeyFilter {
    pub(super) fn new(bytes: usize) -> Self {
        let bloom = AtomicBloomFilter::with_num_bits(8 * bytes).hasher(RandomState::default());
        Self { bloom: bloom.hashes(3), is_complete: false.into() }
    }

    /// Returns true only if the row is certainly not in `derived/`.
    pub(super) fn rules_out(&self, projection: BuiltIn, key: &[u8]) -> bool {
        FILTERED.contains(&projection)
            && self.is_complete.load(Acquire)
            && !self.bloom.contains(without_table(key))
    }

    /// Inserts the keys of rows that are about to be flushed.
    pub(super) fn insert_keys(&self, rows: &PerBuiltIn<Run>) {
        for projection in FILTERED {
            for (key, _) in rows[projection].iter() {
                self.bloom.insert(without_table(key));
            }
        }
    }

    /// Inserts the keys that were flushed before the filter existed. The filter stays incomplete if
    /// `check_wanted` or a read fails.
    pub(super) fn fill<R: RowSource>(
        &self,
        flushed_rows: impl Fn(BuiltIn) -> R,
        check_wanted: impl Fn() -> Result<()>,
    ) -> Result<()> {
        for projection in FILTERED {
            flushed_rows(projection).scan(&KeyRange::all(), &mut |key, _| {
                self.bloom.insert(without_table(key));
                check_wanted()?;
                Ok(ControlFlow::Continue(()))
            })?;
        }
        self.is_complete.store(true, Release);
        Ok(())
    }
}

/// A stream and its tombstone then share their bits, so a create waits for memory only once.
fn without_table(key: &[u8]) -> &[u8] {
    key.get(1..).unwrap_or_default()
}
