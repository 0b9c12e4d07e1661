//! The gauges of a tenant's exchanges and observers, from one pass over its feeds.

use std::collections::BTreeMap;

use streambook::{Catalog, Presence, PresenceFilter, PresenceRow, Result};

use super::{
    gauges::{Gauges, Metric},
    unhealthy::UnhealthyFeeds,
};

/// At most this many exchanges of a tenant, and this many observers, get series of their own.
const NAMES_MAX: usize = 256;

const EXCHANGE_FEEDS: Metric = ("exchange_feeds", "Declared feeds by exchange and verdict");
const OBSERVER_FEEDS: Metric = ("observer_feeds", "Declared feeds that it observed last");
const UNOBSERVED: Metric = ("observer_unobserved_feeds", "Those whose observation is too old");
const OLDEST: Metric = ("observation_age_seconds", "The age of an observer's oldest observation");
const NEWEST: Metric = ("observer_idle_seconds", "The age of its newest observation");

/// Sets the gauges of a tenant, and offers each of its feeds to `unhealthy`.
pub(super) fn read(
    catalog: &Catalog,
    gauges: &mut Gauges,
    unhealthy: &mut UnhealthyFeeds,
) -> Result<()> {
    let mut filter = PresenceFilter::default();
    filter.observation_stale_after = catalog.store().observation_stale_after();
    let mut exchanges = Groups::<Exchange>::default();
    let mut observers = Groups::<Observer>::default();
    for row in catalog.presence(filter)? {
        let row = row?;
        exchanges.get(&row.declaration.key.exchange).add(&row);
        if let Some(age_ms) = row.observation_age_ms {
            observers.get(row.observer.as_ref().map_or("", |it| it.as_str())).add(&row, age_ms);
        }
        unhealthy.add(catalog.name(), row);
    }

    let tenant = ("tenant", catalog.name().as_str());
    for (name, Exchange { present, stale, absent }) in exchanges.0 {
        for (presence, count) in [("present", present), ("stale", stale), ("absent", absent)] {
            let labels = [tenant, ("exchange", &name), ("presence", presence)];
            gauges.set(EXCHANGE_FEEDS, labels, count as f64);
        }
    }
    for (name, observer) in observers.0 {
        let name = ("observer", name.as_str());
        gauges.set(OBSERVER_FEEDS, [tenant, name], observer.feeds as f64);
        gauges.set(OLDEST, [tenant, name], observer.oldest_ms as f64 / 1e3);
        gauges.set(NEWEST, [tenant, name], observer.newest_ms as f64 / 1e3);
        let unobserved = [("false", observer.unobserved), ("true", observer.unobserved_silenced)];
        for (silenced, count) in unobserved {
            gauges.set(UNOBSERVED, [tenant, name, ("silenced", silenced)], count as f64);
        }
    }
    Ok(())
}

/// Totals by name. Names beyond the cap share the empty name, so that sums stay right.
#[derive(Default)]
struct Groups<T>(BTreeMap<String, T>);

impl<T: Default> Groups<T> {
    fn get(&mut self, name: &str) -> &mut T {
        let has_room = self.0.len() < NAMES_MAX || self.0.contains_key(name);
        self.0.entry(if has_room { name.to_owned() } else { String::new() }).or_default()
    }
}

#[derive(Default)]
struct Exchange {
    present: u64,
    stale: u64,
    absent: u64,
}

impl Exchange {
    fn add(&mut self, row: &PresenceRow) {
        match row.presence {
            Presence::Present => self.present += 1,
            Presence::Stale => self.stale += 1,
            _ => self.absent += 1,
        }
    }
}

#[derive(Default)]
struct Observer {
    feeds: u64,
    /// The feeds whose observation is too old, and that no silence covers.
    unobserved: u64,
    unobserved_silenced: u64,
    oldest_ms: u64,
    newest_ms: u64,
}

impl Observer {
    fn add(&mut self, row: &PresenceRow, age_ms: u64) {
        self.oldest_ms = self.oldest_ms.max(age_ms);
        self.newest_ms = if self.feeds == 0 { age_ms } else { self.newest_ms.min(age_ms) };
        self.feeds += 1;
        match (row.observation_stale, row.silenced) {
            (true, false) => self.unobserved += 1,
            (true, true) => self.unobserved_silenced += 1,
            (false, _) => {}
        }
    }
}
