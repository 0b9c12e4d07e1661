//! Finds the first entry that each consumer has yet to handle, which is where its lag begins.
//!
//! Consumers are identified here by their slot, which is their position in the caller's list.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    mem,
    ops::Bound::{Included, Unbounded},
};

use streambook_log::Record;
use streambook_model::{
    Consumer, Error, Event, Family, LogIndex, Position, Result, Scope, Subject, TenantName,
    internal::{CursorInternals, EventInternals, ScopeInternals},
};

use crate::{state::image::Image, watch::read::SCANNED_ENTRIES_MAX};

/// Returns, for each consumer, the first entry that it may have to handle. The search covers a
/// bounded range after the checkpoint. If nothing matches there, the result is the entry after it.
pub(super) fn first_pending_entries(
    image: &Image,
    tenant: &TenantName,
    consumers: &[Consumer],
) -> Result<Vec<LogIndex>> {
    let head = image.head().index;
    let mut first_pending = Vec::new();
    let mut starts = Vec::new();
    for (slot, consumer) in consumers.iter().enumerate() {
        let cursor = consumer.checkpoint.as_ref().map(|checkpoint| &checkpoint.cursor);
        let start = cursor.map_or(image.log().base(), |it| it.position());
        if cursor.is_some_and(|it| it.partial().is_some()) {
            // The checkpoint is in the middle of an entry, so that entry is still pending.
            first_pending.push(start.index);
        } else if start.index < image.log().trimmed().index {
            // A status never waits for the bucket.
            first_pending.push(start.index.next());
        } else {
            first_pending.push(search_end(start).min(head).next());
            starts.push((start, slot));
        }
    }
    starts.sort_by_key(|(start, _)| start.index);
    let mut starts = VecDeque::from(starts);

    // One pass over the log serves all the consumers whose ranges overlap.
    while let Some(&(first, _)) = starts.front()
        && first.index < head
    {
        let mut searches = OpenSearches::default();
        let mut index = first.index;
        let mut end = first.index;
        let mut records = image.log().records(first, head);
        loop {
            while let Some((start, slot)) = starts.pop_front_if(|(start, _)| start.index <= index) {
                searches.add(consumers[slot].subject.clone().unwrap_or_default(), slot);
                end = search_end(start);
            }
            // Searches that have passed their range are dropped from time to time, to save work.
            if index.get() % SCANNED_ENTRIES_MAX == 0 {
                searches.retain(|slot| first_pending[slot] > index);
            }
            if searches.is_empty() || index >= end {
                break;
            }
            let Some(record) = records.next() else { break };
            index = index.next();
            let matched = match record.and_then(|it| searches.take_matching(tenant, &it)) {
                // No consumer can pass a damaged entry.
                Err(Error::Damaged { .. }) => searches.take_all(),
                matched => matched?,
            };
            for slot in matched {
                first_pending[slot] = first_pending[slot].min(index);
            }
        }
    }
    Ok(first_pending)
}

fn search_end(start: Position) -> LogIndex {
    LogIndex::new(start.index.get().saturating_add(SCANNED_ENTRIES_MAX))
}

/// The consumers for which no entry has been found yet, grouped by the family that they follow.
#[derive(Default)]
struct OpenSearches(BTreeMap<Family, SearchesByScope>);

impl OpenSearches {
    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn add(&mut self, subject: Subject, slot: usize) {
        let scopes = self.0.entry(subject.family).or_default();
        let slots = match subject.scope {
            Scope::Namespace(name) => scopes.namespaces.entry(name).or_default(),
            Scope::Prefix(prefix) => scopes.prefixes.entry(prefix).or_default(),
            _ => &mut scopes.tenant,
        };
        slots.push(slot);
    }

    fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        let has_any = |_: &String, slots: &mut Vec<usize>| slots.iter().any(|&it| keep(it));
        for scopes in self.0.values_mut() {
            scopes.tenant.retain(|&it| keep(it));
            scopes.namespaces.retain(has_any);
            scopes.prefixes.retain(has_any);
        }
        self.0.retain(|_, scopes| !scopes.is_empty());
    }

    fn take_all(&mut self) -> Vec<usize> {
        let mut all = Vec::new();
        for scopes in mem::take(&mut self.0).into_values() {
            all.extend(scopes.namespaces.into_values().flatten());
            all.extend(scopes.prefixes.into_values().flatten());
            all.extend(scopes.tenant);
        }
        all
    }

    /// Removes and returns the consumers that follow an event of `record`.
    fn take_matching(&mut self, tenant: &TenantName, record: &Record) -> Result<Vec<usize>> {
        let header = record.header()?;
        let may_match = |family| header.tenant == *tenant && header.families.may_hold(family);
        // The header is enough for an unscoped subject, which saves decoding a large entry.
        let needs_events = self.0.iter().any(|(&family, scopes)| {
            may_match(family) && (scopes.has_scoped() || !header.families.contains(family))
        });
        let events = if needs_events { record.entry()?.events } else { Vec::new() };
        let mut found = Vec::new();
        for (&family, scopes) in &mut self.0 {
            if !may_match(family) {
                continue;
            }
            if header.families.contains(family) {
                found.append(&mut scopes.tenant);
            }
            for event in events.iter().filter(|it| it.families().contains(family)) {
                scopes.take_matching(event, &mut found);
            }
        }
        self.0.retain(|_, scopes| !scopes.is_empty());
        Ok(found)
    }
}

/// The open searches of one family, indexed by scope, because there may be thousands of them.
#[derive(Default)]
struct SearchesByScope {
    tenant: Vec<usize>,
    namespaces: HashMap<String, Vec<usize>>,
    prefixes: BTreeMap<String, Vec<usize>>,
}

impl SearchesByScope {
    fn has_scoped(&self) -> bool {
        !self.namespaces.is_empty() || !self.prefixes.is_empty()
    }

    fn is_empty(&self) -> bool {
        self.tenant.is_empty() && !self.has_scoped()
    }

    /// Moves the consumers whose scope covers `event` to `found`.
    fn take_matching(&mut self, event: &Event, found: &mut Vec<usize>) {
        found.append(&mut self.tenant);
        let (namespace, stream) = Scope::names_in(event);
        let Some(name) = namespace.or(Scope::key_in(event)) else { return };
        found.extend(namespace.and_then(|it| self.namespaces.remove(it)).unwrap_or_default());

        // This loop removes every prefix of the name, from the longest to the shortest.
        let name = stream.map_or_else(|| name.to_owned(), ToString::to_string);
        let mut rest = name.as_str();
        while let Some((nearest, _)) =
            self.prefixes.range::<str, _>((Unbounded, Included(rest))).next_back()
        {
            // Any earlier prefix of the name is also a prefix of what these two share.
            let shared = rest.bytes().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
            rest = &rest[..rest.floor_char_boundary(shared)];
            found.extend(self.prefixes.remove(rest).unwrap_or_default());
        }
    }
}
