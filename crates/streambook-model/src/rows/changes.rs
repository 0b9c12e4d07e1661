//! Writes that are not committed yet, and reading through them.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeMap,
    fmt,
    ops::{Bound, RangeInclusive},
};

use super::{
    Key, KeyRange, RowSource, Visitor, bounds,
    run::{Run, Write, scan_through},
};
use crate::error::Result;

/// Uncommitted writes to one projection. The latest of them can be rolled back.
///
/// A write only appends to a list. An index takes several times the memory of a small write, so
/// only the tables that are read get one.
#[derive(Default)]
pub struct Changes {
    bytes: Vec<u8>,
    writes: Vec<Write>,
    /// How many of `writes` are safe from a rollback.
    kept_writes: usize,
    index: RefCell<Index>,
}

/// Where each key was last written, among the writes that a read has needed so far.
#[derive(Default)]
struct Index {
    /// The tables that it covers, by the first byte of their keys.
    tables: Vec<u8>,
    /// How many writes the index has scanned.
    scanned_writes: usize,
    latest: BTreeMap<Key, usize>,
    /// Each indexed write in order, with the earlier write to its key that it replaced in `latest`.
    undo_log: Vec<(usize, Option<usize>)>,
}

impl Changes {
    /// Returns no changes, with room for `bytes` of keys and values.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Returns a view of `base` as it will be once these changes are committed.
    pub fn over<'a>(&'a self, base: &'a dyn RowSource) -> Overlay<'a> {
        Overlay { base, changes: self }
    }

    /// Estimates the memory that the changes hold.
    pub fn bytes(&self) -> usize {
        let indexed = self.index.borrow().latest.len() * 2 * size_of::<(Key, usize)>();
        self.bytes.len() + self.writes.len() * size_of::<Write>() + indexed
    }

    /// Makes the writes so far safe from [`roll_back`](Self::roll_back).
    pub fn set_savepoint(&mut self) {
        self.kept_writes = self.writes.len();
    }

    /// Undoes every write since the last [`set_savepoint`](Self::set_savepoint).
    pub fn roll_back(&mut self) {
        let Some(first) = self.writes.get(self.kept_writes) else { return };
        let Index { scanned_writes, latest, undo_log, .. } = self.index.get_mut();
        *scanned_writes = self.kept_writes.min(*scanned_writes);
        while let Some((position, earlier)) =
            undo_log.pop_if(|(position, _)| *position >= self.kept_writes)
        {
            let key = self.writes[position].key(&self.bytes);
            match earlier {
                Some(earlier) => latest.insert(Key::from_bytes(key), earlier),
                None => latest.remove(key),
            };
        }
        self.bytes.truncate(first.start);
        self.writes.truncate(self.kept_writes);
    }

    /// Returns the last write to each key, in key order.
    pub fn into_run(self) -> Run {
        drop(self.index);
        Run::new(self.bytes, self.writes.into_iter())
    }

    /// Commits these to rows that are kept in memory.
    pub fn commit_to(self, rows: &mut BTreeMap<Key, Vec<u8>>) {
        for (key, change) in self.into_run().iter() {
            match change {
                Some(bytes) => rows.insert(Key::from_bytes(key), bytes.to_vec()),
                None => rows.remove(key),
            };
        }
    }

    /// Writes the bytes that `fill` appends.
    pub(super) fn put(&mut self, key: &Key, fill: impl FnOnce(&mut Vec<u8>)) {
        let write = self.begin(key);
        fill(&mut self.bytes);
        self.writes.push(write.ending_at(self.bytes.len()));
    }

    pub(super) fn delete(&mut self, key: &Key) {
        let deletion = self.begin(key);
        self.writes.push(deletion);
    }

    fn begin(&mut self, key: &Key) -> Write {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(key);
        Write::deletion(start, key.len())
    }

    /// Extends the index to every write to these tables, and returns it.
    fn index_of_tables(&self, wanted: RangeInclusive<u8>) -> Ref<'_, BTreeMap<Key, usize>> {
        let mut index = self.index.borrow_mut();
        if wanted.clone().any(|table| !index.tables.contains(&table)) {
            let mut tables = std::mem::take(&mut index.tables);
            tables.retain(|table| !wanted.contains(table));
            tables.extend(wanted);
            *index = Index { tables, ..Index::default() };
        }
        let Index { tables, scanned_writes, latest, undo_log } = &mut *index;
        for (position, write) in self.writes.iter().enumerate().skip(*scanned_writes) {
            let key = write.key(&self.bytes);
            if tables.contains(&table_of(key)) {
                undo_log.push((position, latest.insert(Key::from_bytes(key), position)));
            }
        }
        *scanned_writes = self.writes.len();
        drop(index);
        Ref::map(self.index.borrow(), |index| &index.latest)
    }
}

fn table_of(key: &[u8]) -> u8 {
    key.first().copied().unwrap_or(0)
}

/// The output shows no values, since they may hold secrets.
impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("writes", &self.writes.len()).finish_non_exhaustive()
    }
}

/// Committed rows with [`Changes`] laid over them.
#[derive(Clone, Copy)]
pub struct Overlay<'a> {
    base: &'a dyn RowSource,
    changes: &'a Changes,
}

impl RowSource for Overlay<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let Changes { bytes, writes, .. } = self.changes;
        let table = table_of(key);
        let latest = match writes.last() {
            // A counter that entry after entry raises needs no index.
            Some(last) if last.key(bytes) == &key[..] => Some(writes.len() - 1),
            _ => self.changes.index_of_tables(table..=table).get(key).copied(),
        };
        match latest {
            Some(position) => Ok(writes[position].value(bytes).map(<[u8]>::to_vec)),
            None => self.base.get(key),
        }
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let Changes { bytes, writes, .. } = self.changes;
        let tables = table_of(range.start())..=range.end().map_or(u8::MAX, |end| table_of(end));
        let (start, end) = bounds(range);
        let mut start = start.map(|key| &key[..]);
        let end = end.map(|key| &key[..]);
        // The index is borrowed for one row at a time, since a visitor that reads may extend it.
        let changed = std::iter::from_fn(move || {
            let latest = self.changes.index_of_tables(tables.clone());
            let (_, &position) = latest.range::<[u8], _>((start, end)).next()?;
            let row = writes[position].row(bytes);
            start = Bound::Excluded(row.0);
            Some(row)
        });
        scan_through(changed, self.base, range, visit)
    }
}

impl fmt::Debug for Overlay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Overlay").field("changes", self.changes).finish_non_exhaustive()
    }
}
