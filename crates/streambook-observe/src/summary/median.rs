//! Merges a feed's blocks in time order, and finds the exact median gap.

use std::{cmp::Reverse, collections::BinaryHeap, io};

use serde::{Deserialize, Serialize};
use streambook_model::{FeedKey, Observation, UnixMs};

use super::blocks::{Block, BlockStore, next_gap};

/// Gaps below this are counted in a histogram. Longer ones are stored one by one, which is bounded
/// because only so many of them fit in a century.
const HISTOGRAM_MS: usize = 1 << 17;

/// The statistics of one feed's rows that an observation reports.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    rows: u64,
    first_ms: u64,
    last_ms: u64,
    median_gap_ms: u64,
}

/// A position in a block that is being merged. Cursors are ordered by their current time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct BlockCursor {
    time_ms: u64,
    /// The block's number. It is unique, so a comparison never reaches the later fields.
    number: usize,
    offset: usize,
    packed: Box<[u8]>,
}

impl Summary {
    /// Merges the blocks of one feed. A block is read only once the merge reaches its first time.
    pub fn of(blocks: &[&Block], store: &BlockStore) -> io::Result<Self> {
        let mut blocks = blocks.to_vec();
        blocks.sort_unstable_by_key(|block| block.first_ms);
        let Some(first_ms) = blocks.first().map(|block| block.first_ms) else {
            return Ok(Self::default());
        };
        let rows = blocks.iter().map(|block| u64::from(block.rows)).sum();
        let mut gaps = GapHistogram::new(rows);
        let mut last_ms = None;
        let mut unopened = blocks.into_iter().enumerate().peekable();
        let mut open = BinaryHeap::<Reverse<BlockCursor>>::new();
        loop {
            let earliest = |open: &BinaryHeap<Reverse<BlockCursor>>| {
                open.peek().map_or(u64::MAX, |it| it.0.time_ms)
            };
            while let Some((number, block)) =
                unopened.next_if(|(_, it)| it.first_ms < earliest(&open))
            {
                let packed = store.read(block)?.into();
                open.push(Reverse(BlockCursor {
                    time_ms: block.first_ms,
                    number,
                    offset: 0,
                    packed,
                }));
            }
            let Some(Reverse(mut cursor)) = open.pop() else { break };
            let until_ms =
                earliest(&open).min(unopened.peek().map_or(u64::MAX, |(_, it)| it.first_ms));
            if let Some(last_ms) = last_ms {
                gaps.add(cursor.time_ms - last_ms);
            }
            // The merge stays in this block for as long as no other has an earlier time.
            loop {
                last_ms = Some(cursor.time_ms);
                let Some(gap) = next_gap(&cursor.packed, &mut cursor.offset) else { break };
                cursor.time_ms = cursor.time_ms.saturating_add(gap);
                if cursor.time_ms > until_ms {
                    open.push(Reverse(cursor));
                    break;
                }
                gaps.add(gap);
            }
        }
        Ok(Self {
            rows,
            first_ms,
            last_ms: last_ms.unwrap_or(first_ms),
            median_gap_ms: gaps.median(),
        })
    }

    pub fn observation(self, key: FeedKey, observed_at: UnixMs) -> Observation {
        Observation::new(key)
            .with_row_count(self.rows)
            .with_first_seen_ms(UnixMs::new(self.first_ms))
            .with_last_seen_ms(UnixMs::new(self.last_ms))
            .with_measured_cadence_ms(self.median_gap_ms.try_into().unwrap_or(u32::MAX))
            .with_observed_at(observed_at)
    }
}

struct GapHistogram {
    /// The count of each gap in milliseconds. It is empty for a feed with so few rows that storing
    /// every gap is cheaper.
    counts: Vec<u64>,
    /// The gaps that `counts` has no bucket for.
    long_gaps: Vec<u64>,
}

impl GapHistogram {
    fn new(rows: u64) -> Self {
        let buckets = if rows > HISTOGRAM_MS as u64 { HISTOGRAM_MS } else { 0 };
        Self { counts: vec![0; buckets], long_gaps: Vec::new() }
    }

    #[inline]
    fn add(&mut self, gap: u64) {
        match usize::try_from(gap).ok().and_then(|gap| self.counts.get_mut(gap)) {
            Some(count) => *count += 1,
            None => self.long_gaps.push(gap),
        }
    }

    /// Returns the median. For an even number of gaps, that is the mean of the middle two, rounded
    /// down.
    fn median(mut self) -> u64 {
        match self.counts.iter().sum::<u64>() + self.long_gaps.len() as u64 {
            0 => 0,
            total => self.nth_smallest((total - 1) / 2).midpoint(self.nth_smallest(total / 2)),
        }
    }

    fn nth_smallest(&mut self, mut rank: u64) -> u64 {
        for (gap, count) in (0..).zip(&self.counts) {
            match rank.checked_sub(*count) {
                Some(rest) => rank = rest,
                None => return gap,
            }
        }
        *self.long_gaps.select_nth_unstable(rank as usize).1
    }
}
