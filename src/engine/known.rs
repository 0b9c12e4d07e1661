//! A filter of the keys that `derived/` holds for streams and tombstones.
//!
//! Every create asks for two rows that are not there, and RocksDB would ask each of its files.

use std::{
    ops::ControlFlow,
    sync::atomic::{
        AtomicBool,
        Ordering::{Acquire, Release},
    },
};

use fastbloom::AtomicBloomFilter;
use foldhash::fast::RandomState;
use streambook_model::{BuiltIn, KeyRange, Result, RowSource};

use super::closed;

const FILTERED: [BuiltIn; 2] = [BuiltIn::Catalog, BuiltIn::Tombstones];

/// It never forgets a key, and has a fixed size. So as it fills, it only saves fewer lookups.
pub(super) struct KnownKeys {
    filter: AtomicBloomFilter<RandomState>,
    /// Whether it has the keys that were there before it.
    is_complete: AtomicBool,
}

impl KnownKeys {
    pub(super) fn new(bytes: usize) -> Self {
        let filter = AtomicBloomFilter::with_num_bits(8 * bytes).hasher(RandomState::default());
        Self { filter: filter.hashes(3), is_complete: false.into() }
    }

    /// True only if the row is surely not in `derived/`.
    pub(super) fn rules_out(&self, projection: BuiltIn, key: &[u8]) -> bool {
        FILTERED.contains(&projection)
            && self.is_complete.load(Acquire)
            && !self.filter.contains(key)
    }

    /// For keys that are about to be written.
    pub(super) fn note<'a>(&self, projection: BuiltIn, keys: impl Iterator<Item = &'a [u8]>) {
        for key in keys.take_while(|_| FILTERED.contains(&projection)) {
            self.filter.insert(key);
        }
    }

    /// Takes in the keys that were there before it, for as long as it `is_wanted`.
    pub(super) fn complete<R: RowSource>(
        &self,
        rows_of: impl Fn(BuiltIn) -> R,
        is_wanted: impl Fn() -> bool,
    ) -> Result<()> {
        for projection in FILTERED {
            rows_of(projection).scan(&KeyRange::all(), &mut |key, _| {
                self.filter.insert(key);
                is_wanted().then_some(ControlFlow::Continue(())).ok_or_else(closed)
            })?;
        }
        self.is_complete.store(true, Release);
        Ok(())
    }
}
