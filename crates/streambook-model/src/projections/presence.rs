//! The `presence` projection: one row for each feed, and indexes for the filters.

use crate::{
    Entry, Event, Feed, FeedKey, Key, Presence, PresenceCounts, Result, Rows, TenantName,
    rows::Slot,
};

pub(crate) fn feeds(tenant: &TenantName) -> Key {
    Key::new(b'F').text(tenant)
}

pub(crate) fn feed(tenant: &TenantName, key: &FeedKey) -> Slot<Feed> {
    feeds(tenant).feed(key).holding()
}

pub(crate) fn counts(tenant: &TenantName) -> Slot<PresenceCounts> {
    Key::new(b'#').text(tenant).holding()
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
pub(super) fn apply(entry: &Entry, event: &Event, rows: &mut Rows<'_>) -> Result<()> {
    match event {
        Event::Declared { declaration } => {
            update(&entry.tenant, &declaration.key, rows, |before| Feed {
                declaration: Some(declaration.clone()),
                observation: before.observation.clone(),
            })
        }
        Event::Observed { observation } => {
            update(&entry.tenant, &observation.key, rows, |before| Feed {
                declaration: before.declaration.clone(),
                observation: Some(observation.clone()),
            })
        }
        _ => Ok(()),
    }
}

fn update(
    tenant: &TenantName,
    key: &FeedKey,
    rows: &mut Rows<'_>,
    change: impl FnOnce(&Feed) -> Feed,
) -> Result<()> {
    let slot = feed(tenant, key);
    let before = rows.read(&slot)?.unwrap_or_default();
    let after = change(&before);
    rows.write(slot, &after);

    let (old_sets, new_sets) = (sets_of(&before), sets_of(&after));
    for set in new_sets.iter().filter(|set| set.holds_copies()) {
        rows.write(set.key(tenant).feed(key).holding(), &after);
    }
    if old_sets == new_sets {
        return Ok(());
    }
    let mut totals = rows.read(&counts(tenant))?.unwrap_or_default();
    for &left in old_sets.iter().filter(|set| !new_sets.contains(set)) {
        rows.delete(left.key(tenant).feed(key));
        count(&mut totals, left, -1);
    }
    for &joined in new_sets.iter().filter(|set| !old_sets.contains(set)) {
        if !joined.holds_copies() {
            rows.write(joined.key(tenant).feed(key).holding(), &());
        }
        count(&mut totals, joined, 1);
    }
    rows.write(counts(tenant), &totals);
    Ok(())
}

fn count(totals: &mut PresenceCounts, set: Set<'_>, change: i64) {
    let total = match set {
        Set::Verdict(Presence::Present) => &mut totals.present,
        Set::Verdict(Presence::Stale) => &mut totals.stale,
        Set::Verdict(Presence::Absent) => &mut totals.absent,
        Set::Undeclared => &mut totals.undeclared,
        _ => return,
    };
    *total = total.saturating_add_signed(change);
}
