//! Counts the gaps between a feed's rows, and finds their exact median.

use serde::{Deserialize, Serialize};

/// Gaps below this are counted in a histogram. Longer ones are stored one by one, which is bounded
/// because only so many of them fit in a century.
const HISTOGRAM_MS: usize = 1 << 17;
/// A new [`MiddleGaps`] reaches this many ranks to either side of the median.
const MIDDLE_RANKS: u64 = 32;
/// A [`MiddleGaps`] that has grown beyond this many different gaps is made anew.
const MIDDLE_GAPS_MAX: usize = 256;

/// Returns the median of `total` gaps. For an even number, that is the mean of the middle two,
/// rounded down.
fn median(total: u64, mut nth_smallest: impl FnMut(u64) -> Option<u64>) -> Option<u64> {
    Some(nth_smallest(total.checked_sub(1)? / 2)?.midpoint(nth_smallest(total / 2)?))
}

/// Returns the gap of this rank, from 0, given each gap and its count in ascending order. If there
/// are too few, the error is the rank among the gaps after them.
fn nth_counted(counts: impl Iterator<Item = (u64, u64)>, mut rank: u64) -> Result<u64, u64> {
    for (gap, count) in counts {
        match rank.checked_sub(count) {
            Some(rest) => rank = rest,
            None => return Ok(gap),
        }
    }
    Err(rank)
}

/// All gaps of a feed.
pub(super) struct GapHistogram {
    /// The count of each gap in milliseconds. It is empty for a feed with so few rows that storing
    /// every gap is cheaper.
    counts: Vec<u64>,
    /// The gaps that `counts` has no bucket for.
    long_gaps: Vec<u64>,
}

impl GapHistogram {
    pub fn new(rows: u64) -> Self {
        let buckets = if rows > HISTOGRAM_MS as u64 { HISTOGRAM_MS } else { 0 };
        Self { counts: vec![0; buckets], long_gaps: Vec::new() }
    }

    #[inline]
    pub fn add(&mut self, gap: u64) {
        match usize::try_from(gap).ok().and_then(|gap| self.counts.get_mut(gap)) {
            Some(count) => *count += 1,
            None => self.long_gaps.push(gap),
        }
    }

    pub fn median(&mut self) -> Option<u64> {
        median(self.total(), |rank| self.nth_smallest(rank))
    }

    /// Returns the gaps around the median, unless there are too few gaps to leave any out.
    pub fn middle(&mut self) -> Option<MiddleGaps> {
        let rank = self.total() / 2;
        let mut middle = MiddleGaps {
            shortest: self.nth_smallest(rank.checked_sub(MIDDLE_RANKS)?)?,
            longest: self.nth_smallest(rank + MIDDLE_RANKS)?,
            shorter: 0,
            counts: Vec::new(),
        };
        for (gap, count) in (0..).zip(&self.counts).filter(|(_, count)| **count > 0) {
            middle.add(gap, count.cast_signed());
        }
        for gap in &self.long_gaps {
            middle.add(*gap, 1);
        }
        Some(middle)
    }

    fn total(&self) -> u64 {
        self.counts.iter().sum::<u64>() + self.long_gaps.len() as u64
    }

    fn nth_smallest(&mut self, rank: u64) -> Option<u64> {
        match nth_counted((0..).zip(self.counts.iter().copied()), rank) {
            Ok(gap) => Some(gap),
            Err(rank) if rank < self.long_gaps.len() as u64 => {
                Some(*self.long_gaps.select_nth_unstable(rank as usize).1)
            }
            Err(_) => None,
        }
    }
}

/// The gaps of a feed that lie around its median. They give the exact median after rows have come
/// and gone, for as long as it stays among them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct MiddleGaps {
    /// The inclusive bounds of the gaps that `counts` holds.
    shortest: u64,
    longest: u64,
    /// How many gaps lie below the bounds.
    shorter: u64,
    /// Each gap within the bounds and its count, in ascending order.
    counts: Vec<(u64, u64)>,
}

impl MiddleGaps {
    /// Counts a gap `times` more, or takes it back if that is negative. Counts wrap around, so the
    /// order of the calls does not matter.
    #[inline]
    pub fn add(&mut self, gap: u64, times: i64) {
        if !(self.shortest..=self.longest).contains(&gap) {
            // A branch here would be mispredicted for every other gap.
            self.shorter = self.shorter.wrapping_add_signed(times * i64::from(gap < self.shortest));
            return;
        }
        let index = self.counts.partition_point(|(known, _)| *known < gap);
        match self.counts.get_mut(index) {
            Some((known, count)) if *known == gap => *count = count.wrapping_add_signed(times),
            _ => self.counts.insert(index, (gap, times.cast_unsigned())),
        }
    }

    /// Returns the median of the feed's `total` gaps, or `None` if they must all be counted again.
    pub fn median(&self, total: u64) -> Option<u64> {
        if self.counts.len() > MIDDLE_GAPS_MAX {
            return None;
        }
        median(total, |rank| {
            nth_counted(self.counts.iter().copied(), rank.checked_sub(self.shorter)?).ok()
        })
    }
}
