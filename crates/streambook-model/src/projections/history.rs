//! The `history` projection: which entries touched a stream or the layers above it, which streams
//! ever had a logical name, and the past of each feed and calendar.
//!
//! It never reads or removes a row, so that snapshots can share its older rows.

use super::catalog::alias_hash;
use crate::{
    codec::{DecodeError, Stored, stored_struct},
    entry::Entry,
    event::{Event, events_of},
    ids::{CalendarName, LogIndex, TenantName, UnixMs},
    rows::{Key, Rows},
    types::{FeedKey, Observation, Scope, ScopeInternals, StreamIdentifier},
};

/// What uptime needs of an observation.
pub(crate) struct Sample {
    pub(crate) at: UnixMs,
    pub(crate) index: LogIndex,
    pub(crate) age_ms: Option<u64>,
    /// How far the last event was after the time of the observation.
    pub(crate) lead_ms: u64,
}
stored_struct!(Sample { at, index, age_ms, lead_ms });

/// What uptime needs of a declaration.
#[derive(PartialEq, Eq)]
pub(crate) struct Terms {
    pub(crate) is_in_view: bool,
    pub(crate) stale_after_ms: u64,
    pub(crate) calendar: Option<CalendarName>,
}
stored_struct!(Terms { is_in_view, stale_after_ms, calendar });

/// A value, with the entry that set it and the time of that decision.
pub(crate) struct Version<T> {
    pub(crate) index: LogIndex,
    pub(crate) at: UnixMs,
    pub(crate) value: T,
}

impl<T: Stored> Stored for Version<T> {
    fn write(&self, out: &mut Vec<u8>) {
        self.index.write(out);
        self.at.write(out);
        self.value.write(out);
    }

    fn read(input: &mut &[u8]) -> Result<Self, DecodeError> {
        Ok(Self { index: Stored::read(input)?, at: Stored::read(input)?, value: T::read(input)? })
    }
}

/// The prefix of the rows that list the entries that touched a stream.
pub(crate) fn entries_of_stream(tenant: &TenantName, id: &StreamIdentifier) -> Key {
    Key::new(b'H').text(tenant).stream(id)
}

/// The prefix of the rows that list the entries that changed a namespace's policy or, without a
/// namespace, the default policy or a table catalog.
pub(crate) fn entries_of_layer(tenant: &TenantName, namespace: Option<&str>) -> Key {
    match namespace {
        Some(namespace) => Key::new(b'N').text(tenant).text(namespace),
        None => Key::new(b'P').text(tenant),
    }
}

/// The prefix of the rows that list the streams that ever had this logical name.
pub(crate) fn name_holders(tenant: &TenantName, namespace: &str, logical_name: &str) -> Key {
    Key::new(b'B').text(tenant).text(namespace).bytes(&alias_hash(logical_name))
}

/// The prefix of a feed's samples, which are newest first.
pub(crate) fn samples(tenant: &TenantName, key: &FeedKey) -> Key {
    Key::new(b'O').text(tenant).feed(key)
}

/// The first key that a sample under `samples` can have if it is no later than `time`.
pub(crate) fn samples_until(samples: Key, time: UnixMs) -> Key {
    samples.number(!time.get())
}

/// The prefix of the versions of a feed's terms, which are oldest first.
pub(crate) fn terms(tenant: &TenantName, key: &FeedKey) -> Key {
    Key::new(b'D').text(tenant).feed(key)
}

/// The prefix of the versions of a calendar, which are oldest first.
pub(crate) fn calendars(tenant: &TenantName, name: &CalendarName) -> Key {
    Key::new(b'C').text(tenant).text(name)
}

pub(super) fn apply(entry: &Entry, rows: &mut Rows<'_>) {
    let Entry { index, ref tenant, .. } = *entry;
    let at = entry.decided_at();
    for event in &entry.events {
        match event {
            Event::Observed { observation } => add_sample(entry, at, observation, rows),
            Event::Declared { declaration } => {
                let value = Terms {
                    is_in_view: declaration.is_in_view(),
                    stale_after_ms: declaration.stale_after_ms,
                    calendar: declaration.calendar.clone(),
                };
                let row_key = terms(tenant, &declaration.key).number(index.get());
                rows.write(row_key.typed(), &Version { index, at, value });
            }
            Event::CalendarSet { calendar } => {
                let row_key = calendars(tenant, &calendar.name).number(index.get());
                rows.write(row_key.typed(), &Version { index, at, value: calendar.clone() });
            }
            events_of!(streams, tombstones) => add_stream_event(entry, event, rows),
            events_of!(policies) => add_entry(entries_of_layer(tenant, None), index, rows),
            Event::NamespaceCreated { namespace }
            | Event::NamespacePolicyChanged { namespace }
            | Event::NamespaceDropped { namespace } => {
                add_entry(entries_of_layer(tenant, Some(&namespace.name)), index, rows);
            }
            Event::PresenceChanged { .. }
            | Event::DeclarationConfirmed { .. }
            | Event::FeedAhead { .. }
            | Event::PresenceExplained { .. }
            | Event::CalendarRemoved { .. }
            | Event::SilenceAdded { .. }
            | Event::SilenceEnded { .. }
            | Event::ObserverLost { .. }
            | Event::ObserverReturned { .. }
            | Event::NamespacePropertiesChanged { .. }
            | events_of!(store, followers, kv, tokens) => {}
        }
    }
}

fn add_sample(entry: &Entry, now: UnixMs, observation: &Observation, rows: &mut Rows<'_>) {
    // A time that is ahead of the clock says nothing about when the feed was alive.
    let Some(at) = observation.observed_at.filter(|at| !at.is_ahead_of(now)) else { return };
    let age_ms = observation.age_ms();
    let lead_ms = age_ms.map_or(0, |_| observation.last_seen_ms.since(at));
    let row_key = samples_until(samples(&entry.tenant, &observation.key), at);
    let sample = Sample { at, index: entry.index, age_ms, lead_ms };
    rows.write(row_key.number(!entry.index.get()).typed(), &sample);
}

fn add_entry(entries: Key, index: LogIndex, rows: &mut Rows<'_>) {
    rows.write(entries.number(index.get()).typed(), &index);
}

fn add_stream_event(entry: &Entry, event: &Event, rows: &mut Rows<'_>) {
    let (_, Some(id)) = Scope::names_in(event) else { return };
    add_entry(entries_of_stream(&entry.tenant, id), entry.index, rows);

    if let Event::StreamCreated { stream }
    | Event::StreamPropertiesReplaced { stream, previous_logical_name: Some(_) } = event
        && stream.logical_name() != id.name
    {
        let holder_key =
            name_holders(&entry.tenant, &id.namespace, stream.logical_name()).text(&id.name);
        rows.write(holder_key.typed(), &id.name);
    }
}
