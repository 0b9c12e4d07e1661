//! The events of an entry that a watch has read, but not yet delivered.

use std::{mem, vec};

use streambook_log::Record;
use streambook_model::{
    Cursor, Digest, Entry, Event, Evidence, LogIndex,
    internal::{CursorInternals, EntryInternals},
};

use super::envelope::Envelope;
use crate::engine::StoreRef;

/// One decoded entry, which makes the envelopes of its matching events as they are taken.
#[derive(Debug)]
pub(crate) struct Undelivered {
    /// The entry without its events.
    entry: Entry,
    events: vec::IntoIter<(Event, Option<Evidence>)>,
    /// The cursor after the whole entry.
    end: Cursor,
    payload_hash: Digest,
    /// How many matching events come before `events`.
    seen: u32,
}

impl Undelivered {
    /// Keeps the events that match the subject of `end`, except for the first `seen` of them.
    pub(super) fn new(mut entry: Entry, record: &Record, end: &Cursor, seen: u32) -> Self {
        let mut events = Vec::new();
        let mut all = mem::take(&mut entry.events).into_iter().peekable();
        while let Some(event) = all.next() {
            let evidence = match all.peek() {
                Some(&Event::PresenceExplained { evidence }) => Some(evidence),
                _ => None,
            };
            if end.subject().matches(&event) {
                events.push((event, evidence));
            }
        }
        events.drain(..events.len().min(seen as usize));
        let payload_hash = Entry::payload_hash(record.body());
        Self { entry, events: events.into_iter(), end: end.clone(), payload_hash, seen }
    }

    pub(crate) fn index(&self) -> LogIndex {
        self.entry.index
    }

    pub(crate) fn len(&self) -> usize {
        self.events.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn end(&self) -> &Cursor {
        &self.end
    }

    /// Returns the envelopes of the next `count` events, or of all that are left.
    pub(super) fn take(&mut self, count: usize, store: &StoreRef) -> Vec<Envelope> {
        let mut envelopes = Vec::with_capacity(count.min(self.len()));
        while envelopes.len() < count
            && let Some(envelope) = self.next_envelope(store)
        {
            envelopes.push(envelope);
        }
        envelopes
    }

    pub(crate) fn next_envelope(&mut self, store: &StoreRef) -> Option<Envelope> {
        let Self { entry, events, end, payload_hash, seen } = self;
        let (event, evidence) = events.next()?;
        *seen += 1;
        let partial = if events.len() > 0 { Some(*seen) } else { None };
        let cursor = end.clone().with_partial(partial);
        Some(Envelope {
            index: entry.index,
            cursor,
            kind: event.kind(),
            object: store.engine.options.paths.object_path(event.object()),
            tenant: entry.tenant.clone(),
            family: end.subject().family,
            scope: end.subject().scope.clone(),
            mutation_id: entry.mutation_id,
            actor: entry.actor.clone(),
            reason: entry.reason.clone(),
            payload_hash: *payload_hash,
            emitted_at: entry.committed_at,
            event,
            evidence,
        })
    }
}
