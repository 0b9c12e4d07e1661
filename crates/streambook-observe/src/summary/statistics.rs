//! Computes a feed's summary from its blocks, or updates it from the blocks that changed.

use std::io;

use serde::{Deserialize, Serialize};
use streambook_model::{FeedKey, Observation, UnixMs};

use super::{
    blocks::{Block, BlockStore},
    median::{GapHistogram, MiddleGaps},
    merge::merge,
};

/// A feed with fewer rows is merged so quickly that keeping its [`MiddleGaps`] would save nothing.
const UPDATABLE_ROWS_MIN: u64 = 1024;

/// The statistics of one feed's rows that an observation reports.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    rows: u64,
    first_ms: u64,
    last_ms: u64,
    median_gap_ms: u64,
    /// What a later run needs to update the median.
    middle: Option<Box<MiddleGaps>>,
}

/// A feed's blocks, compared with those that its cached summary covers.
#[derive(Default)]
pub(crate) struct FeedBlocks<'a> {
    pub kept: Vec<&'a Block>,
    pub removed: Vec<&'a Block>,
    pub added: Vec<&'a Block>,
}

impl FeedBlocks<'_> {
    fn current(&self) -> impl Iterator<Item = &Block> {
        self.kept.iter().chain(&self.added).copied()
    }

    fn first_ms(&self) -> u64 {
        self.current().map(|block| block.first_ms).min().unwrap_or(0)
    }
}

fn count_rows<'a>(blocks: impl Iterator<Item = &'a Block>) -> u64 {
    blocks.map(|block| u64::from(block.rows)).sum()
}

impl Summary {
    /// Merges all of the feed's blocks. With `is_cached`, the summary can be updated later.
    pub fn of(blocks: &FeedBlocks, store: &BlockStore, is_cached: bool) -> io::Result<Self> {
        let rows = count_rows(blocks.current());
        let mut gaps = GapHistogram::new(rows);
        let last_ms = merge(blocks.current().collect(), store, |gap| gaps.add(gap))?;
        let middle = if is_cached && rows >= UPDATABLE_ROWS_MIN { gaps.middle() } else { None };
        Ok(Self {
            rows,
            first_ms: blocks.first_ms(),
            last_ms: last_ms.unwrap_or(0),
            median_gap_ms: gaps.median().unwrap_or(0),
            middle: middle.map(Box::new),
        })
    }

    /// Returns what [`Summary::of`] would, by merging only the times from the earliest change on.
    /// Returns `None` if that would save no work, or does not give the median.
    pub fn updated(&self, blocks: &FeedBlocks, store: &BlockStore) -> io::Result<Option<Self>> {
        let FeedBlocks { kept, removed, added } = blocks;
        let Some(change) = removed.iter().chain(added).min_by_key(|block| block.first_ms) else {
            return Ok(Some(self.clone()));
        };
        let Some(mut middle) = self.middle.clone() else { return Ok(None) };

        // `recent` holds every kept time from one that precedes the change. Any earlier time in it
        // gives the same gaps in both merges below, so those cancel out.
        let last = Block::single(change.feed, self.last_ms);
        let recent = if removed.is_empty() && change.first_ms >= self.last_ms {
            vec![&last]
        } else {
            let starts = kept.iter().map(|block| block.first_ms);
            let from_ms = starts.filter(|ms| *ms <= change.first_ms).max().unwrap_or(0);
            kept.iter().copied().filter(|block| block.last_ms_max() >= from_ms).collect()
        };
        let before = [&recent[..], removed].concat();
        let after = [&recent[..], added].concat();
        let rows = count_rows(blocks.current());
        if count_rows(before.iter().chain(&after).copied()) > rows {
            return Ok(None);
        }
        merge(before, store, |gap| middle.add(gap, -1))?;
        let last_ms = merge(after, store, |gap| middle.add(gap, 1))?;
        Ok(middle.median(rows.saturating_sub(1)).map(|median_gap_ms| Self {
            rows,
            first_ms: blocks.first_ms(),
            last_ms: last_ms.unwrap_or(0),
            median_gap_ms,
            middle: Some(middle),
        }))
    }

    pub fn observation(&self, key: FeedKey, observed_at: UnixMs) -> Observation {
        Observation::new(key)
            .with_row_count(self.rows)
            .with_first_seen_ms(UnixMs::new(self.first_ms))
            .with_last_seen_ms(UnixMs::new(self.last_ms))
            .with_measured_cadence_ms(self.median_gap_ms.try_into().unwrap_or(u32::MAX))
            .with_observed_at(observed_at)
    }
}
