//! The latencies and group sizes that the pipeline measures.

use std::time::Instant;

/// Bucket `n` holds values up to 2^n, and the last one everything above.
const BUCKETS: usize = 26;

/// The commits since the store was opened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommitStatistics {
    /// For each entry, the microseconds from submitting it until it was durable and readable.
    pub latency_us: Histogram,
    /// For each sync, the entries that shared it.
    pub group_size: Histogram,
}

/// How often values of each size occurred.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    counts: [u64; BUCKETS],
    sum: u64,
}

impl CommitStatistics {
    pub(super) fn record_group(&mut self, submitted: impl Iterator<Item = Instant>) {
        let now = Instant::now();
        let mut entries = 0;
        for at in submitted {
            self.latency_us
                .record(now.duration_since(at).as_micros().try_into().unwrap_or(u64::MAX));
            entries += 1;
        }
        if entries > 0 {
            self.group_size.record(entries);
        }
    }
}

impl Histogram {
    /// The number of values.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the values.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// Rising bounds, each with the number of values at or below it. Larger values show only in
    /// [`count`](Self::count).
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        (0..BUCKETS - 1).map(|bucket| (1 << bucket, self.counts[..=bucket].iter().sum()))
    }

    fn record(&mut self, value: u64) {
        let bucket = u64::BITS - value.saturating_sub(1).leading_zeros();
        self.counts[(bucket as usize).min(BUCKETS - 1)] += 1;
        self.sum = self.sum.saturating_add(value);
    }
}
