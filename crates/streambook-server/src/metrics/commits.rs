//! The store's own measurements of its commits.

use std::fmt;

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::MetricType,
    registry::Registry,
};
use streambook::{Histogram, Store};

pub(super) fn register(store: &Store, registry: &mut Registry) {
    let commits = store.commit_statistics();
    let help = "From submitting an entry until it is durable and readable";
    registry.register("commit_seconds", help, Scaled(commits.latency_us, 1e6));
    let help = "Entries that shared one sync";
    registry.register("commit_group_entries", help, Scaled(commits.group_size, 1.0));
}

/// One of the store's histograms, and how many of its units make one of the metric's.
#[derive(Debug)]
struct Scaled(Histogram, f64);

impl EncodeMetric for Scaled {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let Self(histogram, per_unit) = self;
        let bounded = histogram.buckets().map(|(bound, count)| (bound as f64 / per_unit, count));
        // The store's counts are cumulative, and the encoder wants the count of each bucket alone.
        let mut buckets = Vec::new();
        let mut count_below = 0;
        for (bound, count) in bounded.chain([(f64::INFINITY, histogram.count())]) {
            buckets.push((bound, count - count_below));
            count_below = count;
        }
        let sum = histogram.sum() as f64 / per_unit;
        encoder.encode_histogram::<NoLabelSet>(sum, histogram.count(), &buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
