//! Chooses the unhealthy feeds that a scrape names.

use std::collections::{BTreeMap, BinaryHeap};

use streambook::{FeedKey, Presence, PresenceRow, TenantName};

use super::gauges::{Gauges, Metric};

/// One scrape names at most this many feeds, of all its tenants together.
const NAMED_FEEDS_MAX: usize = 1000;

const UNHEALTHY: Metric = ("feed_unhealthy", "1 for each unhealthy feed, up to 1,000 in a scrape");
const OMITTED: Metric = ("unhealthy_feeds_omitted", "Unhealthy feeds that have no series");

/// Why a feed is unhealthy, with the most pressing first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reason {
    Stale,
    Absent,
    Ahead,
    Unobserved,
}

impl Reason {
    /// A feed that was dead when its observer was lost keeps its reason, so its alert does not end.
    fn of(row: &PresenceRow) -> Option<Self> {
        match row.presence {
            _ if row.ahead => Some(Self::Ahead),
            Presence::Stale => Some(Self::Stale),
            Presence::Absent => Some(Self::Absent),
            _ => row.observation_stale.then_some(Self::Unobserved),
        }
    }

    fn label(self) -> &'static str {
        match self {
            Self::Stale => "stale",
            Self::Absent => "absent",
            Self::Ahead => "ahead",
            Self::Unobserved => "unobserved",
        }
    }
}

/// The order of the fields is the order in which feeds are named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Condition {
    silenced: bool,
    reason: Reason,
}

impl Condition {
    /// Returns whether such a feed deserves an alert of its own.
    fn is_urgent(self) -> bool {
        !self.silenced && self.reason != Reason::Unobserved
    }
}

/// The order of the fields is the order in which feeds are named.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    condition: Condition,
    /// Its place among the tenant's feeds in this condition. Tenants thus take turns, and none can
    /// crowd out another.
    place: u64,
    tenant: TenantName,
    key: FeedKey,
}

/// The most pressing feeds so far, and how many there were in all.
#[derive(Default)]
pub(super) struct UnhealthyFeeds {
    /// The least pressing is on top.
    named: BinaryHeap<Candidate>,
    counts: BTreeMap<(TenantName, Condition), u64>,
}

impl UnhealthyFeeds {
    /// Starts a tenant, whose gauges then exist even if nothing is omitted.
    pub(super) fn add_tenant(tenant: &TenantName, gauges: &mut Gauges) {
        for urgent in [true, false] {
            add_omitted(gauges, tenant, urgent, 0.0);
        }
    }

    pub(super) fn add(&mut self, tenant: &TenantName, row: PresenceRow) {
        let Some(reason) = Reason::of(&row) else { return };
        let condition = Condition { silenced: row.silenced, reason };
        let count = self.counts.entry((tenant.clone(), condition)).or_default();
        *count += 1;
        let key = row.declaration.key;
        self.named.push(Candidate { condition, place: *count, tenant: tenant.clone(), key });
        if self.named.len() > NAMED_FEEDS_MAX {
            self.named.pop();
        }
    }

    pub(super) fn report(mut self, gauges: &mut Gauges) {
        for Candidate { condition, tenant, key, .. } in self.named {
            let labels = [
                ("tenant", tenant.as_str()),
                ("exchange", &key.exchange),
                ("market_type", &key.market_type),
                ("symbol", &key.symbol),
                ("datatype", &key.datatype),
                ("reason", condition.reason.label()),
                ("silenced", &condition.silenced.to_string()),
            ];
            gauges.set(UNHEALTHY, labels, 1.0);
            self.counts.entry((tenant, condition)).and_modify(|count| *count -= 1);
        }
        for ((tenant, condition), omitted) in self.counts {
            add_omitted(gauges, &tenant, condition.is_urgent(), omitted as f64);
        }
    }
}

fn add_omitted(gauges: &mut Gauges, tenant: &TenantName, urgent: bool, count: f64) {
    gauges.add(OMITTED, [("tenant", tenant.as_str()), ("urgent", &urgent.to_string())], count);
}
