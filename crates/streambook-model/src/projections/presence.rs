//! The `presence` projection: one row for each feed, and indexes for the filters.

use std::collections::BTreeMap;

use crate::{
    Entry, Event, Feed, FeedKey, Key, Presence, Result, Rows, TenantName, UnixMs,
    codec::stored_struct, event::events_of, rows::Slot,
};

/// The counts that do not depend on the time of the query.
#[derive(Default)]
pub(crate) struct Counts {
    pub(crate) present: u64,
    pub(crate) stale: u64,
    pub(crate) absent: u64,
    pub(crate) undeclared: u64,
}
stored_struct!(Counts { present, stale, absent, undeclared });

pub(crate) fn feeds(tenant: &TenantName) -> Key {
    Key::new(b'F').text(tenant)
}

pub(crate) fn feed(tenant: &TenantName, key: &FeedKey) -> Slot<Feed> {
    feeds(tenant).feed(key).holding()
}

pub(crate) fn counts(tenant: &TenantName) -> Slot<Counts> {
    Key::new(b'#').text(tenant).holding()
}

/// Under each time, how many feeds of the view are `ahead` until then. So counting those that are
/// ahead now reads only the rows of later times, of which there are usually none.
pub(crate) fn ahead_until(tenant: &TenantName) -> Key {
    Key::new(b'a').text(tenant)
}

/// A set of feeds. Each member is a row under the set's key and its own, so in feed order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Set<'a> {
    Verdict(Presence),
    /// Observed, but never declared.
    Undeclared,
    /// In the view, with this field. The exchange needs no set, as it leads the feed's own key.
    MarketType(&'a str),
    Symbol(&'a str),
    Datatype(&'a str),
    /// Unreleased, and owned by this binding.
    Binding(&'a str),
    /// In the view, and refreshed from a catalog stream.
    Swept,
}

impl Set<'_> {
    /// Whether a member's row is a copy of the feed's, and not empty. These sets are asked for most,
    /// and their members lie far apart, so that each would cost a lookup.
    pub(crate) fn holds_copies(self) -> bool {
        matches!(self, Self::Symbol(_) | Self::Verdict(Presence::Stale | Presence::Absent))
    }

    pub(crate) fn key(self, tenant: &TenantName) -> Key {
        let (tag, value) = match self {
            Self::Verdict(presence) => (b'v', presence.into()),
            Self::Undeclared => (b'u', ""),
            Self::MarketType(value) => (b'm', value),
            Self::Symbol(value) => (b's', value),
            Self::Datatype(value) => (b'd', value),
            Self::Binding(value) => (b'b', value),
            Self::Swept => (b'w', ""),
        };
        Key::new(tag).text(tenant).text(value)
    }
}

fn sets_of(feed: &Feed) -> Vec<Set<'_>> {
    let Some(declaration) = &feed.declaration else {
        return feed.observation.iter().map(|_| Set::Undeclared).collect();
    };
    let binding = declaration.binding_id.as_ref().filter(|_| !declaration.deleted);
    let mut sets = Vec::from_iter(binding.map(|binding| Set::Binding(binding.as_str())));
    if let Some(presence) = feed.presence() {
        let FeedKey { market_type, symbol, datatype, .. } = &declaration.key;
        sets.extend([
            Set::Verdict(presence),
            Set::MarketType(market_type),
            Set::Symbol(symbol),
            Set::Datatype(datatype),
        ]);
        sets.extend(declaration.stream.as_ref().map(|_| Set::Swept));
    }
    sets
}

/// Which row wins was settled before the append, so an event here always replaces the row.
pub(super) fn apply(entry: &Entry, rows: &mut Rows<'_>) -> Result<()> {
    let mut update = Update { tenant: &entry.tenant, rows, counts: None, ahead: BTreeMap::new() };
    for event in &entry.events {
        match event {
            Event::Declared { declaration } => update.feed(&declaration.key, |before| Feed {
                declaration: Some(declaration.clone()),
                observation: before.observation.clone(),
            })?,
            Event::Observed { observation } => update.feed(&observation.key, |before| Feed {
                declaration: before.declaration.clone(),
                observation: Some(observation.clone()),
            })?,
            Event::PresenceChanged { .. }
            | events_of!(store, policies, namespaces, streams, tombstones, followers) => {}
        }
    }
    update.write_counts()
}

/// Applies one entry. Its feeds share few counters, so each of those is written once, at the end.
struct Update<'a, 'rows> {
    tenant: &'a TenantName,
    rows: &'a mut Rows<'rows>,
    /// Read when the first of them changes.
    counts: Option<Counts>,
    /// What to add to the rows of [`ahead_until`].
    ahead: BTreeMap<UnixMs, i64>,
}

impl Update<'_, '_> {
    fn feed(&mut self, key: &FeedKey, change: impl FnOnce(&Feed) -> Feed) -> Result<()> {
        let (tenant, slot) = (self.tenant, feed(self.tenant, key));
        let before = self.rows.read(&slot)?.unwrap_or_default();
        let after = change(&before);
        self.rows.write(slot, &after);

        for (feed, change) in [(&before, -1), (&after, 1)] {
            if let Some(until) = feed.ahead_until() {
                *self.ahead.entry(until).or_default() += change;
            }
        }
        let (old_sets, new_sets) = (sets_of(&before), sets_of(&after));
        for &left in old_sets.iter().filter(|set| !new_sets.contains(set)) {
            self.rows.delete(left.key(tenant).feed(key));
            self.count(left, -1)?;
        }
        for &set in &new_sets {
            let has_joined = !old_sets.contains(&set);
            if set.holds_copies() {
                self.rows.write(set.key(tenant).feed(key).holding(), &after);
            } else if has_joined {
                self.rows.write(set.key(tenant).feed(key).holding(), &());
            }
            if has_joined {
                self.count(set, 1)?;
            }
        }
        Ok(())
    }

    fn count(&mut self, set: Set<'_>, change: i64) -> Result<()> {
        let totals = match &mut self.counts {
            Some(totals) => totals,
            None => self.counts.insert(self.rows.read(&counts(self.tenant))?.unwrap_or_default()),
        };
        let total = match set {
            Set::Verdict(Presence::Present) => &mut totals.present,
            Set::Verdict(Presence::Stale) => &mut totals.stale,
            Set::Verdict(Presence::Absent) => &mut totals.absent,
            Set::Undeclared => &mut totals.undeclared,
            Set::MarketType(_)
            | Set::Symbol(_)
            | Set::Datatype(_)
            | Set::Binding(_)
            | Set::Swept => return Ok(()),
        };
        *total = total.saturating_add_signed(change);
        Ok(())
    }

    fn write_counts(self) -> Result<()> {
        if let Some(totals) = &self.counts {
            self.rows.write(counts(self.tenant), totals);
        }
        for (until, change) in self.ahead.into_iter().filter(|&(_, change)| change != 0) {
            let slot: Slot<u64> = ahead_until(self.tenant).number(until.get()).holding();
            match self.rows.read(&slot)?.unwrap_or(0).saturating_add_signed(change) {
                0 => self.rows.erase(slot),
                count => self.rows.write(slot, &count),
            }
        }
        Ok(())
    }
}
