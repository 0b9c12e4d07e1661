//! The gauges that a scrape reads from the store. Nothing is kept between scrapes, so no series
//! outlives its subject, and a tenant's scrape never holds another's figures at all.

use std::cmp::Reverse;

use prometheus_client::registry::Registry;
use streambook::{
    Catalog, ConsumerStatus, Diagnostic, DiskUsage, ProjectionState, Result, Severity, Store,
    TenantName,
};
use streambook_operations::is_follower_visible;

use super::{
    feeds,
    gauges::{Gauges, Metric},
    unhealthy::UnhealthyFeeds,
};

/// What one scrape has read so far.
#[derive(Default)]
pub(super) struct Readings {
    gauges: Gauges,
    unhealthy: UnhealthyFeeds,
}

/// One scrape has series for at most this many consumers.
const CONSUMERS_MAX: usize = 10_000;

const HEAD: Metric = ("head_index", "The index of the last durable entry");
const WRITES_STOPPED: Metric = ("writes_stopped", "1 once a fault has stopped writes");
const DATA_STOPPED: Metric = ("data_stopped", "1 while the partition logs take no appends");
const DATA_OUTAGE: Metric = ("data_outage", "1 while the log storage is out of reach");
const DATA_DAMAGED: Metric = ("data_damaged", "1 once the partition logs have met damage");
const CLOCK_SKEW: Metric = ("clock_skew_seconds", "How far the last entry is ahead of the clock");
const DISK: Metric = ("disk_bytes", "The size of each part of the store");
const OFFLOAD_LAG: Metric = ("offload_lag_entries", "Entries that the bucket lacks");
const OFFLOAD_AGE: Metric = ("offload_lag_seconds", "The age of the first of them");
const OFFLOAD_FAILING: Metric = ("offload_failing", "1 if the last attempt to offload failed");
const SIGNED: Metric = ("signed_index", "The last entry of the newest signed head");
const SIGNING_AGE: Metric = ("signing_lag_seconds", "The age of the first unsigned entry");
const SIGNING_FAILING: Metric = ("signing_failing", "1 if the last attempt to sign a head failed");
const PROJECTION_LAG: Metric = ("projection_lag_entries", "Entries that it has yet to apply");
const PROJECTION_AGE: Metric = ("projection_lag_seconds", "The age of the first of them");
const PROJECTION_STOPPED: Metric = ("projection_stopped", "1 if it cannot get past an entry");
const CONSUMER_LAG: Metric = ("consumer_lag_entries", "Entries past its checkpoint");
const CONSUMER_AGE: Metric = ("consumer_lag_seconds", "The age of the first of them");
const CONSUMER_STATE: Metric = ("consumer_state", "1 for the state that it is in");
const CONSUMERS_OMITTED: Metric = ("consumers_omitted", "Consumers that have no series, if any");
const DIAGNOSTICS: Metric = ("diagnostics", "Failures that followers have recorded");
const FEEDS: Metric = ("feeds", "Declared feeds by verdict");
const FEEDS_AHEAD: Metric = ("feeds_ahead", "Declared feeds with a time far ahead of the clock");
const UNDECLARED: Metric = ("undeclared_feeds", "Feeds that were observed but never declared");

impl Readings {
    pub(super) fn of_tenant(store: &Store, tenant: &TenantName) -> Result<Self> {
        let mut readings = Self::default();
        let catalog = store.tenant(tenant)?;
        readings.gauges.set(HEAD, [], store.head()?.index.get() as f64);
        readings.add_tenant(&catalog, false)?;
        readings.add_consumers(catalog.consumer_status()?);
        Ok(readings)
    }

