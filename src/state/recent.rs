//! The newest entries of the log, in memory, so that watches at the head share one decoding of each.

use std::{
    collections::VecDeque,
    hash::BuildHasher,
    sync::{Arc, OnceLock},
};

use foldhash::fast::FixedState;
use parking_lot::RwLock;
use streambook_log::Record;
use streambook_model::{
    Entry, Family, LogIndex, Position, Result, Scope,
    internal::{EntryHeader, ScopeInternals},
};

/// A larger group is left to the log, whose readers are charged for what they decode.
const GROUP_BYTES_MAX: usize = 256 * 1024;
/// What a group takes besides its stored bytes, in the same measure.
const GROUP_OVERHEAD_BYTES: usize = 64;

pub(crate) struct RecentEntries {
    /// The most stored bytes that are kept.
    bytes_max: usize,
    window: RwLock<Window>,
}

#[derive(Default)]
struct Window {
    /// The head of the image. It is `None` once the store has closed.
    head: Option<Position>,
    /// Consecutive groups, the last of which ends at `head`.
    groups: VecDeque<Arc<RecentGroup>>,
    bytes: usize,
}

/// Entries that were published together.
pub(crate) struct RecentGroup {
    /// The entry that the first record follows.
    after: Position,
    pub(crate) last: Position,
    records: Vec<Record>,
    bytes: usize,
    decoded: OnceLock<Result<Decoded>>,
}

#[derive(Default)]
pub(crate) struct Decoded {
    entries: Vec<(EntryHeader, Entry)>,
    /// The hashes of the events' namespaces, so that the watch of another one can skip the group.
    namespaces: Vec<u64>,
    /// The last entry that has an event of [`Family::All`], or zero.
    pub(crate) last_change: LogIndex,
}

impl RecentEntries {
    pub(super) fn new(head: Position, bytes_max: usize) -> Self {
        Self { bytes_max, window: RwLock::new(Window { head: Some(head), ..Window::default() }) }
    }

    pub(super) fn head(&self) -> Option<Position> {
        self.window.read().head
    }

    /// Returns the groups that hold the entries after `position`, up to `count_max` of them. It
    /// returns `None` if they must be read from the log.
    pub(crate) fn groups_after(
        &self,
        position: Position,
        count_max: usize,
    ) -> Option<Vec<Arc<RecentGroup>>> {
        let window = self.window.read();
        if window.head? == position {
            return Some(Vec::new());
        }
        let groups = &window.groups;
        let first = groups.partition_point(|it| it.after.index <= position.index).checked_sub(1)?;
        // A position from another history is left to the log too, which reports it.
        if !groups[first].leads_on_from(position) {
            return None;
        }
        Some(groups.range(first..).take(count_max).cloned().collect())
    }

    /// Adds the records that follow `after`. Returns the groups that had to go, so that the caller can
    /// free them outside its locks.
    pub(super) fn push(&self, after: Position, records: Vec<Record>) -> Vec<Arc<RecentGroup>> {
        let bytes =
            records.iter().map(Record::expanded_bytes).sum::<usize>() + GROUP_OVERHEAD_BYTES;
        let last = records.last().map_or(after, Record::position);
        let mut window = self.window.write();
        window.head = Some(last);
        window.bytes += bytes;
        let group = RecentGroup { after, last, records, bytes, decoded: OnceLock::new() };
        window.groups.push_back(Arc::new(group));

        let bytes_max = if bytes > GROUP_BYTES_MAX { 0 } else { self.bytes_max };
        let mut evicted = Vec::new();
        while window.bytes > bytes_max
            && let Some(oldest) = window.groups.pop_front()
        {
            window.bytes -= oldest.bytes;
            evicted.push(oldest);
        }
        evicted
    }

    /// Forgets every entry, for an image that ends at `head`.
    pub(super) fn reset(&self, head: Option<Position>) {
        *self.window.write() = Window { head, ..Window::default() };
    }
}

impl RecentGroup {
    /// Decodes the records, unless another reader has.
    pub(crate) fn decoded(&self) -> Result<&Decoded> {
        self.decoded.get_or_init(|| Decoded::of(&self.records)).as_ref().map_err(Clone::clone)
    }

    /// Returns the entries after `position`, each with its record and its header.
    pub(crate) fn entries_after(
        &self,
        position: Position,
    ) -> Result<impl Iterator<Item = (&Record, &(EntryHeader, Entry))>> {
        Ok(self.records.iter().zip(&self.decoded()?.entries).skip(self.count_through(position)))
    }

    /// Returns whether one of the records directly follows `position`.
    fn leads_on_from(&self, position: Position) -> bool {
        let count = self.count_through(position);
        match count.checked_sub(1) {
            None => position == self.after,
            Some(at) => count < self.records.len() && position == self.records[at].position(),
        }
    }

    fn count_through(&self, position: Position) -> usize {
        position.index.since(self.after.index) as usize
    }
}

impl Decoded {
    fn of(records: &[Record]) -> Result<Self> {
        let mut decoded = Self::default();
        for record in records {
            let header = record.header()?;
            let entry = record.entry()?;
            for event in &entry.events {
                decoded.namespaces.extend(Scope::names_in(event).0.map(hash));
            }
            if header.families.contains(Family::All) {
                decoded.last_change = header.index;
            }
            decoded.entries.push((header, entry));
        }
        Ok(decoded)
    }

    /// Returns false only if no event lies in `scope`.
    pub(crate) fn may_touch(&self, scope: &Scope) -> bool {
        let Scope::Namespace(name) = scope else { return true };
        self.namespaces.contains(&hash(name))
    }
}

fn hash(namespace: &str) -> u64 {
    FixedState::default().hash_one(namespace)
}
