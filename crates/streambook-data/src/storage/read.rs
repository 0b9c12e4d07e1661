//! Where a read starts, and when it has enough.

use derive_setters::Setters;
use streambook_model::Result;

use crate::{
    entry::{Entry, Offset},
    limits::{READ_BYTES_MAX, READ_ENTRIES_MAX},
    storage::LogState,
};

/// Asks for whole, consecutive entries. The first is returned even if it exceeds a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct ReadRequest {
    /// Reading begins with the entry that covers this offset, or the trim mark if that is higher.
    pub start: Offset,
    /// Entries that start here or later are left out.
    pub end: Offset,
    /// The most entries to return. [`READ_ENTRIES_MAX`] always applies.
    pub max_entries: usize,
    /// The most records to return.
    pub max_records: u64,
    /// The most payload bytes to return, where 0 sets no limit. [`READ_BYTES_MAX`] always applies.
    pub max_bytes: u64,
    /// Whether soft-trimmed entries are read too.
    pub include_trimmed: bool,
}

impl ReadRequest {
    /// Reads from `start`, as much as one read can return.
    pub fn new(start: Offset) -> Self {
        Self {
            start,
            end: Offset::MAX,
            max_entries: READ_ENTRIES_MAX,
            max_records: u64::MAX,
            max_bytes: 0,
            include_trimmed: false,
        }
    }

    pub(crate) fn one(start: Offset) -> Self {
        Self::new(start).with_max_entries(1)
    }

    /// The offset that the first entry must cover, or `None` if there is nothing to read.
    pub fn start_in(&self, state: &LogState) -> Option<Offset> {
        let floor = if self.include_trimmed { state.stored_from() } else { state.trim_mark() };
        Some(self.start.max(floor)).filter(|start| *start < state.end().min(self.end))
    }

    /// Takes as many of `entries` as the limits allow. They begin at [`start_in`](Self::start_in).
    ///
    /// # Errors
    /// The first error among the entries, unless a limit was reached before it.
    pub fn take(&self, entries: impl IntoIterator<Item = Result<Entry>>) -> Result<Vec<Entry>> {
        let mut taken = Taken::new(*self);
        for entry in entries {
            if !taken.offer(entry?) {
                break;
            }
        }
        Ok(taken.entries)
    }
}

/// What a read has taken so far, for a storage that has to await each entry.
#[derive(Debug)]
pub struct Taken {
    /// The entries that fit the limits.
    pub entries: Vec<Entry>,
    request: ReadRequest,
    records: u64,
    payload_bytes: u64,
    time_bytes: u64,
}

impl Taken {
    /// A read that has taken nothing yet.
    pub fn new(request: ReadRequest) -> Self {
        Self { entries: Vec::new(), request, records: 0, payload_bytes: 0, time_bytes: 0 }
    }

    /// Takes the next entry if it fits, and returns whether another may.
    pub fn offer(&mut self, entry: Entry) -> bool {
        let ReadRequest { end, max_entries, max_records, max_bytes, .. } = self.request;
        self.records += u64::from(entry.header.number_of_records);
        self.payload_bytes += entry.payload.len() as u64;
        self.time_bytes += size_of_val(entry.event_times.as_slice()) as u64;
        let too_large = (max_bytes > 0 && self.payload_bytes > max_bytes)
            || self.payload_bytes + self.time_bytes > READ_BYTES_MAX;
        if !self.entries.is_empty() && (too_large || self.records > max_records) {
            return false;
        }
        let at_end = entry.header.end() >= end;
        self.entries.push(entry);
        let has_room = self.entries.len() < max_entries.min(READ_ENTRIES_MAX);
        !at_end && has_room && self.records < max_records
    }
}
