//! The `presence` projection: one row for each feed, calendar and silence, and indexes of the feeds.

use std::collections::BTreeMap;

use crate::{
    codec::stored_struct,
    entry::Entry,
    error::Result,
    event::{Event, events_of},
    ids::{CalendarName, SilenceId, TenantName, UnixMs},
    rows::{Key, Rows, TypedKey},
    types::{Calendar, Feed, FeedKey, Presence, Silence},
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

pub(crate) fn feed(tenant: &TenantName, key: &FeedKey) -> TypedKey<Feed> {
    feeds(tenant).feed(key).typed()
}

pub(crate) fn counts(tenant: &TenantName) -> TypedKey<Counts> {
    Key::new(b'#').text(tenant).typed()
}

pub(crate) fn calendars(tenant: &TenantName) -> Key {
    Key::new(b'C').text(tenant)
}

pub(crate) fn calendar(tenant: &TenantName, name: &CalendarName) -> TypedKey<Calendar> {
    calendars(tenant).text(name).typed()
}

pub(crate) fn silences(tenant: &TenantName) -> Key {
    Key::new(b'S').text(tenant)
}

pub(crate) fn silence(tenant: &TenantName, id: SilenceId) -> TypedKey<Silence> {
    silences(tenant).number(id.get()).typed()
}

pub(crate) fn last_silence_id(tenant: &TenantName) -> TypedKey<SilenceId> {
    Key::new(b'N').text(tenant).typed()
}

/// Rows that count the feeds by one of their times. They answer a question about now without a scan
/// of the feeds, since the rows on one side of now are usually few.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TimeCount {
    /// By [`Feed::ahead_until`].
    AheadUntil,
    /// By [`Feed::watched_since`].
    WatchedSince,
}

impl TimeCount {
    pub(crate) fn key(self, tenant: &TenantName) -> Key {
        let tag = match self {
            Self::AheadUntil => b'a',
            Self::WatchedSince => b'o',
        };
        Key::new(tag).text(tenant)
    }

    fn of(feed: &Feed) -> impl Iterator<Item = (Self, UnixMs)> {
        let ahead = feed.ahead_until().map(|time| (Self::AheadUntil, time));
        ahead.into_iter().chain(feed.watched_since().map(|time| (Self::WatchedSince, time)))
    }
}

/// A secondary index of feeds. A member's key is the set's key followed by the feed's, so members
/// are in feed order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FeedSet<'a> {
    Verdict(Presence),
    /// The feeds that were observed but never declared.
    Undeclared,
    /// The feeds in the view that have this market type. The exchange needs no set, since it leads
    /// the feed's own key.
    MarketType(&'a str),
    Symbol(&'a str),
    Datatype(&'a str),
    /// The unreleased feeds that this binding owns.
    Binding(&'a str),
    /// The unreleased feeds that name this calendar.
    Calendar(&'a str),
    /// The feeds in the view that the sweep observes from a catalog stream.
    Swept,
}

impl FeedSet<'_> {
    /// Whether a member's row holds a copy of the feed, instead of being empty. These sets are
    /// queried most, and their members lie far apart, so each would otherwise cost a lookup.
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
            Self::Calendar(value) => (b'c', value),
            Self::Swept => (b'w', ""),
        };
        Key::new(tag).text(tenant).text(value)
    }
}

fn sets_of(feed: &Feed) -> Vec<FeedSet<'_>> {
    let Some(declaration) = &feed.declaration else {
        return if feed.observation.is_some() { vec![FeedSet::Undeclared] } else { Vec::new() };
    };
    let mut sets = Vec::new();
    if let Some(binding) = &declaration.binding_id
        && !declaration.deleted
    {
        sets.push(FeedSet::Binding(binding.as_str()));
    }
    sets.extend(declaration.calendar_in_use().map(|it| FeedSet::Calendar(it.as_str())));
    if let Some(presence) = feed.presence() {
        let FeedKey { market_type, symbol, datatype, .. } = &declaration.key;
        sets.extend([
            FeedSet::Verdict(presence),
            FeedSet::MarketType(market_type),
            FeedSet::Symbol(symbol),
            FeedSet::Datatype(datatype),
        ]);
        if declaration.stream.is_some() {
            sets.push(FeedSet::Swept);
        }
    }
    sets
}

