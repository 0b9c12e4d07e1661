//! Reads the entries of a log that pass a filter.

use std::{collections::VecDeque, fmt, future::poll_fn, sync::Arc};

use derive_setters::Setters;
use futures_lite::future::yield_now;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};
use streambook_log::Record;
use streambook_model::{
    Actor, ChainHash, Entry, Event, EventKind, Family, LogIndex, Position, Result, Scope,
    StreamIdentifier, TenantName, UnixMs,
    internal::{EntryHeader, EventInternals, ScopeInternals},
};

use super::{Audit, source::until_error};
use crate::{
    meter::{Decoder, Meter},
    state::image::Files,
    watch::read::SCANNED_ENTRIES_MAX,
};

/// Selects the entries to show. All conditions must hold, and every bound is inclusive.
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
    /// Returns the entries that pass a filter, each checked against the chain.
    ///
    /// # Errors
    /// The log cannot be opened.
    pub fn entries(&self, filter: EntryFilter) -> Result<Entries> {
        let source = self.open()?;
        let after = filter.from.map_or(LogIndex::ZERO, LogIndex::previous);
        let records = source.records(after, filter.to.unwrap_or(source.head.index));
        let bounds = filter.clone();
        let records = records.take_while(move |record| match record {
            Ok(record) => !record.header().is_ok_and(|header| bounds.ends_before(&header)),
            Err(_) => true,
        });
        let select = move |record: Record| {
            if !filter.may_select(&record.header()?) {
                return Ok(None);
            }
            Ok(filter.select(record.entry()?, &record))
        };
        Ok(Entries::new(records.filter_map(move |record| record.and_then(&select).transpose())))
    }

    pub(super) fn stream_entries(
        &self,
        filter: EntryFilter,
        meter: Option<Arc<dyn Meter>>,
    ) -> Result<BoxStream<'static, Result<LoggedEntry>>> {
        if meter.is_none() {
            return Ok(stream::iter(self.entries(filter)?).boxed());
        }
        let source = self.open()?;
        let Some(files) = source.files() else {
            return Ok(stream::iter(self.entries(filter)?).boxed());
        };
        let through = filter.to.map_or(source.head.index, |to| to.min(source.head.index));
        let after = filter.from.map_or(LogIndex::ZERO, LogIndex::previous);
        let reader = MeteredReader {
            files: Arc::clone(files),
            last_read: if after < through { files.log.position_at(after)? } else { None },
            through,
            filter,
            decoder: Decoder::new(meter),
            buffered: VecDeque::new(),
        };
        Ok(stream::unfold(reader, MeteredReader::next).boxed())
    }
}

/// Reads a few entries at a time, and decodes each only when the meter has room for it.
struct MeteredReader {
    files: Arc<Files>,
    /// The position of the last entry that was read, or `None` at the end.
    last_read: Option<Position>,
    through: LogIndex,
    filter: EntryFilter,
    decoder: Decoder,
    buffered: VecDeque<Result<LoggedEntry>>,
}

impl MeteredReader {
    async fn next(mut self) -> Option<(Result<LoggedEntry>, Self)> {
        loop {
            if let Some(entry) = self.buffered.pop_front() {
                return Some((entry, self));
            }
            let after = self.last_read?;
            self.decoder.release();
            poll_fn(|context| self.decoder.poll_room(context)).await;
            if let Err(fault) = self.read_more(after) {
                self.last_read = None;
                self.buffered.push_back(Err(fault));
            }
            if self.buffered.is_empty() {
                // A filter that matches little must not occupy a thread while the whole log is
                // read.
                yield_now().await;
            }
        }
    }

    fn read_more(&mut self, after: Position) -> Result<()> {
        for record in self.files.log.scan(after, self.through) {
            let record = record?;
            let header = record.header()?;
            if self.filter.ends_before(&header) {
                break;
            }
            if self.filter.may_select(&header) {
                let Some(entry) = self.decoder.decode(&record, 0)? else { return Ok(()) };
                match self.filter.select(entry, &record) {
                    Some(entry) => self.buffered.push_back(Ok(entry)),
                    None => self.decoder.release_last(),
                }
            }
            self.last_read = Some(record.position());
            if self.decoder.is_full() || header.index.since(after.index) >= SCANNED_ENTRIES_MAX {
                return Ok(());
            }
        }
        self.last_read = None;
        Ok(())
    }
}

impl EntryFilter {
    /// Returns whether this entry is after `until`. Commit times never decrease, so reading can
    /// stop there, and does not reach damage further on.
    fn ends_before(&self, header: &EntryHeader) -> bool {
        self.until.is_some_and(|until| header.committed_at > until)
    }

    /// Checks the conditions that need only the header, which saves decoding the entry.
    fn may_select(&self, header: &EntryHeader) -> bool {
        self.since.is_none_or(|since| header.committed_at >= since)
            && self.tenant.as_ref().is_none_or(|tenant| *tenant == header.tenant)
            && self.family.is_none_or(|family| header.families.may_hold(family))
    }

    /// Checks the remaining conditions, and removes the events that do not match.
    fn select(&self, mut entry: Entry, record: &Record) -> Option<LoggedEntry> {
        entry.events.retain(|event| self.matches_event(event));
        let is_by_actor = self.actor.as_ref().is_none_or(|actor| *actor == entry.actor);
        if !is_by_actor || entry.events.is_empty() {
            return None;
        }
        Some(LoggedEntry { entry, hash: record.position().hash })
    }

    fn matches_event(&self, event: &Event) -> bool {
        let (namespace, stream) = Scope::names_in(event);
        self.family.is_none_or(|family| event.families().contains(family))
            && (self.kinds.is_empty() || self.kinds.contains(&event.kind()))
            && self.namespace.as_deref().is_none_or(|wanted| namespace == Some(wanted))
            && self.stream.as_ref().is_none_or(|wanted| stream == Some(wanted))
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