    pub(super) fn of_store(store: &Store) -> Result<Self> {
        let mut readings = Self::default();
        let status = store.status()?;
        readings.gauges.set(HEAD, [], status.head.index.get() as f64);
        readings.gauges.set(WRITES_STOPPED, [], status.writes_stopped.is_some().into());
        readings.gauges.set(DATA_STOPPED, [], status.data_stopped.is_some().into());
        readings.gauges.set(DATA_OUTAGE, [], status.data_outage.is_some().into());
        readings.gauges.set(DATA_DAMAGED, [], status.data_damage.is_some().into());
        readings.gauges.set(CLOCK_SKEW, [], status.clock_skew_ms as f64 / 1e3);
        let DiskUsage { log, derived, data, raft, snapshots, tree, .. } = status.disk;
        let parts = [
            ("log", log),
            ("derived", derived),
            ("data", data),
            ("raft", raft),
            ("snapshots", snapshots),
            ("tree", tree),
        ];
        for (part, bytes) in parts {
            readings.gauges.set(DISK, [("part", part)], bytes as f64);
        }
        if let Some(offload) = &status.offload {
            readings.gauges.set(OFFLOAD_LAG, [], offload.lag as f64);
            readings.gauges.set(OFFLOAD_AGE, [], offload.lag_ms as f64 / 1e3);
            readings.gauges.set(OFFLOAD_FAILING, [], offload.error.is_some().into());
        }
        if let Some(signing) = &status.signing {
            readings.gauges.set(SIGNED, [], signing.through.get() as f64);
            readings.gauges.set(SIGNING_AGE, [], signing.lag_ms as f64 / 1e3);
            readings.gauges.set(SIGNING_FAILING, [], signing.error.is_some().into());
        }
        for projection in &status.projections {
            let name = [("projection", projection.name.as_str())];
            let is_stopped = projection.state == ProjectionState::Stopped;
            readings.gauges.set(PROJECTION_LAG, name, projection.lag.entries as f64);
            readings.gauges.set(PROJECTION_AGE, name, projection.lag.age_ms as f64 / 1e3);
            readings.gauges.set(PROJECTION_STOPPED, name, is_stopped.into());
        }
        readings.add_consumers(status.consumers);
        let tenants = store.list_tenants()?.map(|tenant| tenant.map(|it| it.name));
        for tenant in [Ok(TenantName::default())].into_iter().chain(tenants) {
            match store.tenant(&tenant?).and_then(|catalog| readings.add_tenant(&catalog, true)) {
                // The scrape must still work, because it is what reports the stop.
                Err(_) if status.writes_stopped.is_some() => {}
                outcome => outcome?,
            }
        }
        Ok(readings)
    }

    #[cfg(feature = "cluster")]
    pub(super) fn of_cluster(cluster: &streambook_raft::Cluster) -> Self {
        const TERM: Metric = ("cluster_term", "The latest term, which each election raises");
        const HAS_LEADER: Metric = ("cluster_has_leader", "1 if this member knows of a leader");
        const IS_LEADER: Metric = ("cluster_is_leader", "1 if this member believes that it leads");
        const MEMBER_UP: Metric =
            ("cluster_member_up", "1 if it answered this member's last probe");
        let mut readings = Self::default();
        for (member, is_up) in cluster.reachability() {
            readings.gauges.set(MEMBER_UP, [("member", &member.to_string())], is_up.into());
        }
        let leader = cluster.leader();
        readings.gauges.set(TERM, [], cluster.term() as f64);
        readings.gauges.set(HAS_LEADER, [], leader.is_some().into());
        readings.gauges.set(IS_LEADER, [], (leader == Some(cluster.node_id())).into());
        readings
    }

    fn add_tenant(&mut self, catalog: &Catalog, is_operator: bool) -> Result<()> {
        let tenant = ("tenant", catalog.name().as_str());
        let counts = catalog.presence_counts()?;
        let verdicts =
            [("present", counts.present), ("stale", counts.stale), ("absent", counts.absent)];
        for (presence, count) in verdicts {
            self.gauges.set(FEEDS, [tenant, ("presence", presence)], count as f64);
        }
        self.gauges.set(FEEDS_AHEAD, [tenant], counts.ahead as f64);
        self.gauges.set(UNDECLARED, [tenant], counts.undeclared as f64);
        UnhealthyFeeds::add_tenant(catalog.name(), &mut self.gauges);
        feeds::read(catalog, &mut self.gauges, &mut self.unhealthy)?;
        let mut warnings = 0.0;
        let mut errors = 0.0;
        for diagnostic in catalog.list_diagnostics()? {
            let Diagnostic { follower, severity, .. } = diagnostic?;
            if is_follower_visible(&follower, is_operator) {
                match severity {
                    Severity::Error => errors += 1.0,
                    _ => warnings += 1.0,
                }
            }
        }
        self.gauges.set(DIAGNOSTICS, [tenant, ("severity", "warning")], warnings);
        self.gauges.set(DIAGNOSTICS, [tenant, ("severity", "error")], errors);
        Ok(())
    }

    /// Those that are furthest behind come first.
    fn add_consumers(&mut self, mut consumers: Vec<ConsumerStatus>) {
        consumers.sort_by_key(|it| Reverse(it.lag.age_ms));
        for status in consumers.iter().take(CONSUMERS_MAX) {
            self.add_consumer(status);
        }
        for status in consumers.iter().skip(CONSUMERS_MAX) {
            self.gauges.add(CONSUMERS_OMITTED, [("tenant", status.tenant.as_str())], 1.0);
        }
    }

    fn add_consumer(&mut self, status: &ConsumerStatus) {
        let tenant = ("tenant", status.tenant.as_str());
        let id = ("consumer", status.consumer.id.as_str());
        self.gauges.set(CONSUMER_LAG, [tenant, id], status.lag.entries as f64);
        self.gauges.set(CONSUMER_AGE, [tenant, id], status.lag.age_ms as f64 / 1e3);
        self.gauges.set(CONSUMER_STATE, [tenant, id, ("state", &status.state.to_string())], 1.0);
    }

    pub(super) fn register(mut self, registry: &mut Registry) {
        self.unhealthy.report(&mut self.gauges);
        self.gauges.register(registry);
    }
}
