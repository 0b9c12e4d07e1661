//! Finished changes to a projection, in key order.

use std::{cmp::Reverse, fmt, hint::black_box, ops::ControlFlow, sync::OnceLock};

use fastbloom::BloomFilter;
use foldhash::fast::FixedState;
use itertools::{Either, Itertools};

use super::{KeyRange, RowSource, Visitor};
use crate::error::Result;

/// A key with its new bytes, or with `None` for a deletion.
type Row<'a> = (&'a [u8], Option<&'a [u8]>);

/// In a run shorter than this, a binary search is as fast as a filter.
const FILTERED_ROWS_MIN: usize = 16;
const FILTER_BITS_PER_KEY: usize = 16;
const PREFETCHED_ROWS: usize = 32;

/// Where a key, and after it any value, lie in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Write {
    pub(super) start: usize,
    key_length: u32,
    value_length: u32,
}

impl Write {
    /// This value length marks a deletion. No real value is nearly that long.
    const DELETED: u32 = u32::MAX;

    pub(super) fn deletion(start: usize, key_length: usize) -> Self {
        Self { start, key_length: key_length as u32, value_length: Self::DELETED }
    }

    pub(super) fn ending_at(self, end: usize) -> Self {
        Self { value_length: (end - self.start) as u32 - self.key_length, ..self }
    }

    pub(super) fn key(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..][..self.key_length as usize]
    }

    pub(super) fn value(self, bytes: &[u8]) -> Option<&[u8]> {
        let after_key = &bytes[self.start + self.key_length as usize..];
        (self.value_length != Self::DELETED).then(|| &after_key[..self.value_length as usize])
    }

    pub(super) fn row(self, bytes: &[u8]) -> Row<'_> {
        (self.key(bytes), self.value(bytes))
    }

    /// Brings the start of the row into the processor's cache.
    fn touch(self, bytes: &[u8]) {
        for offset in [0, 64, 128] {
            black_box(bytes.get(self.start + offset).copied());
        }
    }
}

/// The result of [`Changes`](super::Changes): one write for each key, in key order.
#[derive(Default)]
pub struct Run {
    bytes: Vec<u8>,
    writes: Vec<Write>,
    /// A filter of the keys, built on the first lookup. Most lookups are for names that do not
    /// exist yet.
    filter: OnceLock<BloomFilter<FixedState>>,
}

impl Run {
    /// Of several writes to one key, the one that lies last in `bytes` counts.
    pub(super) fn new(bytes: Vec<u8>, writes: impl Iterator<Item = Write>) -> Self {
        let mut unsorted: Vec<_> = writes.map(|write| (0, write)).collect();
        let mut writes = Vec::with_capacity(unsorted.len());
        sort(&mut unsorted, &bytes, 0, &mut writes);
        Self { bytes, writes, filter: OnceLock::new() }
    }

    /// Merges `runs`, which are oldest first, into one run with the same effect.
    pub fn merged(runs: &[&Self]) -> Self {
        let mut bytes = Vec::with_capacity(runs.iter().map(|run| run.bytes.len()).sum());
        let mut writes = Vec::with_capacity(runs.iter().map(|run| run.len()).sum());
        for (key, change) in Self::merged_rows(runs) {
            let deletion = Write::deletion(bytes.len(), key.len());
            bytes.extend_from_slice(key);
            bytes.extend_from_slice(change.unwrap_or_default());
            writes.push(change.map_or(deletion, |_| deletion.ending_at(bytes.len())));
        }
        Self { bytes, writes, filter: OnceLock::new() }
    }