/// Applies an entry. Which row wins was decided before the append, so an event always replaces the
/// row.
pub(super) fn apply(entry: &Entry, rows: &mut Rows<'_>) -> Result<()> {
    let tenant = &entry.tenant;
    let mut update = Update { tenant, rows, counts: None, time_counts: BTreeMap::new() };
    for event in &entry.events {
        match event {
            Event::Declared { declaration } => update.feed(&declaration.key, |before| Feed {
                declaration: Some(declaration.clone()),
                observation: before.observation.clone(),
                observer: before.observer.clone(),
                // If it comes back into the view, the loss of its observer is logged again.
                observer_lost: before.observer_lost && declaration.is_in_view(),
            })?,
            Event::DeclarationConfirmed { key, updated_at } => update.feed(key, |before| Feed {
                declaration: before.declaration.clone().map(|it| it.with_updated_at(*updated_at)),
                ..before.clone()
            })?,
            Event::Observed { observation } => update.feed(&observation.key, |before| {
                // A change of calendar logs an observation again, which is no sign of its observer.
                let is_repeated = before.is_observed_at(observation.observed_at);
                let observer = before.observer.as_ref().filter(|_| is_repeated);
                Feed {
                    declaration: before.declaration.clone(),
                    observation: Some(observation.clone()),
                    observer: Some(observer.unwrap_or(&entry.actor).clone()),
                    observer_lost: before.observer_lost && is_repeated,
                }
            })?,
            Event::ObserverLost { change } => {
                for key in &change.feeds {
                    update.feed(key, |before| Feed { observer_lost: true, ..before.clone() })?;
                }
            }
            Event::CalendarSet { calendar: row } => {
                update.rows.write(calendar(tenant, &row.name), row);
            }
            Event::CalendarRemoved { name } => update.rows.remove(calendar(tenant, name)),
            Event::SilenceAdded { silence: row } => {
                update.rows.write(silence(tenant, row.id), row);
                update.rows.write(last_silence_id(tenant), &row.id);
            }
            Event::SilenceEnded { end } => update.rows.remove(silence(tenant, end.silence.id)),
            Event::PresenceChanged { .. }
            | Event::FeedAhead { .. }
            | Event::PresenceExplained { .. }
            | Event::ObserverReturned { .. }
            | events_of!(store, policies, namespaces, streams, tombstones, followers, kv, tokens) =>
                {}
        }
    }
    update.write_counts()
}

/// Applies one entry. Its feeds share few counters, so each of those is written once, at the end.
struct Update<'a, 'rows> {
    tenant: &'a TenantName,
    rows: &'a mut Rows<'rows>,
    /// The counts, which are read when the first of them changes.
    counts: Option<Counts>,
    /// What to add to the rows of each [`TimeCount`].
    time_counts: BTreeMap<(TimeCount, UnixMs), i64>,
}

impl Update<'_, '_> {
    fn feed(&mut self, key: &FeedKey, change: impl FnOnce(&Feed) -> Feed) -> Result<()> {
        let tenant = self.tenant;
        let row_key = feed(tenant, key);
        let before = self.rows.read(&row_key)?.unwrap_or_default();
        let after = change(&before);
        self.rows.write(row_key, &after);

        for (feed, change) in [(&before, -1), (&after, 1)] {
            for time in TimeCount::of(feed) {
                *self.time_counts.entry(time).or_default() += change;
            }
        }
        let old_sets = sets_of(&before);
        let new_sets = sets_of(&after);
        for &left in old_sets.iter().filter(|set| !new_sets.contains(set)) {
            self.rows.delete(left.key(tenant).feed(key));
            self.count(left, -1)?;
        }
        for &set in &new_sets {
            let has_joined = !old_sets.contains(&set);
            if set.holds_copies() {
                self.rows.write(set.key(tenant).feed(key).typed(), &after);
            } else if has_joined {
                self.rows.write(set.key(tenant).feed(key).typed(), &());
            }
            if has_joined {
                self.count(set, 1)?;
            }
        }
        Ok(())
    }

    fn count(&mut self, set: FeedSet<'_>, change: i64) -> Result<()> {
        let totals = match &mut self.counts {
            Some(totals) => totals,
            None => self.counts.insert(self.rows.read(&counts(self.tenant))?.unwrap_or_default()),
        };
        let total = match set {
            FeedSet::Verdict(Presence::Present) => &mut totals.present,
            FeedSet::Verdict(Presence::Stale) => &mut totals.stale,
            FeedSet::Verdict(Presence::Absent) => &mut totals.absent,
            FeedSet::Undeclared => &mut totals.undeclared,
            FeedSet::MarketType(_)
            | FeedSet::Symbol(_)
            | FeedSet::Datatype(_)
            | FeedSet::Binding(_)
            | FeedSet::Calendar(_)
            | FeedSet::Swept => return Ok(()),
        };
        *total = total.saturating_add_signed(change);
        Ok(())
    }

    fn write_counts(self) -> Result<()> {
        if let Some(totals) = &self.counts {
            self.rows.write(counts(self.tenant), totals);
        }
        for ((by, time), change) in self.time_counts.into_iter().filter(|it| it.1 != 0) {
            let row_key: TypedKey<u64> = by.key(self.tenant).number(time.get()).typed();
            match self.rows.read(&row_key)?.unwrap_or(0).saturating_add_signed(change) {
                0 => self.rows.remove(row_key),
                count => self.rows.write(row_key, &count),
            }
        }
        Ok(())
    }
}
