//! The gauges of one scrape, by name and labels.

use std::{collections::BTreeMap, sync::atomic::AtomicU64};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

/// A name and its help text.
pub(super) type Metric = (&'static str, &'static str);
/// A label's name and its value. The encoder escapes the value.
type Label<'a> = (&'static str, &'a str);
type Series = Gauge<f64, AtomicU64>;
type Labels = Vec<(&'static str, String)>;

#[derive(Default)]
pub(super) struct Gauges(BTreeMap<Metric, Family<Labels, Series>>);

impl Gauges {
    pub(super) fn set<const N: usize>(&mut self, metric: Metric, of: [Label<'_>; N], value: f64) {
        self.series(metric, &of).set(value);
    }

    /// Adds to a gauge, which starts at 0.
    pub(super) fn add<const N: usize>(&mut self, metric: Metric, of: [Label<'_>; N], value: f64) {
        self.series(metric, &of).inc_by(value);
    }

    pub(super) fn register(self, registry: &mut Registry) {
        for ((name, help), family) in self.0 {
            registry.register(name, help, family);
        }
    }

    fn series(&mut self, metric: Metric, of: &[Label<'_>]) -> Series {
        let labels = of.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        self.0.entry(metric).or_default().get_or_create(&labels).clone()
    }
}
