//! Merges a feed's blocks in time order, and finds the exact median gap.

use std::{cmp::Reverse, collections::BinaryHeap, io};

use serde::{Deserialize, Serialize};
use streambook_model::{FeedKey, Observation, UnixMs};

use super::{Block, BlockStore, blocks::next_gap};

/// Gaps below this are counted by value. Longer ones are kept, and only so many fit in a century.
const COUNTED_MS: usize = 1 << 17;

/// All that an observation says of a feed's rows.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    rows: u64,
    first_ms: u64,
    last_ms: u64,
    median_gap_ms: u64,
}

/// A block that is being merged, ordered by the time that it stands at.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cursor {
    time_ms: u64,
    /// Unique, so that comparison ends here.
    number: usize,
    at: usize,
    packed: Box<[u8]>,
}

impl Summary {
    pub fn of(blocks: &[&Block], store: &BlockStore) -> io::Result<Self> {
        let mut blocks = blocks.to_vec();
        blocks.sort_unstable_by_key(|block| block.first_ms);
        let Some(first_ms) = blocks.first().map(|block| block.first_ms) else {
            return Ok(Self::default());
        };
        let rows = blocks.iter().map(|block| u64::from(block.rows)).sum();
        let mut gaps = Gaps::new(rows);
        let mut last_ms = None;
        let mut waiting = blocks.into_iter().enumerate().peekable();
        let mut open = BinaryHeap::<Reverse<Cursor>>::new();
        loop {
            let earliest = |open: &BinaryHeap<Reverse<Cursor>>| {
                open.peek().map_or(u64::MAX, |it| it.0.time_ms)
            };
            while let Some((number, block)) =
                waiting.next_if(|(_, it)| it.first_ms < earliest(&open))
            {
                let packed = store.read(block)?.into();
                open.push(Reverse(Cursor { time_ms: block.first_ms, number, at: 0, packed }));
            }
            let Some(Reverse(mut cursor)) = open.pop() else { break };
            let until_ms =
                earliest(&open).min(waiting.peek().map_or(u64::MAX, |(_, it)| it.first_ms));
            if let Some(last_ms) = last_ms {
                gaps.add(cursor.time_ms - last_ms);
            }
            // Stay in this block for as long as no other has an earlier time.
            loop {
                last_ms = Some(cursor.time_ms);
                let Some(gap) = next_gap(&cursor.packed, &mut cursor.at) else { break };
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

struct Gaps {
    /// Empty for a feed with so few rows that keeping every gap is cheaper.
    counts: Vec<u64>,
    kept: Vec<u64>,
}

impl Gaps {
    fn new(rows: u64) -> Self {
        let counted = if rows > COUNTED_MS as u64 { COUNTED_MS } else { 0 };
        Self { counts: vec![0; counted], kept: Vec::new() }
    }

    #[inline]
    fn add(&mut self, gap: u64) {
        match usize::try_from(gap).ok().and_then(|gap| self.counts.get_mut(gap)) {
            Some(count) => *count += 1,
            None => self.kept.push(gap),
        }
    }

    /// Of an even number of gaps, the mean of the middle two, rounded down.
    fn median(mut self) -> u64 {
        match self.counts.iter().sum::<u64>() + self.kept.len() as u64 {
            0 => 0,
            total => self.ranked((total - 1) / 2).midpoint(self.ranked(total / 2)),
        }
    }

    fn ranked(&mut self, mut rank: u64) -> u64 {
        for (gap, count) in (0..).zip(&self.counts) {
            match rank.checked_sub(*count) {
                Some(rest) => rank = rest,
                None => return gap,
            }
        }
        *self.kept.select_nth_unstable(rank as usize).1
    }
}
