//! Writes that are not committed yet, and reading through them.

use std::{
    cell::{Ref, RefCell},
    collections::BTreeMap,
    fmt,
};

use super::{
    Key, KeyRange, RowSource, Visitor, bounds,
    run::{Run, Write, scan_through},
};
use crate::Result;

/// Uncommitted writes to one projection. The latest of them can be taken back.
///
/// A write only adds to a list. Most appliers never read, and so never pay for an index of it.
#[derive(Default)]
pub struct Changes {
    bytes: Vec<u8>,
    writes: Vec<Write>,
    kept: usize,
    index: RefCell<Index>,
}

/// Where each key was last written, among the writes that a read has needed so far.
#[derive(Default)]
struct Index {
    latest: BTreeMap<Key, usize>,
    /// For each of those writes, the one that it hides.
    hidden: Vec<Option<usize>>,
}

impl Changes {
    /// None yet, with room for `bytes` of keys and values.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { bytes: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// `base` as it will be once these are committed.
    pub fn over<'a>(&'a self, base: &'a dyn RowSource) -> Layered<'a> {
        Layered { base, changes: self }
    }

    /// Roughly the memory that these hold.
    pub fn bytes(&self) -> usize {
        let indexed = self.index.borrow().latest.len() * 2 * size_of::<(Key, usize)>();
        self.bytes.len() + self.writes.len() * size_of::<Write>() + indexed
    }

    /// Makes the writes so far safe from [`roll_back`](Self::roll_back).
    pub fn keep(&mut self) {
        self.kept = self.writes.len();
    }

    /// Takes back every write since the last [`keep`](Self::keep).
    pub fn roll_back(&mut self) {
        let Some(first) = self.writes.get(self.kept) else { return };
        let Index { latest, hidden } = self.index.get_mut();
        while hidden.len() > self.kept {
            let key = self.writes[hidden.len() - 1].key(&self.bytes);
            match hidden.pop().flatten() {
                Some(earlier) => latest.insert(Key::from_bytes(key), earlier),
                None => latest.remove(key),
            };
        }
        self.bytes.truncate(first.start);
        self.writes.truncate(self.kept);
    }

    /// The last write to each key, in key order.
    pub fn into_run(self) -> Run {
        let Index { latest, hidden } = self.index.into_inner();
        let indexed = latest.into_values().map(|at| self.writes[at]);
        Run::new(self.bytes, indexed.chain(self.writes[hidden.len()..].iter().copied()))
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

    fn latest(&self) -> Ref<'_, BTreeMap<Key, usize>> {
        // A scan's visitor may read again, but by then there is nothing left to index.
        if self.index.borrow().hidden.len() < self.writes.len() {
            let Index { latest, hidden } = &mut *self.index.borrow_mut();
            for (at, write) in self.writes.iter().enumerate().skip(hidden.len()) {
                hidden.push(latest.insert(Key::from_bytes(write.key(&self.bytes)), at));
            }
        }
        Ref::map(self.index.borrow(), |index| &index.latest)
    }
}

/// Shows no values, which may hold secrets.
impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Changes").field("writes", &self.writes.len()).finish_non_exhaustive()
    }
}

/// Committed rows with [`Changes`] laid over them.
#[derive(Clone, Copy)]
pub struct Layered<'a> {
    base: &'a dyn RowSource,
    changes: &'a Changes,
}

impl RowSource for Layered<'_> {
    fn get(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        let Changes { bytes, writes, .. } = self.changes;
        match self.changes.latest().get(key) {
            Some(&at) => Ok(writes[at].value(bytes).map(<[u8]>::to_vec)),
            None => self.base.get(key),
        }
    }

    fn scan(&self, range: &KeyRange, visit: &mut Visitor<'_>) -> Result<()> {
        let (Changes { bytes, writes, .. }, latest) = (self.changes, self.changes.latest());
        let changed = latest.range::<Key, _>(bounds(range)).map(|(_, &at)| writes[at].row(bytes));
        scan_through(changed, self.base, range, visit)
    }
}

impl fmt::Debug for Layered<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Layered").field("changes", self.changes).finish_non_exhaustive()
    }
}