    /// The last change to each key among `runs`, which are oldest first, in key order.
    pub fn merged_rows<'a>(runs: &[&'a Self]) -> impl Iterator<Item = Row<'a>> {
        if let [only] = runs {
            return Either::Left(only.iter());
        }
        let numbered = runs
            .iter()
            .enumerate()
            .map(|(position, run)| run.iter().map(move |row| (row, position)));
        let newest_first = numbered
            .kmerge_by(|((a, _), a_at), ((b, _), b_at)| (a, Reverse(a_at)) < (b, Reverse(b_at)));
        Either::Right(newest_first.map(|(row, _)| row).dedup_by(|(a, _), (b, _)| a == b))
    }

    /// How many keys changed.
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// Whether no key changed.
    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Estimates the memory that the run holds.
    pub fn bytes(&self) -> usize {
        self.bytes.len() + self.writes.len() * size_of::<Write>()
    }

    /// Each changed key, in order, with its new bytes or `None` for a deletion.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        self.writes.chunks(PREFETCHED_ROWS).flat_map(|writes| {
            // The rows lie in the order in which they were written. Touching several in a tight
            // loop lets the processor wait for all their cache misses at once.
            for write in writes {
                write.touch(&self.bytes);
            }
            writes.iter().map(|write| write.row(&self.bytes))
        })
    }

    /// Returns the new bytes of `key`, `Some(None)` if it was deleted, or `None` if it did not
    /// change.
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        if self.len() >= FILTERED_ROWS_MIN && !self.filter().contains(key) {
            return None;
        }
        let position =
            self.writes.binary_search_by(|write| write.key(&self.bytes).cmp(key)).ok()?;
        Some(self.writes[position].value(&self.bytes))
    }

    /// Scans `base` as it is with these changes.
    ///
    /// # Errors
    /// The storage or the visitor failed.
    pub fn scan_over(
        &self,
        base: &dyn RowSource,
        range: &KeyRange,
        visit: &mut Visitor<'_>,
    ) -> Result<()> {
        let before = |key: &[u8]| self.writes.partition_point(|it| it.key(&self.bytes) < key);
        let end = range.end().map_or(self.len(), |end| before(end));
        let changed = self.writes[before(range.start())..end].iter().map(|it| it.row(&self.bytes));
        scan_through(changed, base, range, visit)
    }

    fn filter(&self) -> &BloomFilter<FixedState> {
        self.filter.get_or_init(|| {
            let builder = BloomFilter::with_num_bits(self.len() * FILTER_BITS_PER_KEY);
            let mut filter = builder.hasher(FixedState::default()).hashes(3);
            for (key, _) in self.iter() {
                filter.insert(key);
            }
            filter
        })
    }
}

/// The output shows no values, since they may hold secrets.
impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").field("rows", &self.len()).finish_non_exhaustive()
    }
}

/// Adds the last write to each key to `sorted`. The keys are equal in their first `depth` bytes.
///
/// Keys share long prefixes and lie far apart in memory, so comparing them is slow. This orders
/// them by a copy of their next few bytes, and goes deeper only among those that tie.
fn sort(writes: &mut [(u128, Write)], bytes: &[u8], depth: usize, sorted: &mut Vec<Write>) {
    const STEP: usize = size_of::<u128>();
    if writes.len() <= 8 || depth >= 8 * STEP {
        let key = |(_, write): &(u128, Write)| write.key(bytes);
        writes.sort_unstable_by(|a, b| key(a).cmp(key(b)).then(b.1.start.cmp(&a.1.start)));
        sorted.extend(writes.chunk_by(|a, b| key(a) == key(b)).map(|same| same[0].1));
        return;
    }
    for (next_bytes, write) in writes.iter_mut() {
        let rest = write.key(bytes).get(depth..).unwrap_or_default();
        let mut padded = [0; STEP];
        let length = rest.len().min(STEP);
        padded[..length].copy_from_slice(&rest[..length]);
        *next_bytes = u128::from_be_bytes(padded);
    }
    writes.sort_unstable_by_key(|&(next_bytes, _)| next_bytes);
    for tied in writes.chunk_by_mut(|a, b| a.0 == b.0) {
        sort(tied, bytes, depth + STEP, sorted);
    }
}

/// Merges `changed`, which lie within `range` and in key order, into a scan of `base`.
pub(super) fn scan_through<'a>(
    changed: impl Iterator<Item = Row<'a>>,
    base: &dyn RowSource,
    range: &KeyRange,
    visit: &mut Visitor<'_>,
) -> Result<()> {
    let mut changed = changed.peekable();
    if changed.peek().is_none() {
        return base.scan(range, visit);
    }
    let mut flow = ControlFlow::Continue(());
    let mut emit = |key: &[u8], bytes: Option<&[u8]>| -> Result<_> {
        if let (ControlFlow::Continue(()), Some(bytes)) = (flow, bytes) {
            flow = visit(key, bytes)?;
        }
        Ok(flow)
    };
    base.scan(range, &mut |key, bytes| {
        while let Some((earlier, change)) = changed.next_if(|&(other, _)| other < key) {
            if emit(earlier, change)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        let replacement = changed.next_if(|&(other, _)| other == key);
        emit(key, replacement.map_or(Some(bytes), |(_, change)| change))
    })?;
    for (key, change) in changed {
        if emit(key, change)?.is_break() {
            break;
        }
    }
    Ok(())
}
