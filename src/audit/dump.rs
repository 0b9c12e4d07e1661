//! Reading the log's entries, all of them or some.

use std::fmt;

use derive_setters::Setters;
use serde::{Deserialize, Serialize};
use streambook_log::Record;
use streambook_model::{
    Actor, ChainHash, Entry, Event, EventKind, Family, LogIndex, Object, Result, StreamIdentifier,
    TenantName, UnixMs,
};

use super::{Audit, source::until_error};

/// Which entries to show. All conditions must hold, and every bound is inclusive.
///
/// With a condition on events, an entry shows only the events that meet it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct EntryFilter {
    /// The first index.
    pub from: Option<LogIndex>,
    /// The last index.
    pub to: Option<LogIndex>,
    /// The earliest commit time.
    pub since: Option<UnixMs>,
    /// The latest commit time.
    pub until: Option<UnixMs>,
    /// Entries of this tenant.
    pub tenant: Option<TenantName>,
    /// Entries that this actor asked for.
    pub actor: Option<Actor>,
    /// Events of this family.
    pub family: Option<Family>,
    /// Events of any of these kinds, unless there are none.
    pub kinds: Vec<EventKind>,
    /// Events about exactly this namespace, or about its streams and tombstones.
    #[setters(into)]
    pub namespace: Option<String>,
    /// Events about this stream or its tombstone.
    pub stream: Option<StreamIdentifier>,
}

/// An entry with its place in the chain.
///
/// Its JSON form holds secrets as they are: pass it through
/// [`redact_json`](crate::secrets::redact_json) before showing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "utoipa", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LoggedEntry {
    /// The entry, with the events that were asked for.
    #[serde(flatten)]
    pub entry: Entry,
    /// The chain hash through the whole entry.
    pub hash: ChainHash,
}

/// Entries in log order, read as they are asked for. Damage ends them with an error.
#[must_use = "entries are read only as they are iterated"]
pub struct Entries(Box<dyn Iterator<Item = Result<LoggedEntry>> + Send>);

impl Audit {
    /// The entries that pass a filter, each checked against the chain.
    ///
    /// # Errors
    /// The log cannot be opened.
    pub fn entries(&self, filter: EntryFilter) -> Result<Entries> {
        let source = self.open()?;
        let after = filter.from.map_or(LogIndex::ZERO, LogIndex::previous);
        let records = source.records(after, filter.to.unwrap_or(source.head.index));
        // Commit times never go back, so damage after the last one that is wanted is not reached.
        let until = filter.until;
        let is_late = move |record: &Record| {
            until.is_some_and(|until| record.header().is_ok_and(|it| it.committed_at > until))
        };
        let records = records.take_while(move |record| !record.as_ref().is_ok_and(is_late));
        Ok(Entries::new(records.filter_map(move |record| {
            record.and_then(|record| filter.select(&record)).transpose()
        })))
    }
}

impl EntryFilter {
    fn select(&self, record: &Record) -> Result<Option<LoggedEntry>> {
        let header = record.header()?;
        if self.since.is_some_and(|since| header.committed_at < since)
            || self.tenant.as_ref().is_some_and(|tenant| *tenant != header.tenant)
            || self.family.is_some_and(|family| !header.families.may_hold(family))
        {
            return Ok(None);
        }
        let logged = LoggedEntry::of(record, |event| self.wants(event))?;
        let is_by_actor = self.actor.as_ref().is_none_or(|actor| *actor == logged.entry.actor);
        Ok((is_by_actor && !logged.entry.events.is_empty()).then_some(logged))
    }

    fn wants(&self, event: &Event) -> bool {
        let stream = stream_of(event);
        let namespace = event.namespace().map(|it| &it.name).or(stream.map(|id| &id.namespace));
        self.family.is_none_or(|family| event.families().contains(family))
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind()))
            && self.namespace.as_ref().is_none_or(|wanted| namespace == Some(wanted))
            && self.stream.as_ref().is_none_or(|wanted| stream == Some(wanted))
    }
}

pub(super) fn stream_of(event: &Event) -> Option<&StreamIdentifier> {
    match event.object() {
        Object::Stream(id) | Object::Tombstone(id) => Some(id),
        _ => None,
    }
}

impl LoggedEntry {
    pub(super) fn of(record: &Record, is_wanted: impl FnMut(&Event) -> bool) -> Result<Self> {
        let mut entry = record.entry()?;
        entry.events.retain(is_wanted);
        Ok(Self { entry, hash: record.position().hash })
    }
}

impl Entries {
    pub(super) fn new(items: impl Iterator<Item = Result<LoggedEntry>> + Send + 'static) -> Self {
        Self(Box::new(until_error(items)))
    }
}

impl Iterator for Entries {
    type Item = Result<LoggedEntry>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").finish_non_exhaustive()
    }
}
